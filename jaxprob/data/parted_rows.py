"""Rows that lie in parts, on several devices or in a stream, and are never all in one place."""

import abc
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from jaxprob.data.blocks import Block
from jaxprob.data.labels import MISSING
from jaxprob.data.rows import DeviceRows, Importance, run_compiled, stratified, with_features
from jaxprob.numerics.module import Module
from jaxprob.numerics.safe import divide
from jaxprob.numerics.sums import Summary

T = TypeVar("T")


class PartedRows(Module):
    """Like `DeviceRows`, but each part goes through `steps` when its turn comes."""

    steps: tuple[Callable[[DeviceRows], DeviceRows], ...] = eqx.field(default=(), kw_only=True)

    @abc.abstractmethod
    def _fold(self, summarise: Callable[..., T], block: int, args: tuple) -> T: ...

    @property
    @abc.abstractmethod
    def capacity(self) -> int: ...

    @property
    @abc.abstractmethod
    def total(self) -> Any: ...

    @property
    def sparse(self) -> bool:
        return False

    @property
    def spread(self) -> int:
        """The count of parts that work side by side."""
        return 1

    def scan(self, step: Callable[[T, Any], T], state: T) -> T:
        """Carry a state through the parts that come one after another."""
        return step(state, self)

    def fold(self, summarise: Callable[..., T], *args: Any, block: int) -> T:
        return _fold(summarise, block, self, args)

    def map(
        self, answer: Callable[..., tuple[Array, T]], *args: Any, block: int
    ) -> tuple[Array, T]:
        raise TypeError("This call answers for every row at once, so it takes one batch at a time.")

    def run(self, program: Callable[..., T], *args: Any) -> T:
        return run_compiled(program, self, args)

    def resident(self, snug: bool = False) -> Self:
        return self

    def each(self, step: Callable[..., DeviceRows], *args: Any) -> Self:
        return self.replace(steps=(*self.steps, Partial(step, *args)))

    def through(self, features: Callable[[Array], Array], width: int) -> Self:
        return self.each(with_features, features)

    def thinned(
        self, importance: Importance, *args: Any, limit: int, count: int, block: int
    ) -> DeviceRows:
        found = self.fold(_drawing(importance, count), args, block=max(block, count))
        return DeviceRows(found.x, found.y, found.ratios * (found.mass / count))

    def _prepared(self, part: DeviceRows) -> DeviceRows:
        return functools.reduce(lambda part, step: step(part), self.steps, part)


class _Reservoir(Summary):
    """Slots that each hold one row, drawn in proportion to its importance, from so many `blocks`.

    `mass` is the total importance, and a ratio is a row's weight over its importance.
    """

    x: Float[Array, "count d"]
    y: Array
    ratios: Float[Array, " count"]
    mass: Float[Array, ""]
    blocks: Int[Array, ""]

    def merge(self, other: "_Reservoir") -> "_Reservoir":
        mass, key = self.mass + other.mass, jax.random.fold_in(jax.random.key(0), self.blocks)
        key = jax.random.fold_in(key, other.blocks)
        kept = (jax.random.uniform(key, self.ratios.shape) * mass < self.mass) | (other.mass == 0)
        return _Reservoir(
            jnp.where(kept[:, None], self.x, other.x),
            jnp.where(kept, self.y, other.y),
            jnp.where(kept, self.ratios, other.ratios),
            mass,
            self.blocks + other.blocks,
        )


@functools.cache
def _drawing(importance: Importance, count: int) -> Callable[[tuple, Block], _Reservoir]:
    def draw(args: tuple, block: Block) -> _Reservoir:
        own, _ = importance(*args, block)
        rows, mass = stratified(own, count)
        y = jnp.where(block.hidden, MISSING, block.y) if block.target is None else block.target
        ratios = divide(block.lenient_weights[rows], own[rows])
        return _Reservoir(block.x[rows], y[rows], ratios, mass, jnp.int32(1))

    return draw


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fold(summarise: Callable[..., T], block: int, rows: PartedRows, args: tuple) -> T:
    return rows._fold(summarise, block, args)


# Rows that a compiled loop can pass over again and again.
Resident = DeviceRows | PartedRows
