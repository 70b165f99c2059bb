"""The Poisson distribution."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxprob.distributions.base import Distribution, Shape, floats, is_count, not_negative
from jaxprob.numerics.special import log_poisson, poisson_divergence

# Past this rate JAX's float32 rejection test loses its digits, and a skewed normal is closer.
_NEARLY_NORMAL = 1e4


class Poisson(Distribution):
    """P(k) = rateᵏ exp(-rate) / k!.

    >>> print(f"{jp.Poisson(2.0).log_prob(0):.1f}")
    -2.0
    """

    signed_rate: Float[Array, "..."]  # its size is the rate, so any step leaves it valid
    support: ClassVar[str] = "whole counts, none negative"

    def __init__(self, rate: ArrayLike) -> None:
        self.signed_rate = floats(not_negative(rate, "rate"))

    @property
    def rate(self) -> Float[Array, "..."]:
        return jnp.abs(self.signed_rate)

    @property
    def batch_shape(self) -> Shape:
        return self.signed_rate.shape

    @property
    def mean(self) -> Array:
        return self.rate

    @property
    def mode(self) -> Array:
        return jnp.floor(self.rate)

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return is_count(x)

    def _log_prob(self, x: Array) -> Array:
        return log_poisson(x, self.rate)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        seed, normal_key = jax.random.split(key)
        # JAX's sampler takes only this generator.
        small_key = jax.random.wrap_key_data(
            jax.random.bits(seed, (2,), jnp.uint32), impl="threefry2x32"
        )
        small = jax.random.poisson(small_key, jnp.minimum(self.rate, _NEARLY_NORMAL), shape)
        z = jax.random.normal(normal_key, shape)
        large = jnp.round(self.rate + (jnp.sqrt(self.rate) * z + (z**2 - 1) / 6))
        return jnp.where(self.rate < _NEARLY_NORMAL, small, large)

    def _kl(self, other: Self) -> Array:
        return poisson_divergence(self.rate, other.rate)
