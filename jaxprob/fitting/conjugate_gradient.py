"""Nonlinear conjugate gradient, as an optax transformation."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxprob.numerics.safe import divide


class _Previous(NamedTuple):
    slope: Any
    direction: Any


@functools.cache
def conjugate_gradient() -> Any:
    """Return Polak and Ribière's method with a Wolfe line search, restarted if it turns uphill.

    >>> bool(jp.fit(jp.logistic(), x, y, method=jp.FullBatch(jp.conjugate_gradient()))[1].converged)
    True
    """
    import optax  # only users of optimisers pay for the import

    def init(params: Any) -> _Previous:
        return _Previous(optax.tree.zeros_like(params), optax.tree.zeros_like(params))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, _Previous]:
        slope, last, dot = updates, state, optax.tree.vdot
        rise = dot(slope, optax.tree.sub(slope, last.slope))
        kept = jnp.maximum(divide(rise, jnp.asarray(dot(last.slope, last.slope))), 0)
        kept *= kept * dot(slope, last.direction) < dot(slope, slope) / 2
        direction = jax.tree.map(lambda old, own: kept * old - own, last.direction, slope)
        return direction, _Previous(slope, direction)

    # Conjugacy needs a more exact line search than a quasi-Newton method does.
    search = optax.scale_by_zoom_linesearch(20, curv_rtol=0.1, initial_guess_strategy="one")
    return optax.chain(optax.GradientTransformation(init, update), search)
