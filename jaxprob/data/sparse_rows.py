"""The rows of a sparse matrix, fed to the fold a chunk at a time."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxprob.data.compressed import Compressed, Entries, padded_count, tile_width, tiling
from jaxprob.data.rows import DeviceRows, merge_parts, one_ahead
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.numerics.sparse import Sparse
from jaxprob.numerics.tracing import float_type, is_traced, under_transformation

T = TypeVar("T")

# A chunk has at most so many entries, and its entries times the classes come to at most so many.
_CHUNK_ENTRIES, _CHUNK_WORK = 2**21, 2**28
# A query is faster on chunks that stay in cache.
_CACHED_ENTRIES = 2**20
_ENTRIES_PER_ROW = 16


@dataclasses.dataclass(slots=True)
class SparseRows:
    """A sparse matrix as `Rows`. The model sees x · stretch + shift, if `affine` gives those."""

    x: Compressed
    y: Any
    weights: Any
    affine: tuple[Array, Array] | None
    classes: int
    fitting: bool

    @classmethod
    def of(
        cls, x: Compressed, y: Any, weights: Any, schema: Schema, units: Units, fitting: bool
    ) -> "SparseRows":
        # A large offset must go before x is narrowed, and whether or not the model is traced.
        affine = None if schema.groups else x.units().map_to(units)
        x = x if schema.groups else x.in_units(x.units())
        return cls(x, y, weights, affine, len(schema.labels), fitting)

    def fold(self, summarise: Callable[..., T], *args: Any, block: int) -> T:
        chunks = (self._chunk(*ends, flat=self.fitting) for ends in self._bounds(_CHUNK_ENTRIES))
        return merge_parts(chunk.fold(summarise, *args, block=block) for chunk in chunks)

    def map(
        self, answer: Callable[..., tuple[Array, T]], *args: Any, block: int
    ) -> tuple[Array, T]:
        def parts() -> Iterator[tuple[int, tuple[Array, T]]]:
            for start, stop in self._bounds(_CACHED_ENTRIES):
                yield stop - start, self._chunk(start, stop).map(answer, *args, block=block)

        xp: Any = jnp if under_transformation() else np
        found = [(xp.asarray(own)[:count], total) for count, (own, total) in one_ahead(parts())]
        answers, summaries = zip(*found, strict=True)
        return xp.concatenate(answers), merge_parts(summaries)

    def run(self, program: Callable[..., T], *args: Any) -> T:
        if len(self._bounds(_CHUNK_ENTRIES)) > 1:
            return program(self, *args)
        return self._chunk(0, len(self.x), flat=self.fitting).run(program, *args)

    def resident(self, snug: bool = False) -> DeviceRows:
        return self._chunk(0, len(self.x), both_ways=True)

    def _bounds(self, entries: int) -> list[tuple[int, int]]:
        costs = self.x.matrix.indptr + _ENTRIES_PER_ROW * np.arange(len(self.x) + 1)
        entries = max(entries, self.classes * self.x.shape[1] // 2)  # each chunk reads the model
        count = costs[-1] // min(entries, _CHUNK_WORK // self.classes) + 1
        cuts = np.searchsorted(costs, costs[-1] * np.arange(count + 1) // count)
        return list(itertools.pairwise(np.unique(cuts).tolist()))

    def _chunk(
        self, start: int, stop: int, flat: bool = False, both_ways: bool = False
    ) -> DeviceRows:
        matrix, count = self.x.matrix, stop - start
        entries, capacity, by_column = Entries.of(matrix, start, stop), padded_count(count), None
        if both_ways:  # these are all the rows
            by_column = tiling(columns := matrix.tocsc(), matrix.shape[1], tile_width(columns))
        by_row = tiling(entries, capacity, 1 if flat else tile_width(entries))
        x = Sparse(by_row, by_column, self.affine, matrix.shape[1], self.x.has_gaps)

        def padded(values: Any) -> Any:
            if values is None:
                return None
            own = values[start:stop]
            own = own if own.dtype == np.int32 and values is self.y else own.astype(float_type())
            return (jnp if is_traced(own) else np).pad(own, (0, capacity - count))

        size: Any = np.int32(count)
        return DeviceRows(x, padded(self.y), padded(self.weights), size)
