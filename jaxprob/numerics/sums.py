"""Summaries of rows, and how those of two sets of rows combine."""

import abc
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxprob.numerics.module import Module

T = TypeVar("T")


class Summary(Module):
    """A summary of rows that does not combine by plain addition."""

    @abc.abstractmethod
    def merge(self, other: Any) -> "Summary":
        """Summarise the rows of both. All-zero leaves stand for no rows."""

    def faded(self, factor: Any) -> "Summary":
        """Summarise the same rows, with their weights multiplied by `factor`."""
        return jax.tree.map(lambda leaf: leaf * factor, self)


def merge_trees(left: T, right: T) -> T:
    """Combine two pytrees of summaries: each `Summary` merges, and arrays add."""
    return jax.tree.map(
        lambda a, b: a.merge(b) if isinstance(a, Summary) else a + b,
        left,
        right,
        is_leaf=lambda node: isinstance(node, Summary),
    )


@jax.jit
def faded(summary: T, factor: Any) -> T:
    return jax.tree.map(
        lambda node: node.faded(factor) if isinstance(node, Summary) else node * factor,
        summary,
        is_leaf=lambda node: isinstance(node, Summary),
    )


def rounded_once(terms: Array) -> Array:
    """Add up terms with one rounding, whatever their order: their coarse parts add exactly."""
    fixed = jax.lax.stop_gradient(terms)
    step = 2 * jnp.spacing(jnp.abs(fixed).sum())
    coarse = jnp.nan_to_num(jnp.round(fixed / step) * step, posinf=0, neginf=0)
    return coarse.sum() + (terms - coarse).sum()


def all_finite(summary: Any) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(summary)]).all()


class Sum(Summary):
    """A running total that keeps what rounding drops, so that float32 counts past 2^24."""

    rounded: Array
    error: Array

    @classmethod
    def of(cls, value: Array) -> "Sum":
        return cls(value, jnp.zeros_like(value))

    @property
    def total(self) -> Array:
        return self.rounded + self.error

    def merge(self, other: "Sum") -> "Sum":
        rounded, error = _two_sum(self.rounded, other.rounded)
        return Sum(*_two_sum(rounded, error + self.error + other.error))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b and its exact rounding error (Knuth)."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    return total, jnp.where(jnp.isfinite(total), error, 0)
