"""Rows in host memory, fed to the fold a chunk at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from jaxprob.data.blocks import block_rows, chunk_rows, padded_rows
from jaxprob.data.columns import recode
from jaxprob.data.rows import DeviceRows
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.numerics.sums import merge_trees
from jaxprob.numerics.tracing import float_type

T = TypeVar("T")

_ALIGNMENT = 64  # JAX reads a NumPy array in place only if it starts on such a boundary
_CHEAP_TO_COPY = 2**16
_merge = jax.jit(merge_trees)


@dataclasses.dataclass(slots=True)
class HostRows:
    """NumPy arrays as `Rows`. Chunks are padded to a few sizes, so no row count needs compiling."""

    x: np.ndarray
    y: np.ndarray | None
    weights: np.ndarray | None
    schema: Schema
    units: Units

    def fold(self, summarise: Callable[..., T], *args: Any, block: int) -> T:
        total: Any = None
        for _, chunk in self._chunks(max(block, chunk_rows(self.x.shape[1]))):
            part = chunk.fold(summarise, *args, block=block)
            # Waiting for the chunk before last bounds the memory, yet keeps the device busy.
            total = part if total is None else _merge(jax.block_until_ready(total), part)
        return total

    def map(
        self, answer: Callable[..., tuple[Array, T]], *args: Any, block: int
    ) -> tuple[Array, T]:
        count, answers = len(self.x), None
        total: Any = None
        chunk = min(block_rows(self.x.shape[1]), 64 * block)  # a small block means wide answers

        def visit(rows: DeviceRows) -> tuple[Array, T]:
            # A block that needs no mask is read in place, which halves the time of light work.
            whole = rows.size == len(rows.x) and len(rows.x) in (1, min(chunk, block))
            return (rows._replace(size=None) if whole else rows).map(answer, *args, block=block)

        if count == 1:
            return visit(self.resident())
        parts = ((start, visit(rows)) for start, rows in self._chunks(chunk))
        for start, (part, summary) in _one_ahead(parts):
            if answers is None:
                answers = _empty((count, *part.shape[1:]), part.dtype)
            answers[start : start + len(part)] = np.asarray(part)[: count - start]
            total = summary if total is None else _merge(total, summary)
        return jax.device_put(answers), total

    def run(self, program: Callable[..., T], *args: Any) -> T:
        if len(self.x) > chunk_rows(self.x.shape[1]):
            return program(self, *args)
        return self.resident().run(program, *args)

    def resident(self) -> DeviceRows:
        return self._chunk(0, padded_rows(len(self.x), chunk_rows(self.x.shape[1])))

    def _chunks(self, most: int) -> Iterator[tuple[int, DeviceRows]]:
        capacity = min(padded_rows(len(self.x), most), most)
        for start in range(0, max(len(self.x), 1), capacity):
            yield start, self._chunk(start, capacity)

    def _chunk(self, start: int, capacity: int) -> DeviceRows:
        part, dtype = slice(start, start + capacity), float_type()
        x: Any = self.x[part]
        size: Any = np.int32(len(x))
        as_given = self.units.is_plain and not self.schema.recoded
        if not (size == capacity and as_given and _usable_in_place(x, dtype)):
            x, source = _empty((capacity, x.shape[1]), dtype), x
            self.units.apply_on_host(source, out=x[:size])
            for column, levels in self.schema.recoded:
                x[:size, column] = recode(np, source[:, column], levels)
        y = weights = None
        if self.y is not None:
            y = _padded(self.schema.labels.encode(self.y[part]), capacity, np.dtype(np.int32))
        if self.weights is not None:
            weights = _padded(self.weights[part], capacity, dtype)
        return DeviceRows(x, y, weights, size)


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size < _CHEAP_TO_COPY:
        return np.empty(shape, dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def _padded(values: np.ndarray, capacity: int, dtype: np.dtype) -> Any:
    padded = _empty((capacity,), dtype)
    padded[: len(values)] = values
    return padded


def _usable_in_place(x: np.ndarray, dtype: np.dtype) -> bool:
    if x.dtype != dtype or not x.flags.c_contiguous:
        return False
    return x.nbytes < _CHEAP_TO_COPY or x.ctypes.data % _ALIGNMENT == 0


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Start on each item before handing over the one before, so that the two overlap."""
    previous = next(items)
    for item in items:
        yield previous
        previous = item
    yield previous
