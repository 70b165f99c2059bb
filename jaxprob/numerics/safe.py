"""Elementary functions whose values and gradients stay finite at zero and in the tails."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxprob.numerics.reductions import largest, total

# The logit of something never seen. Unlike -inf, it survives matrix products and weight decay.
LOGIT_FLOOR = -69.0


def divide(numerator: ArrayLike, denominator: Array) -> Array:
    """Divide, giving 0 where the denominator is 0."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def inverse_root(value: Array) -> Array:
    """Return 1 / sqrt(value), or 0 where the value is not positive."""
    zero = value <= 0
    return jnp.where(zero, 0, jax.lax.rsqrt(jnp.where(zero, 1, value)))


def safe_log(value: Array, at_zero: float = -jnp.inf) -> Array:
    """Return the logarithm, with a gradient of 0 at zero."""
    zero = value == 0
    return jnp.where(zero, at_zero, jnp.log(jnp.where(zero, 1, value)))


def floored_log(probability: Array) -> Array:
    return safe_log(probability, LOGIT_FLOOR)


def unfloored(logs: Array) -> Array:
    """Read the floor as an exact zero."""
    return jnp.where(logs <= LOGIT_FLOOR, -jnp.inf, logs)


@jax.custom_jvp
def log_normalise(logits: Float[Array, "K ..."]) -> Float[Array, "K ..."]:
    """Log-softmax over the first axis, accurate also for a probability within 1e-7 of one."""
    if len(logits) == 2:
        gap = logits[1] - logits[0]
        return -jnp.maximum(jnp.stack([gap, -gap]), 0) - jnp.log1p(jnp.exp(-jnp.abs(gap)))
    shifted = logits - largest(logits)
    others = total(jnp.where(shifted == 0, 0, jnp.exp(shifted)))
    ties = total((shifted == 0).astype(logits.dtype)) - 1
    return shifted - jnp.log1p(others + ties)


@log_normalise.defjvp
def _log_normalise_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    logs = log_normalise(*primals)
    (change,) = tangents
    return logs, change - (jnp.exp(logs) * change).sum(0)


def normalise(logits: Float[Array, "K ..."]) -> Float[Array, "K ..."]:
    """Softmax over the first axis."""
    if len(logits) == 2:
        gap = logits[1] - logits[0]
        return jax.nn.sigmoid(jnp.stack([-gap, gap]))
    odds = jnp.exp(logits - largest(jax.lax.stop_gradient(logits)))
    return odds / total(odds)


def log_total(logs: Float[Array, "K ..."]) -> Float[Array, "..."]:
    """Log-sum-exp over the first axis, with a gradient of 0 where every term is -inf."""
    top = finite_or_zero(largest(jax.lax.stop_gradient(logs)))
    return top + safe_log(total(jnp.exp(logs - top)))


def finite_or_zero(value: Array) -> Array:
    return jnp.where(jnp.isinf(value), 0, value)


def first_positive(first: Array, second: Array) -> Array:
    """Return the first that is positive, or else 1."""
    return jnp.where(first > 0, first, jnp.where(second > 0, second, 1))
