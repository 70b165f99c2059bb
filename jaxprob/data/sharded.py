"""The boundary for rows that are split over devices, and perhaps over processes."""

import dataclasses
import pickle
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxprob.data.boundary import Data, one_per_row, read, read_labels, read_weights
from jaxprob.data.census import Census
from jaxprob.data.columns import Declaration
from jaxprob.data.factors import looked_up
from jaxprob.data.labels import MISSING, CodedLabels, Labels
from jaxprob.data.matching import match
from jaxprob.data.matrix import declared_order
from jaxprob.data.rows import Rows
from jaxprob.data.schema import Schema
from jaxprob.data.sharded_rows import Layout, ShardedRows, sample_and_gaps
from jaxprob.data.surveyed import Piece, read_piece, total_census
from jaxprob.data.table import Table
from jaxprob.data.units import Units
from jaxprob.numerics.tracing import is_traced, own_shards, under_transformation


def from_each_process(value: Any) -> list[Any]:
    """Exchange a small value among the processes of this job, which must all call this."""
    from jax.experimental.multihost_utils import process_allgather

    own = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = process_allgather(np.int32(len(own)))
    rows = process_allgather(np.pad(own, (0, 2 ** int(sizes.max()).bit_length() - len(own))))
    return [pickle.loads(row.tobytes()) for row in rows]


@dataclasses.dataclass(frozen=True)
class Shards:
    """A table whose cells are split by row, with its y and weights as they were given."""

    table: Table
    y: Any
    weights: Any
    layout: Layout

    @classmethod
    def of(cls, table: Table, y: Any, weights: Any, layout: Layout) -> "Shards":
        rows = len(table.cells)
        if not isinstance(y, jax.Array | CodedLabels | None):
            own, order = read_labels(y, rows, None), declared_order(y)
            y = own if order is None else coded(own, Labels.find(own, None), order)
        elif y is not None:
            one_per_row(getattr(y, "codes", y), rows, "y")
        on_device = isinstance(weights, jax.Array)
        weights = (
            one_per_row(weights, rows, "weights") if on_device else read_weights(weights, rows)
        )
        return cls(table, y, weights, layout)

    @property
    def traced(self) -> bool:
        return any(
            map(is_traced, (self.table.cells, getattr(self.y, "codes", self.y), self.weights))
        )

    def pieces(self, real: bool) -> Iterator[Piece]:
        """Read this process's shards, each of which stays on its device."""
        for start, cells in own_shards(self.table.cells).items():
            if cells.shape[1] != self.table.cells.shape[1]:
                raise ValueError(
                    "x is split by column too. Split its rows alone, as jp.shard does."
                )
            rows, y = slice(start, start + len(cells)), self.y
            own = _own_rows(getattr(y, "codes", y), rows)
            own = (
                np.asarray(dataclasses.replace(y, codes=own)) if isinstance(y, CodedLabels) else own
            )
            cells = (
                np.asarray(cells)
                if jax.default_backend() == "cpu" or self.table.categories
                else cells
            )
            table = dataclasses.replace(self.table, cells=cells)
            if piece := read_piece(table, own, _own_rows(self.weights, rows), None, real, start):
                yield piece._replace(order=getattr(y, "order", None))

    def census(self, columns: Declaration | None, real: bool) -> Census:
        own = [piece.census(columns, real, gaps=False) for piece in self.pieces(real)]
        return total_census(each for found in self.pooled(own) for each in found)

    def pooled(self, value: Any) -> list[Any]:
        alone = self.traced or self.table.cells.is_fully_addressable
        return [value] if alone else from_each_process(value)


