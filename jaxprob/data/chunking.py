"""Batches of any size, cut and joined into chunks of one shape."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxprob.data.boundary import Data
from jaxprob.data.buffers import aligned_empty
from jaxprob.data.compressed import Compressed, Entries, tiling
from jaxprob.data.host_rows import convert
from jaxprob.data.rows import DeviceRows
from jaxprob.data.units import Units
from jaxprob.numerics.sparse import Sparse

_TILE_WIDTH, _TILES_PER_ROW = 8, 4


@dataclasses.dataclass(frozen=True)
class Chunker:
    """Chunks of `capacity` rows, in `units`. It keeps its `dtype`, to serve in any thread."""

    capacity: int
    columns: int
    units: Units
    labelled: bool
    sparse: bool
    dtype: np.dtype

    def chunks(self, parts: Iterable[Data]) -> Iterator[DeviceRows]:
        return self._sparse_chunks(parts) if self.sparse else self._dense_chunks(parts)

    def blank(self, x: Any = None) -> Any:
        from_labels = np.int32 if self.units.target is None else self.dtype
        y: Any = np.zeros(self.capacity, from_labels) if self.labelled else None
        if self.sparse:
            from scipy.sparse import csr_array  # a user of sparse matrices has imported it already

            x = self._tiled(csr_array((0, self.columns))) if x is None else x
        elif x is None:
            x = aligned_empty((self.capacity, self.columns), self.dtype)
        return DeviceRows(x, y, np.ones(self.capacity, self.dtype), np.int32(0))  # pyright: ignore[reportArgumentType]

    def _dense_chunks(self, parts: Iterable[Data]) -> Iterator[DeviceRows]:
        # One is being filled, one waits, and one is being copied to the device.
        ring = itertools.cycle(aligned_empty((3, self.capacity, self.columns), self.dtype))
        chunk = self.blank(next(ring))
        for part in parts:
            x, y, start = np.asarray(part.x), part.encoded(self.units), 0
            while start < len(x):
                own = slice(start, min(start + self.capacity - int(chunk.size), len(x)))
                convert(x[own], chunk.x[chunk.size :], part.schema, self.units)
                chunk, start = _appended(chunk, y, part.weights, own), own.stop
                if chunk.size == self.capacity:
                    yield chunk
                    chunk = self.blank(next(ring))
        if chunk.size:
            yield chunk

    def _sparse_chunks(self, parts: Iterable[Data]) -> Iterator[DeviceRows]:
        from scipy.sparse import csr_array

        for part in parts:
            own = (
                part.x
                if part.sparse
                else Compressed(csr_array(part.x)).prepared(part.weights, False)
            )
            matrix, y, start = own.in_units(self.units).matrix, part.encoded(self.units), 0
            tiles = np.append(0, np.cumsum(-(-np.diff(matrix.indptr) // _TILE_WIDTH)))
            while start < matrix.shape[0]:
                fitting = np.searchsorted(tiles, tiles[start] + self._tiles, "right") - 1
                rows = slice(start, start := min(int(fitting), start + self.capacity))
                yield _appended(
                    self.blank(self._tiled(Entries.of(matrix, rows.start, rows.stop))),
                    y,
                    part.weights,
                    rows,
                )

    @property
    def _tiles(self) -> int:
        return max(_TILES_PER_ROW * self.capacity, self.columns // _TILE_WIDTH + 1)

    def _tiled(self, matrix: Any) -> Sparse:
        found = tiling(matrix, self.capacity, _TILE_WIDTH, self._tiles, self.dtype)
        by_row = found.replace(longest=self.columns // _TILE_WIDTH + 1)
        return Sparse(by_row, None, None, self.columns, True)


def _appended(chunk: Any, y: Any, weights: Any, rows: slice) -> Any:
    place = slice(chunk.size, chunk.size + rows.stop - rows.start)
    for into, values in ((chunk.y, y), (chunk.weights, weights)):
        if values is not None:
            into[place] = values[rows]
    return chunk._replace(size=np.int32(place.stop))
