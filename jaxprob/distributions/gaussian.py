"""The Gaussian distribution."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.distributions.base import Distribution, Shape, finite, floats, positive
from jaxprob.numerics.linalg import diagonal, einsum, invert_lower, matmul, unit_lower
from jaxprob.numerics.tracing import is_traced


class Gaussian(Distribution):
    """A number with standard deviation `scale`, or a vector with a `covariance` matrix.

    The covariance is C Cᵀ, where C = exp(log_scales) (I + shear), and only the shear's strict
    lower triangle counts. So any values are valid.

    >>> jp.Gaussian([0, 0], covariance=[[2, 1], [1, 2]]).sample(jax.random.key(0), 5).shape
    (5, 2)
    """

    location: Float[Array, "..."]
    log_scales: Float[Array, "..."]
    shear: Float[Array, "... d d"] | None

    def __init__(self, mean: Any, *, scale: Any = None, covariance: Any = None) -> None:
        self.location = floats(finite(mean, "mean"))
        if (scale is None) == (covariance is None):
            raise TypeError("Give a Gaussian either scale= or covariance=.")
        if covariance is None:
            self.log_scales, self.shear = jnp.log(positive(scale, "scale")), None
        else:
            factor = floats(_cholesky(covariance, self.location.shape[-1:]))
            self.log_scales = jnp.log(diagonal(factor))
            self.shear = jnp.tril(factor / diagonal(factor)[..., None], -1)

    @property
    def batch_shape(self) -> Shape:
        shape = jnp.broadcast_shapes(self.location.shape, self.log_scales.shape)
        return shape if self.shear is None else shape[:-1]

    @property
    def event_shape(self) -> Shape:
        return () if self.shear is None else self.shear.shape[-1:]

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.location, self.batch_shape + self.event_shape)

    @property
    def mode(self) -> Array:
        return self.mean

    @property
    def scale(self) -> Array:
        """The standard deviation of each coordinate."""
        spread = 1 if self.shear is None else jnp.linalg.norm(unit_lower(self.shear), axis=-1)
        return jnp.exp(self.log_scales) * spread

    @property
    def covariance(self) -> Array:
        """The covariance matrix of a vector, or the variance of a number."""
        return self.scale**2 if self.shear is None else matmul(self._factor(), self._factor().mT)

    def entropy(self) -> Array:
        each = self.log_scales + math.log(2 * math.pi * math.e) / 2
        return jnp.broadcast_to(each.sum(self.event_axes), self.batch_shape)

    def _log_prob(self, x: Array) -> Array:
        each = (
            self._whiten(x - self.location) ** 2 / 2 + self.log_scales + math.log(2 * math.pi) / 2
        )
        return -each.sum(self.event_axes)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        noise = jax.random.normal(key, shape + self.event_shape)
        if self.shear is None:
            return self.location + self.scale * noise
        return self.location + einsum("...ij,...j->...i", self._factor(), noise)

    def _kl(self, other: Self) -> Array:
        if self.shear is None:
            spread = other._whiten(self.scale) ** 2
        else:
            spread = (matmul(invert_lower(other._factor()), self._factor()) ** 2).sum(-1)
        each = (spread - 1 + other._whiten(self.location - other.location) ** 2) / 2
        return (each + other.log_scales - self.log_scales).sum(self.event_axes)

    def _whiten(self, x: Array) -> Array:
        if self.shear is None:
            return x / self.scale
        return einsum("...ij,...j->...i", invert_lower(self._factor()), x)

    def _factor(self) -> Float[Array, "... d d"]:
        assert self.shear is not None
        return jnp.exp(self.log_scales)[..., None] * unit_lower(self.shear)


def _cholesky(covariance: Any, size: Shape) -> Any:
    covariance = finite(covariance, "covariance")
    if not size or covariance.shape[-2:] != 2 * size:
        raise ValueError(
            f"covariance has shape {covariance.shape}, but must be (d, d) for a mean of length d. "
            "For single numbers, give scale=."
        )
    if is_traced(covariance):
        return jnp.linalg.cholesky(covariance)
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    if (
        (covariance - covariance.mT) ** 2 > 1e-8 * variances[..., None] * variances[..., None, :]
    ).any():
        raise ValueError("covariance must be symmetric and positive definite.")
    return np.linalg.cholesky(covariance)
