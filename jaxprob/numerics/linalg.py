"""Matrix algebra at full precision, for matrices in mixed units."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.numerics.safe import inverse_root
from jaxprob.numerics.tracing import epsilon

# A GPU's default keeps only 10 bits of each factor.
matmul = functools.partial(jnp.matmul, precision="highest")
einsum = functools.partial(jnp.einsum, precision="highest")
# For these sizes BLAS wakes its threads, whose spinning then slows all else more than they save.
_WASTED_ON_BLAS = range(32, 129)


def diagonal(matrices: Float[Array, "... d d"]) -> Float[Array, "... d"]:
    return jnp.diagonal(matrices, axis1=-2, axis2=-1)


def from_diagonal(values: Float[Array, "... d"]) -> Float[Array, "... d d"]:
    return values[..., None] * jnp.eye(values.shape[-1], dtype=values.dtype)


def unit_lower(shear: Float[Array, "... d d"]) -> Float[Array, "... d d"]:
    """Return the strict lower triangle, with ones on the diagonal."""
    return jnp.tril(shear, -1) + jnp.eye(shear.shape[-1], dtype=shear.dtype)


def transform(by: Float[Array, "... e d"], covariance: Float[Array, "... d d"]) -> Array:
    """Return the covariance of `by @ x`, given that of x."""
    return matmul(matmul(by, covariance), by.mT)


def invert_lower(lower: Float[Array, "... d d"]) -> Float[Array, "... d d"]:
    size = lower.shape[-1]
    if size not in _WASTED_ON_BLAS or jax.default_backend() != "cpu":
        identity = jnp.broadcast_to(jnp.eye(size, dtype=lower.dtype), lower.shape)
        return jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    factors = jnp.tril(lower, -1) / diagonal(lower)[..., None]

    def eliminate(row: Array, inverse: Array) -> Array:
        return inverse - factors[..., :, row, None] * inverse[..., None, row, :]

    return jax.lax.fori_loop(0, size, eliminate, from_diagonal(1 / diagonal(lower)))


def whiten(
    covariance: Float[Array, "... d d"], damping: float = 0.0
) -> tuple[Float[Array, "... d d"], Bool[Array, "..."]]:
    """Return lower-triangular W with W C Wᵀ = I, and whether C was too singular for that.

    `damping` is added to the correlation matrix's diagonal. A singular matrix gets as much more
    as its rounding errors can need, so W is always finite. Columns of zero variance get zeros.
    """
    scales = inverse_root(diagonal(covariance))
    identity = jnp.eye(covariance.shape[-1], dtype=bool)
    correlation = covariance * scales[..., :, None] * scales[..., None, :]

    def factor(shift: Array | float) -> Array:
        shifted = jnp.where(identity, 1 + shift, correlation)
        return jax.lax.linalg.cholesky(shifted, symmetrize_input=False)

    singular = ~(diagonal(factor(damping)) > 0).all(-1)
    enough = damping + 16 * len(identity) * epsilon()
    lower = factor(jnp.where(singular, enough, damping)[..., None, None])
    return invert_lower(lower) * scales[..., None, :], singular


def lower_factor(rows: Float[Array, "... d m"]) -> Float[Array, "... d d"]:
    """Return the Cholesky factor of rows · rowsᵀ without forming it, which loses digits."""
    lower = jnp.linalg.qr(rows.mT)[1].mT
    return lower * jnp.where(diagonal(lower) < 0, -1, 1)[..., None, :]


def absolute(symmetric: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Turn the sign of each negative eigenvalue, of the matrix scaled to a unit diagonal."""
    sizes = jnp.sqrt(jnp.abs(diagonal(symmetric)))
    scales = inverse_root(sizes**2)
    values, vectors = jnp.linalg.eigh(symmetric * scales[:, None] * scales)
    vectors *= sizes[:, None]
    return symmetric - 2 * matmul(vectors * jnp.minimum(values, 0), vectors.T)
