"""Reductions over classes or columns, of which there are often few.

XLA is slow on a short axis, but fuses the written-out form with the operations around it.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

_SHORT = 8


def total(values: Array, axis: int = 0) -> Array:
    if values.shape[axis] > _SHORT:
        return fenced_sum(values, axis)
    return functools.reduce(jnp.add, _slices(values, axis))


def fenced_sum(values: Array, axis: int) -> Array:
    """Add up an axis, and keep XLA from fusing the sum with what uses it.

    jaxlib 0.10.2 gives wrong values if one broadcast is a factor both in a sum and after it.
    """
    bits = jnp.finfo(values.dtype)
    return jax.lax.reduce_precision(values.sum(axis), bits.nexp, bits.nmant)


def largest(values: Array) -> Array:
    if len(values) > _SHORT:
        return values.max(0)
    return functools.reduce(jnp.maximum, _slices(values, 0))


def _slices(values: Array, axis: int) -> list[Array]:
    return [values[(slice(None),) * axis + (index,)] for index in range(values.shape[axis])]
