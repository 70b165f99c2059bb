"""A SciPy sparse matrix on the host, and its entries laid out for the device."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxprob.data.blocks import power_of_two, rounded_up
from jaxprob.data.buffers import aligned_empty
from jaxprob.data.units import Units, sample_rows
from jaxprob.numerics.sparse import Tiling
from jaxprob.numerics.tracing import float_type

MAX_DENSE_CELLS = 2**27
# Dense arithmetic is faster on a matrix that is this small, or has an entry in every so many cells.
_SMALL, _DENSE_ENOUGH = 2**18, 8
_WIDEST_TILE = 16


class Entries(NamedTuple):
    """Some rows of a CSR matrix, as views. SciPy's own slices are copies."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def of(cls, matrix: Any, start: int, stop: int) -> "Entries":
        ends = matrix.indptr[start : stop + 1]
        own = slice(ends[0], ends[-1])
        return cls(matrix.data[own], matrix.indices[own], ends - ends[0])

    @property
    def nnz(self) -> int:
        return len(self.data)


@dataclasses.dataclass(frozen=True)
class Compressed:
    """A matrix in CSR form, which is never changed in place, with any `weights` of its rows."""

    matrix: Any
    weights: np.ndarray | None = None

    @classmethod
    def of(cls, x: Any) -> "Compressed":
        if x.dtype.kind not in "biuf":
            raise TypeError(f"x must hold real numbers, not {x.dtype}. Convert it first.")
        return cls(x.tocsr())

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def size(self) -> int:
        return self.matrix.nnz

    @property
    def is_worth_keeping(self) -> bool:
        cells = math.prod(self.shape)
        return cells > min(max(_SMALL, _DENSE_ENOUGH * self.size), MAX_DENSE_CELLS)

    @functools.cached_property
    def has_gaps(self) -> bool:
        return self.matrix.dtype.kind == "f" and bool(np.isnan(self.matrix.data.min(initial=0)))

    def dense(self) -> np.ndarray:
        if math.prod(self.shape) > MAX_DENSE_CELLS:
            raise ValueError(
                f"x is a sparse matrix of {self.shape[0]:,} × {self.shape[1]:,}, and this call "
                f"needs it dense, which is refused beyond {MAX_DENSE_CELLS:,} cells. Multinomial "
                "and Bernoulli models, and linear ones by their default method, keep it sparse."
            )
        return self.matrix.toarray()

    def prepared(self, weights: np.ndarray | None, merge: bool) -> "Compressed":
        """Clear the rows of zero weight and, if asked, `merge` the entries that share a cell."""
        matrix = self.matrix
        if merge and not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        if weights is not None and not weights.all():
            kept = (weights != 0).repeat(np.diff(matrix.indptr))
            matrix = _with_values(matrix, np.where(kept, matrix.data, matrix.dtype.type(0)))
        return Compressed(matrix, weights)

    def locate(self, entry: Any) -> tuple[int, int]:
        return np.searchsorted(self.matrix.indptr, entry, "right") - 1, self.matrix.indices[entry]

    def units(self) -> Units:
        """Choose units as for a dense matrix. Only a column that is nearly full gets an origin."""
        return self._units

    @functools.cached_property
    def _units(self) -> Units:
        sample = self.matrix[sample_rows(len(self), self.weights)]
        plain = Units.plain(self.shape[1])
        used = np.unique(sample.indices[sample.data != 0])
        found = Units.choose(sample[:, used].toarray(), None) if len(used) else plain
        if found.is_plain:
            return plain
        origin, scale = np.array(plain.origin), np.array(plain.scale)
        origin[:, used], scale[used] = found.origin, found.scale
        return plain.replace(origin=origin, scale=scale)

    def in_units(self, units: Units) -> "Compressed":
        from scipy.sparse import csr_array  # a user of sparse matrices has imported it already

        if units.is_plain:
            return self
        origin = csr_array(np.asarray(units.origin, float).sum(0)[None])
        kept = np.ones(len(self)) if self.weights is None else 1.0 * (self.weights != 0)
        moved = csr_array(self.matrix, dtype=float) - csr_array(kept[:, None]) @ origin
        return Compressed(_with_values(moved, moved.data / np.asarray(units.scale)[moved.indices]))


def tile_width(matrix: Any) -> int:
    return min(power_of_two(matrix.nnz // max(len(matrix.indptr) - 1, 1)), _WIDEST_TILE)


def tiling(
    matrix: Any, lines: int, width: int, capacity: int | None = None, dtype: Any = None
) -> Tiling:
    """Cut each row of a CSR matrix, or column of a CSC one, into tiles of `width` entries.

    Spare tiles, which fill a `capacity` or one of a few sizes, belong to the absent line `lines`.
    """
    ends, count = matrix.indptr, len(matrix.indptr) - 1
    tiles = (np.diff(ends) + (width - 1)) // width
    owners = np.arange(count, dtype=np.int32).repeat(tiles)
    values, places = matrix.data[: matrix.nnz], matrix.indices[: matrix.nnz]
    if width > 1:
        starts = (ends[:-1] - (tiles.cumsum() - tiles) * width).repeat(tiles)
        starts += np.arange(len(owners)) * width
        values, places = (_runs(part, starts, width) for part in (values, places))
        lasts = np.flatnonzero(np.diff(owners, append=count))
        filled = np.arange(width) < (ends[owners[lasts] + 1] - starts[lasts])[:, None]
        values[lasts] = np.where(filled, values[lasts], values.dtype.type(0))
    capacity = capacity or padded_count(len(owners))
    with np.errstate(over="ignore"):
        parts = (
            _padded(values.reshape(-1, width), capacity, dtype or float_type(), 0),
            _padded(places.reshape(-1, width), capacity, np.dtype(np.int32), 0),
            _padded(owners, capacity, np.dtype(np.int32), lines),
        )
    return Tiling(*parts, lines, 2 * power_of_two(int(tiles.max(initial=0))))


def padded_count(count: int) -> int:
    """Round up to one of a few sizes, which lie closer where padding costs more."""
    return max(rounded_up(count, 1 if count < 2**16 else 4), 256)


def _runs(values: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    """Return `width` values from each start. NumPy copies one opaque item faster than a row."""
    values = np.concatenate([values, np.zeros(width, values.dtype)])
    items = np.ndarray(
        len(values) - width, f"V{width * values.itemsize}", values, 0, values.strides
    )
    return items[starts].view(values.dtype).reshape(-1, width)


def _padded(values: np.ndarray, capacity: int, dtype: np.dtype, spare: int) -> Any:
    padded = aligned_empty((capacity, *values.shape[1:]), dtype)
    padded[: len(values)], padded[len(values) :] = values, spare
    return padded


def _with_values(matrix: Any, values: np.ndarray) -> Any:
    return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)
