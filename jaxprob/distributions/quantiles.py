"""Quantiles of the Beta distribution.

JAX has none, and its float32 `betainc` fails for the large counts that posteriors have. So these
integrate the density of the log odds, which is smooth and has one peak for all a and b.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

_POINTS = 4097
_TAIL_NATS = 40


@jax.jit
def beta_interval(a: Array, b: Array, tail: ArrayLike) -> tuple[Array, Array]:
    """Return the points that have probability `tail` below them, and above them."""
    a, b, tail = jnp.broadcast_arrays(a, b, tail)
    rows = jnp.minimum(a, b).ravel(), jnp.maximum(a, b).ravel(), tail.ravel()
    low, high = jax.lax.map(lambda row: _offsets(*row), rows, batch_size=256)
    low, high = low.reshape(a.shape), high.reshape(a.shape)
    low, high = jnp.where(a <= b, low, -high), jnp.where(a <= b, high, -low)
    return jax.nn.sigmoid(jnp.log(a / b) + low), jax.nn.sigmoid(jnp.log(a / b) + high)


def _offsets(a: Array, b: Array, tail: Array) -> tuple[Array, Array]:
    """Return the two quantiles of the log odds less log(a / b), for a ≤ b."""
    mean, deviation = a / (a + b), jnp.sqrt(1 / a + 1 / b)
    near, reach = jnp.minimum(deviation, 1), 10 * deviation + _TAIL_NATS / a
    # The points lie evenly near the peak, and ever further apart in the tails.
    grid = jnp.linspace(-1, 1, _POINTS) * jnp.arcsinh(reach / near)
    offsets = near * jnp.sinh(grid)
    close = jnp.log1p(mean * jnp.expm1(jnp.minimum(offsets, 20)))
    distant = jnp.logaddexp(jnp.log1p(-mean), jnp.log(mean) + offsets)
    logs = a * offsets - (a + b) * jnp.where(offsets < 20, close, distant)
    density = jnp.exp(logs) * jnp.cosh(grid)
    low, high = _invert(grid, density, tail), _invert(grid[::-1], density[::-1], tail)
    return near * jnp.sinh(low), near * jnp.sinh(high)


def _invert(grid: Float[Array, " n"], density: Float[Array, " n"], tail: Array) -> Array:
    below = jnp.cumsum(density) - density / 2
    return jnp.interp(jnp.log(tail * below[-1]), jnp.log(below + 1e-30), grid)
