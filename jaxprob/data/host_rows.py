"""Rows in host memory, fed to the fold a chunk at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from jaxprob.data.blocks import block_rows, chunk_rows, padded_rows, rounded_up
from jaxprob.data.buffers import ALIGNMENT, CHEAP_TO_COPY, aligned_empty
from jaxprob.data.columns import recode
from jaxprob.data.rows import DeviceRows, Window, merge_parts, one_ahead
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.numerics.sums import merge_trees
from jaxprob.numerics.tracing import float_type

T = TypeVar("T")


@dataclasses.dataclass(slots=True)
class HostRows:
    """NumPy arrays as `Rows`. Chunks are padded to a few sizes, so no row count needs compiling."""

    x: np.ndarray
    y: np.ndarray | None
    weights: np.ndarray | None
    schema: Schema
    units: Units

    def fold(self, summarise: Callable[..., T], *args: Any, block: int) -> T:
        # Only the first and the last chunk are copied, so a few more chunks are worth their calls.
        least, most = block_rows(self.x.shape[1]), chunk_rows(self.x.shape[1])
        most = max(block, most if len(self.x) > 6 * most else least)
        chunks = self._chunks(most, windows=len(self.x) > 2 * most)
        return merge_parts(chunk.fold(summarise, *args, block=block) for _, chunk in chunks)

    def map(self, answer: Callable[..., tuple[Array, T]], *args: Any, block: int) -> tuple[Any, T]:
        count, answers = len(self.x), None
        total: Any = None
        least = block_rows(self.x.shape[1])
        long = count > 16 * least
        most = chunk_rows(self.x.shape[1]) if long else least
        chunk = min(most, 64 * block)  # a small block means wide answers

        def visit(rows: DeviceRows) -> tuple[Array, T]:
            # A block that needs no mask is read in place, which halves the time of light work.
            whole = rows.size == len(rows.x) and len(rows.x) in (1, min(chunk, block))
            return (rows._replace(size=None) if whole else rows).map(answer, *args, block=block)

        if count == 1:
            return visit(self.resident())
        parts = ((start, visit(rows)) for start, rows in self._chunks(chunk, windows=long))
        for start, (part, summary) in one_ahead(parts):
            if answers is None:
                answers = aligned_empty((count, *part.shape[1:]), part.dtype)
            answers[start : start + len(part)] = np.asarray(part)[: count - start]
            summary = jax.tree.map(np.asarray, summary)
            total = summary if total is None else merge_trees(total, summary)
        return answers, total

    def run(self, program: Callable[..., T], *args: Any) -> T:
        if len(self.x) > chunk_rows(self.x.shape[1]):
            return program(self, *args)
        return self.resident().run(program, *args)

    def resident(self, snug: bool = False) -> DeviceRows:
        count = len(self.x)
        capacity = padded_rows(count, chunk_rows(self.x.shape[1]))
        if snug and capacity > 256:
            capacity = min(capacity, rounded_up(count, 2))
        return self._chunk(0, capacity)

    def _chunks(self, most: int, windows: bool = False) -> Iterator[tuple[int, DeviceRows]]:
        capacity = min(padded_rows(len(self.x), most), most)
        for start in range(0, max(len(self.x), 1), capacity):
            yield start, self._chunk(start, capacity, windows)

    def _chunk(self, start: int, capacity: int, window: bool = False) -> DeviceRows:
        part, dtype = slice(start, start + capacity), float_type()
        size: Any = np.int32(len(self.x[part]))
        x = self._window(start, capacity) if window else self._matrix(self.x[part], capacity)
        y = weights = None
        if self.y is not None and self.units.target is not None:
            y = _padded(self.units.target.standardise(self.y[part]), capacity, dtype)
        elif self.y is not None:
            y = _padded(self.schema.labels.encode(self.y[part]), capacity, np.dtype(np.int32))
        if self.weights is not None:
            weights = _padded(self.weights[part], capacity, dtype)
        return DeviceRows(x, y, weights, size)

    def _matrix(self, source: np.ndarray, capacity: int) -> Any:
        cheap = source.nbytes < CHEAP_TO_COPY or source.ctypes.data % ALIGNMENT == 0
        if len(source) == capacity and cheap and self._needs_no_conversion:
            return source
        return self._convert(source, aligned_empty((capacity, source.shape[1]), float_type()))

    def _window(self, start: int, capacity: int) -> Window:
        """Avoid a copy by starting on the boundary just before the rows, where there is one."""
        source, dtype = self.x[start : start + capacity], float_type()
        shape = capacity, source.shape[1]
        length = math.prod(shape) + ALIGNMENT // dtype.itemsize
        offset = source.ctypes.data % ALIGNMENT // dtype.itemsize
        first = start * shape[1] - offset
        if self._needs_no_conversion and 0 <= first <= self.x.size - length:
            parts: Any = self.x.reshape(-1)[first : first + length], np.int32(offset)
        else:
            parts = aligned_empty((length,), dtype), np.int32(0)
            self._convert(source, parts[0][: math.prod(shape)].reshape(shape))
        return Window(*parts, shape=shape)

    def _convert(self, source: np.ndarray, out: np.ndarray) -> np.ndarray:
        return convert(source, out, self.schema, self.units)

    @property
    def _needs_no_conversion(self) -> bool:
        stored = self.x.dtype == float_type() and self.x.flags.c_contiguous
        return stored and self.units.is_plain and not self.schema.recoded


def convert(source: np.ndarray, out: np.ndarray, schema: Schema, units: Units) -> np.ndarray:
    """Write rows to the top of `out`, as a model sees them."""
    units.apply_on_host(source, out=out[: len(source)])
    for column, levels in schema.recoded:
        out[: len(source), column] = recode(np, source[:, column], levels)
    return out


def _padded(values: np.ndarray, capacity: int, dtype: np.dtype) -> Any:
    padded = aligned_empty((capacity,), dtype)
    padded[: len(values)] = values
    return padded
