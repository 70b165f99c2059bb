"""Reductions over classes or columns, of which there are often few.

XLA is slow on a short axis, but fuses the written-out form with the operations around it.
"""

import functools

import jax.numpy as jnp
from jaxtyping import Array

_SHORT = 8


def total(values: Array, axis: int = 0) -> Array:
    if values.shape[axis] > _SHORT:
        return values.sum(axis)
    return functools.reduce(jnp.add, _slices(values, axis))


def largest(values: Array) -> Array:
    if len(values) > _SHORT:
        return values.max(0)
    return functools.reduce(jnp.maximum, _slices(values, 0))


def _slices(values: Array, axis: int) -> list[Array]:
    return [values[(slice(None),) * axis + (index,)] for index in range(values.shape[axis])]
