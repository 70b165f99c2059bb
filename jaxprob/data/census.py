"""What must be known of all the rows before a model has its shape. Censuses of parts merge."""

import collections
import dataclasses
from typing import Any

import numpy as np

from jaxprob.data import checks, factors
from jaxprob.data.columns import PATTERN, Declaration, distinct_codes
from jaxprob.data.compressed import Compressed
from jaxprob.data.labels import MISSING, Labels, sorted_labels
from jaxprob.data.table import Categories, Table, name_column
from jaxprob.data.units import sample_rows

_MOST_SAMPLES = 64


@dataclasses.dataclass(frozen=True)
class Census:
    """Of the rows with weight: their labels, their levels, and `samples` as pairs of x and y.

    `blank` marks the columns with no value yet. `order` is that of an ordered categorical y.
    """

    rows: int
    weight: float
    labelled: bool
    labels: collections.Counter
    dtype: np.dtype
    order: list[Any] | None
    categories: dict[int, Categories]
    booleans: frozenset[int]
    codes: dict[int, frozenset[int]]
    blank: np.ndarray
    most_missing: int
    samples: tuple[tuple[Table, Any], ...]

    @classmethod
    def of(
        cls,
        table: Table,
        y: np.ndarray | None,
        weights: np.ndarray | None,
        columns: Declaration | None,
        real: bool,
        gaps: bool = True,
    ) -> "Census":
        """Survey a part that has some weight; with `gaps`, count its rows' missing cells too."""
        cells, on_host = table.cells, isinstance(table.cells, np.ndarray)
        kept = slice(None) if weights is None else weights > 0
        chosen = sample_rows(len(cells), weights)
        sample = (
            Compressed(cells.matrix[chosen])
            if isinstance(cells, Compressed)
            else np.asarray(cells[chosen])
        )
        kinds = {} if columns is None or columns.levels is not None else columns.kinds_of(table)
        coded = [
            j
            for j, kind in kinds.items()
            if kind in ("categorical", PATTERN) and j not in table.categories
        ]
        whole: Any = cells.dense() if coded and isinstance(cells, Compressed) else cells
        return cls(
            len(cells) if weights is None else int(np.count_nonzero(weights)),
            len(cells) if weights is None else weights.sum(dtype=float),
            y is not None,
            collections.Counter() if y is None or real else _count_labels(y[kept]),
            np.dtype(int) if y is None else y.dtype,
            None,
            {
                j: own._replace(values=factors.seen_levels(table, j, weights))
                for j, own in table.categories.items()
            },
            table.booleans,
            {j: frozenset(distinct_codes(np.asarray(whole[:, j])[kept]).tolist()) for j in coded},
            checks.blank_columns(table.cells, weights)
            if on_host
            else np.zeros(cells.shape[1], bool),
            checks.most_missing(table.cells, weights) if gaps and on_host else 0,
            ((dataclasses.replace(table, cells=sample), None if y is None else y[chosen]),),
        )

    @property
    def first(self) -> Table:
        return self.samples[0][0]

    def merge(self, other: "Census") -> "Census":
        if (self.labelled, len(self.blank)) != (other.labelled, len(other.blank)):
            raise ValueError(
                "The parts of the data must all have the same columns, and all have a y or none. "
                f"One has {len(self.blank)} columns, and another {len(other.blank)}."
            )
        samples = self.samples + other.samples
        columns = sorted({*self.categories, *other.categories})
        kinds = {self.dtype.kind, other.dtype.kind}
        alike = len(kinds) == 1 or kinds <= set("iuf")
        return Census(
            self.rows + other.rows,
            self.weight + other.weight,
            self.labelled,
            self.labels + other.labels,
            np.result_type(self.dtype, other.dtype) if alike else np.dtype(object),
            self.order or other.order,
            {column: self._merged_categories(other, column) for column in columns},
            self.booleans | other.booleans,
            {
                j: self.codes.get(j, frozenset()) | other.codes.get(j, frozenset())
                for j in {*self.codes, *other.codes}
            },
            self.blank & other.blank,
            max(self.most_missing, other.most_missing),
            samples if len(samples) <= _MOST_SAMPLES else samples[::2],
        )

    @property
    def variety(self) -> tuple[int, ...]:
        """This changes whenever a merge brings a new level."""
        levels = [own.values for own in self.categories.values()] + list(self.codes.values())
        return len(self.booleans), *map(len, levels)

    def stand_in(self) -> tuple[Table, np.ndarray | None]:
        """Return a small x and y that show every level and label, and so give the same schema."""
        labels = sorted_labels(label for label in self.labels if label is not None) or [np.nan]
        levels = {j: sorted(own) or [0] for j, own in self.codes.items()}
        levels |= {j: range(len(own.values)) for j, own in self.categories.items()}
        count, cells = max(len(labels), *map(len, levels.values()), 1), self.first.cells
        if isinstance(cells, Compressed) and not levels:
            cells = Compressed(cells.matrix[np.zeros(count, int)])
        else:
            cells = np.zeros((count, len(self.blank)), np.int64)
            for column, own in levels.items():
                cells[:, column] = np.resize(own, count)
        table = dataclasses.replace(
            self.first, cells=cells, categories=self.categories, booleans=self.booleans
        )
        y = np.array(labels, self.dtype if self.labels.keys() - {None} else float)
        return table, np.resize(y, count) if self.labelled else None

    def _merged_categories(self, other: "Census", column: int) -> Categories:
        found = [own.categories[column] for own in (self, other) if column in own.categories]
        plain = any(column not in own.categories and not own.blank[column] for own in (self, other))
        if plain or len({each.numeric for each in found}) > 1:
            raise TypeError(
                f"In x, {name_column(column, self.first.names)} holds text or categories in one "
                "part of the data, and numbers in another. Give it one dtype throughout."
            )
        values = {value for each in found for value in each.values}
        if len(values) == len(found[0].values):
            return found[0]
        return found[0]._replace(values=tuple(sorted_labels(values)))


def _count_labels(y: np.ndarray) -> collections.Counter:
    """A missing label counts as None."""
    if y.dtype.kind in "iu" and y.min() >= 0 and y.max() < 2**16:
        counts = np.bincount(y.astype(int, copy=False))
        return collections.Counter({int(label): counts[label] for label in counts.nonzero()[0]})
    labels = Labels.find(y, None)
    codes = labels.encode(y).astype(int) if len(labels) else np.full(len(y), MISSING)
    counts = np.bincount(np.where(codes < 0, len(labels), codes), minlength=len(labels) + 1)
    return +collections.Counter(dict(zip((*labels.values, None), counts, strict=True)))
