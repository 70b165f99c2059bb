"""Rows on several devices. Each device folds its own, and only the summaries travel."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jaxtyping import Array

from jaxprob.data.boundary import Data
from jaxprob.data.parted_rows import PartedRows
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units, device_sample
from jaxprob.numerics.sums import Summary, merge_trees
from jaxprob.numerics.tracing import is_traced

T = TypeVar("T")


class Layout(NamedTuple):
    """The axes of a mesh over which the rows are split."""

    mesh: AbstractMesh
    axes: tuple[Any, ...]

    @classmethod
    def of(cls, x: Any) -> "Layout | None":
        """Return None unless x is an array whose rows are split."""
        if not isinstance(x, jax.Array) or x.ndim != 2:
            return None
        sharding = jax.typeof(x).sharding if is_traced(x) else x.sharding
        if not isinstance(sharding, NamedSharding) or sharding.mesh.size < 2:
            return None
        mesh, first = sharding.mesh.abstract_mesh, (*sharding.spec, None)[0]
        axes = first if isinstance(first, tuple) else () if first is None else (first,)
        if is_traced(x) and set(mesh.axis_types) == {AxisType.Auto}:
            axes = mesh.axis_names  # a trace does not say, and any split gives the right answer
        found = cls(mesh, axes)
        return found if found.parts > 1 and len(x) % found.parts == 0 else None

    @property
    def parts(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    def run(self, function: Callable, rows: Any, shared: Any, answers: bool = False) -> Any:
        """Call `function(own rows, shared)` on each device. Any `answers` come first, by row."""
        split, whole = jax.P(self.axes), jax.P()
        if set(self.mesh.axis_types) == {AxisType.Explicit}:

            def place(leaf: Array) -> Array:
                return jax.sharding.reshard(leaf, NamedSharding(self.mesh, split))

            rows = jax.tree.map(place, rows)
        specs: Any = {"in_specs": (split, whole), "out_specs": (split, whole) if answers else whole}
        return jax.shard_map(function, mesh=self.mesh, check_vma=False, **specs)(rows, shared)

    def gathered(self, own: Array) -> Array:
        """Stack each device's array, by way of a sum."""
        slots = jnp.zeros((self.parts, *own.shape), own.dtype)
        return jax.lax.psum(slots.at[jax.lax.axis_index(self.axes)].set(own), self.axes)

    def merged(self, summary: T) -> T:
        def across(node: Any) -> Any:
            if not isinstance(node, Summary):
                return jax.lax.psum(node, self.axes)
            stack, nothing = jax.tree.map(self.gathered, node), jax.tree.map(jnp.zeros_like, node)
            merged, _ = jax.lax.scan(lambda *pair: (merge_trees(*pair), None), nothing, stack)
            return merged

        return jax.tree.map(across, summary, is_leaf=lambda node: isinstance(node, Summary))


class ShardedRows(PartedRows):
    """Arrays of x, of y's numbers and of weights, which each device reads as `schema` says."""

    arrays: tuple[Array, Any, Any]
    units: Units
    schema: Schema = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)

    @property
    def capacity(self) -> int:
        return len(self.arrays[0])

    @property
    def total(self) -> int:
        return self.capacity

    @property
    def spread(self) -> int:
        return self.layout.parts

    def map(
        self, answer: Callable[..., tuple[Array, T]], *args: Any, block: int
    ) -> tuple[Array, T]:
        return _map(answer, block, self, args)

    def _fold(self, summarise: Callable[..., T], block: int, args: tuple) -> T:
        def fold(rows: Any, args: tuple) -> T:
            return self.layout.merged(rows.fold(summarise, *args, block=block))

        return self._on_each(fold, args, False)

    def _own(self, arrays: tuple[Array, Any, Any]) -> Any:
        x, y, weights = arrays
        rows: Any = Data(x, y, weights, self.schema).unchecked_rows(self.units)
        return self._prepared(rows)

    def _on_each(self, function: Callable, args: tuple, answers: bool) -> Any:
        def local(arrays: tuple, shared: tuple) -> Any:
            rest, args = shared
            return function(rest._own(arrays), args)

        return self.layout.run(local, self.arrays, (self.replace(arrays=None), args), answers)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _map(answer: Callable, block: int, rows: ShardedRows, args: tuple) -> Any:
    def visit(own: Any, args: tuple) -> Any:
        answers, summary = own.map(answer, *args, block=block)
        return answers, rows.layout.merged(summary)

    return rows._on_each(visit, args, True)


@functools.partial(jax.jit, static_argnums=0)
def sample_and_gaps(layout: Layout, x: Array, y: Any, weights: Any) -> tuple[Any, ...]:
    """Return a few rows from each device with their y and weights, and the most cells one lacks."""

    def local(arrays: tuple, _: None) -> Any:
        x, y, weights = jax.lax.stop_gradient(arrays)
        weights = jnp.ones(len(x)) if weights is None else weights
        rows, most = device_sample(len(x), weights), (jnp.isnan(x).sum(1) * (weights > 0)).max()
        stacks = jax.tree.map(lambda own: layout.gathered(own[rows] * 1), (x, y, weights > 0))
        sample = jax.tree.map(lambda stack: stack.reshape(-1, *stack.shape[2:]), stacks)
        return *sample, jax.lax.pmax(most, layout.axes)

    return layout.run(local, (x, y, weights), None)
