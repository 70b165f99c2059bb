"""Data that lie in pieces, of which a census has been taken."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxprob.data.boundary import Data, read, read_labels, read_weights
from jaxprob.data.census import Census
from jaxprob.data.columns import Declaration
from jaxprob.data.compressed import Compressed
from jaxprob.data.labels import REAL
from jaxprob.data.matrix import declared_order, read_table
from jaxprob.data.schema import Schema
from jaxprob.data.table import Names, Table


class Piece(NamedTuple):
    """A batch or a shard, as it was read. `order` is that of an ordered categorical y."""

    table: Table
    y: Any
    weights: Any
    order: list[Any] | None
    number: int

    def census(self, columns: Declaration | None, real: bool, gaps: bool = True) -> Census:
        found = Census.of(self.table, self.y, self.weights, columns, real, gaps)
        return dataclasses.replace(found, order=self.order)


def read_piece(
    x: Any, y: Any, weights: Any, names: Names | None, real: bool, number: int
) -> Piece | None:
    """Return None for a piece with no weight."""
    if 0 in getattr(x, "shape", ())[:1] or (isinstance(x, list) and not x):
        return None
    table = read_table(x, names)
    rows = len(table.cells)
    own, weights = read_labels(y, rows, REAL if real else None), read_weights(weights, rows)
    has_weight = rows and (weights is None or weights.any())
    return Piece(table, own, weights, declared_order(y), number) if has_weight else None


def total_census(censuses: Iterable[Census | None]) -> Census:
    found = (each for each in censuses if each is not None)
    if (first := next(found, None)) is None:
        raise ValueError("The data have no rows with weight. A fit needs some of each class.")
    return functools.reduce(Census.merge, found, first)


def sample_of(census: Census, schema: Schema, sparse: bool) -> tuple[Any, Any]:
    """Return the census's rows, as the model sees them before its units."""
    tables, labels = zip(*census.samples, strict=True)
    y = np.concatenate(labels) if census.labelled else None
    if sparse and all(isinstance(table.cells, Compressed) for table in tables):
        from scipy.sparse import vstack  # a user of sparse matrices has imported it already

        matrix = vstack([table.cells.matrix for table in tables], format="csr")
        return Compressed(matrix).prepared(None, True), y
    return np.concatenate([read(table, None, None, schema).x for table in tables]), y


@dataclasses.dataclass(slots=True, kw_only=True)
class Surveyed(Data):
    """Here x and y are only a sample, from which to choose units. The census tells the rest."""

    census: Census

    @property
    def count(self) -> int:
        return self.census.rows

    @property
    def is_small(self) -> bool:
        return True

    def check_values(self) -> None:
        """The rows are gone, or a subclass's to check."""

    def total_weight(self) -> float:
        return self.census.weight

    def blank_columns(self) -> np.ndarray:
        return self.census.blank

    def most_missing(self) -> int | None:
        return self.census.most_missing

    def lacks_labels(self) -> bool | None:
        return not self.labelled or None in self.census.labels

    def label_counts(self) -> np.ndarray:
        return np.array([self.census.labels[label] for label in (*self.schema.labels.values, None)])
