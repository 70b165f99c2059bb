"""Code that must act on values when it has them, and on tracers when it does not."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, ArrayLike, Bool

T = TypeVar("T")

with jax.ensure_compile_time_eval():
    _UNTRANSFORMED = get_opaque_trace_state()


def under_transformation() -> bool:
    """Tell whether the caller runs inside `jit`, `vmap`, `grad` or their like."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def is_traced(value: Any) -> bool:
    """Tell whether this array's contents are unknown."""
    return isinstance(value, Tracer)


def branch(flag: Bool[Array, ""], if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """Like `lax.cond`, but a known flag spares the other branch its compilation."""
    if is_traced(flag):
        return jax.lax.cond(flag, if_true, if_false)
    return if_true() if np.asarray(flag) else if_false()


def choose(flag: ArrayLike, if_true: T, if_false: T) -> T:
    """Select one of two pytrees that have both been computed."""
    return jax.tree.map(lambda first, second: jnp.where(flag, first, second), if_true, if_false)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """Return the flag or, under `vmap`, whether any member's is set.

    A `cond` on a batched flag runs both branches. On this one it runs only the one needed.
    """
    return flag


any_in_batch.def_vmap(lambda _size, _batched, flags: (any_in_batch(flags.any()), False))


def float_type() -> np.dtype:
    """Return float32, or float64 in JAX's x64 mode."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def epsilon() -> float:
    """Return the gap between 1 and the next number in the working precision."""
    return float(np.finfo(float_type()).eps)


def with_short_loops(function: Callable[..., T]) -> Callable[..., T]:
    """Give `function(loop, *arrays)` a `loop(needed, most, step, state)` of `needed` steps.

    Reverse differentiation needs a fixed length, so a derivative takes all `most` steps. Those
    beyond `needed` must change nothing.
    """

    def short(needed: Any, _: int, step: Callable, state: Any) -> Any:
        return jax.lax.fori_loop(0, needed, step, state)

    def fixed(_: Any, most: int, step: Callable, state: Any) -> Any:
        return jax.lax.fori_loop(0, most, jax.checkpoint(step), state)

    wrapped = jax.custom_jvp(lambda *arrays: function(short, *arrays))
    wrapped.defjvp(functools.partial(jax.jvp, functools.partial(function, fixed)))
    return wrapped


def on_host(array: Any) -> np.ndarray:
    """Return an array's values or, if other processes hold some of its rows, this one's."""
    if not isinstance(array, jax.Array) or array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    return np.concatenate([np.asarray(part) for part in own_shards(array).values()])


def own_shards(array: jax.Array) -> dict[int, jax.Array]:
    """Return this process's runs of rows, in order, by their first row."""
    shards = {each.index[0].start or 0: each.data for each in array.addressable_shards}
    return dict(sorted(shards.items()))
