"""Fisher's discriminant axes of Gaussians that share a covariance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprob.classifier import Scorer
from jaxprob.generative.family import Family
from jaxprob.generative.gaussians import Gaussians
from jaxprob.numerics.linalg import einsum, invert_lower, matmul
from jaxprob.numerics.safe import divide


class Projection(Scorer):
    """Coordinates along the axes, in which every class has the identity as its covariance."""

    centre: Float[Array, " d"]
    directions: Float[Array, "L d"]

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "L rows"]:
        coordinates = einsum("ld,nd->ln", self.directions, x - self.centre)
        return jnp.where(jnp.isfinite(coordinates), coordinates, jnp.nan)


class Axes(NamedTuple):
    projection: Projection
    explained_variance: Float[Array, " L"]
    projected_means: Float[Array, "K d"]


def find_axes(family: Family, logits: Float[Array, " K"], rank: int | None) -> Axes:
    """Return the `rank` axes that part the class means most, or else all min(K - 1, d)."""
    if not isinstance(family, Gaussians) or family.form != "tied":
        raise ValueError("Discriminant axes need one covariance for all classes. Fit jp.lda().")
    most = min(family.means.shape[-2] - 1, family.means.shape[-1])
    if rank is not None and rank not in range(1, most + 1):
        raise ValueError(
            f"rank must be a whole number from 1 to {most} for this model, not {rank}."
        )
    return _find_axes(family, logits, most if rank is None else int(rank))


@jax.jit(static_argnums=2)
def _find_axes(family: Gaussians, logits: Float[Array, " K"], rank: int) -> Axes:
    whitening, logs = family.whitening()[0], jax.nn.log_softmax(logits)
    centre = family.means[0] + matmul(jnp.exp(logs), family.means - family.means[0])
    whitened = matmul(family.means - centre, whitening.T)
    _, spreads, axes = jnp.linalg.svd(whitened * jnp.exp(logs / 2)[:, None], full_matrices=False)
    coordinates = matmul(whitened, axes[:rank].T)
    # The sign of a singular vector is arbitrary: put the furthest class on the positive side.
    signs = jnp.where(coordinates.max(0) >= -coordinates.min(0), 1, -1)
    kept = matmul(matmul(coordinates, axes[:rank]), invert_lower(whitening).T)
    return Axes(
        Projection(centre, matmul(axes[:rank] * signs[:, None], whitening)),
        divide(spreads[:rank] ** 2, (spreads**2).sum()),
        centre + kept,
    )