@dataclasses.dataclass(slots=True, kw_only=True)
class Sharded(Data):
    """y holds numbers, which are the positions of the labels if those are `coded`."""

    shards: Shards
    coded: bool
    census: Census | None = None

    @classmethod
    def of(cls, shards: Shards, schema: Schema, fitting: bool, census: Census | None) -> "Sharded":
        y, labels = shards.y, schema.labels
        if isinstance(y, np.ndarray) and not labels.real:
            y = coded(y, labels, None)
        elif isinstance(y, CodedLabels) and y.labels.values != labels.values:
            places = np.append(labels.encode(y.labels.decode(np.arange(len(y.labels)))), np.nan)
            y = dataclasses.replace(y, codes=looked_up(places, y.codes))
        x = match(shards.table, schema, None, False)
        own = {"shards": shards, "coded": isinstance(y, CodedLabels), "census": census}
        return cls(x, getattr(y, "codes", y), shards.weights, schema, fitting, **own)

    @property
    def known_weights(self) -> None:
        return None

    @property
    def knows_labels(self) -> bool:
        return not self.shards.traced

    @property
    def is_small(self) -> bool:
        return False

    def weighted_count(self) -> int:
        return self.count if self.census is None else self.census.rows

    def blank_columns(self) -> np.ndarray:
        return np.zeros(self.schema.columns, bool) if self.census is None else self.census.blank

    def most_missing(self) -> int | None:
        most = self._sample()[-1]
        return None if is_traced(most) else int(most)

    def lacks_labels(self) -> bool | None:
        if self.y is None or self.y.dtype.kind != "f":
            return self.y is None
        return None if self.shards.traced else bool(self.label_counts()[-1])

    def label_counts(self) -> np.ndarray:
        counts = (self.census or self.shards.census(None, False)).labels
        return np.array([counts[label] for label in (*self.schema.labels.values, None)])

    def choose_units(self) -> Units:
        x, y, weights, _ = self._sample()
        if not is_traced(x):
            x, y, weights = jax.tree.map(np.asarray, (x, y, weights))
        return Data(x, y, weights, self.schema).choose_units()

    def rows(self, units: Units) -> Rows:
        labels = Labels.positions(len(self.schema.labels)) if self.coded else self.schema.labels
        schema, y = dataclasses.replace(self.schema, labels=labels), self.y
        if isinstance(y, np.ndarray) and units.target is not None:  # before it is narrowed
            y, units = units.target.standardise(y), units.replace(target=Units.plain(1))
        return ShardedRows((self.x, y, self.weights), units, schema, self.shards.layout)

    def parts(self) -> Iterator[Data]:
        if self.shards.traced or under_transformation():
            raise TypeError("A table cannot be fitted to sharded rows under a transformation.")
        for piece in self.shards.pieces(self.schema.labels.real):
            part = read(piece.table, piece.y, piece.weights, self.schema, False, self.fitting)
            part.allows_gaps, part.allows_hidden = self.allows_gaps, self.allows_hidden
            yield part

    def pooled(self, value: Any) -> list[Any]:
        return self.shards.pooled(value)

    def check_values(self) -> None:
        if self.shards.traced or under_transformation():
            return
        own = None
        try:
            for part in self.parts():
                part.check_values()
        except ValueError as error:
            own = f"In one device's rows: {error}"
        if found := next(filter(None, self.pooled(own)), None):
            raise ValueError(found)

    def blame(self) -> ValueError:
        self.check_values()
        return Data(np.asarray(self._sample()[0]), None, None, self.schema).blame()

    def _sample(self) -> tuple[Any, ...]:
        return sample_and_gaps(self.shards.layout, self.x, self.y, self.weights)


def coded(y: np.ndarray, labels: Labels, order: list[Any] | None) -> CodedLabels:
    codes: Any = labels.encode(y)
    return CodedLabels(np.where(codes == MISSING, np.nan, codes).astype(np.float32), labels, order)  # pyright: ignore[reportArgumentType]


def _own_rows(values: Any, rows: slice) -> np.ndarray | None:
    if not isinstance(values, jax.Array) or values.is_fully_addressable:
        return None if values is None else np.asarray(values)[rows]
    return np.asarray(own_shards(values)[rows.start])
