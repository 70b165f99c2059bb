"""What kind of value each column holds, and the levels of the categorical ones."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxprob.data.compressed import Compressed
from jaxprob.data.labels import search
from jaxprob.data.table import Names, Table
from jaxprob.numerics.tracing import is_traced

KINDS = ("gaussian", "kde", "bernoulli", "categorical", "multinomial", "poisson")
# Gaussian columns with one variance, and columns under one kernel estimate of their joint density.
SPHERICAL, JOINT_KDE = "spherical", "joint kde"
CONTINUOUS = ("gaussian", "kde", SPHERICAL, JOINT_KDE)
# The kind of all the columns of a table, which are categorical and never missing.
PATTERN = "pattern"
# The kind of the columns of a user's own components.
CUSTOM = "custom"
MAX_LEVELS = 2**24
_SHORT_RANGE = 32
_SCAN_CELLS = 2**18

# Sorted whole numbers. Compiled code reads a range directly; other levels are recoded for it.
Levels = range | tuple[int, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Group:
    """Columns of one kind. Unless `declared`, their levels may include some that never occur."""

    kind: str
    columns: range | tuple[int, ...]
    levels: tuple[Levels, ...] = ()
    declared: bool = False

    def take(self, values: Any) -> Any:
        """Keep these columns, on the last axis."""
        columns = self.columns
        if isinstance(columns, range):
            return values[..., columns.start : columns.stop]
        return values[..., np.array(columns)]

    def restricted(self, kept: Sequence[int]) -> "tuple[np.ndarray, Group | None]":
        """Return which of these columns are among `kept`, and their group in a table of those."""
        places = {column: place for place, column in enumerate(kept)}
        own = [index for index, column in enumerate(self.columns) if column in places]
        own.sort(key=lambda index: places[self.columns[index]])
        if not own:
            return np.zeros(0, int), None
        columns = _compact(np.array([places[self.columns[index]] for index in own]))
        levels = tuple(self.levels[index] for index in own if self.levels)
        return np.array(own), Group(self.kind, columns, levels, self.declared)

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(levels) for levels in self.levels])

    @property
    def offsets(self) -> np.ndarray:
        """Where each column's levels begin, when all columns' lie end to end."""
        sizes = self.sizes
        return np.cumsum(sizes) - sizes

    @property
    def starts(self) -> np.ndarray:
        """The value of each column's first level, after any recoding."""
        return np.array([each.start if isinstance(each, range) else 0 for each in self.levels])


@dataclasses.dataclass(frozen=True, slots=True)
class Declaration:
    """A recipe's `columns=`, `levels=` and `capacity=`, with mappings as tuples of pairs.

    A column that `kinds` does not name goes by its dtype. `words` are the levels that are text.
    """

    kinds: str | tuple[tuple[Any, str], ...]
    levels: tuple[tuple[Any, Levels], ...] | tuple[Levels, ...] | range | None = None
    named_levels: bool = False
    capacity: int | None = None
    words: tuple[tuple[Any, tuple[str, ...]], ...] = ()

    @classmethod
    def read(cls, columns: Any, levels: Any, capacity: Any = None) -> "Declaration":
        kinds = tuple(columns.items()) if isinstance(columns, Mapping) else columns
        if capacity is not None and not (isinstance(capacity, int | np.integer) and capacity > 0):
            raise ValueError(f"capacity must be a positive whole number, not {capacity!r}.")
        capacity = capacity and int(capacity)
        if isinstance(levels, Mapping):
            words = {column: tuple(each) for column, each in levels.items() if _are_words(each)}
            levels = dict(levels) | {column: len(each) for column, each in words.items()}
            named = tuple((column, _read_levels(each)) for column, each in levels.items())
            return cls(kinds, named, True, capacity, tuple(words.items()))
        if isinstance(levels, Iterable) and not isinstance(levels, range):
            levels = tuple(map(_read_levels, levels))
        elif levels is not None:
            levels = _read_levels(levels)
        return cls(kinds, levels, False, capacity)

    @property
    def kind_names(self) -> set[str]:
        return {self.kinds} if isinstance(self.kinds, str) else {kind for _, kind in self.kinds}

    def allows(self, kinds: set[str]) -> bool:
        """Tell whether some table's columns could get these kinds."""
        return kinds == {self.kinds} if isinstance(self.kinds, str) else self.kind_names <= kinds

    def kinds_of(self, table: Table) -> dict[int, str]:
        """Return the kind of each column that is not plainly Gaussian."""
        count = table.cells.shape[1]
        if isinstance(self.kinds, str):
            return dict.fromkeys(range(count), self.kinds)
        listed = {position(column, table.names, count): kind for column, kind in self.kinds}
        by_dtype = dict.fromkeys(table.booleans, "bernoulli")
        return by_dtype | dict.fromkeys(table.categories, "categorical") | listed

    def names_kind(self, column: int, table: Table) -> bool:
        """Tell whether the user, and not a dtype, set a column's kind."""
        if isinstance(self.kinds, str):
            return True
        return any(position(j, table.names, table.cells.shape[1]) == column for j, _ in self.kinds)

    def words_of(self, column: int, table: Table) -> tuple[str, ...] | None:
        count = table.cells.shape[1]
        return {position(j, table.names, count): each for j, each in self.words}.get(column)

    def for_table(self, table: Table) -> "Declaration":
        sparse = isinstance(table.cells, Compressed) and self.kinds == ()
        return dataclasses.replace(self, kinds="multinomial") if sparse else self

    def layout(self, table: Table) -> tuple[Group, ...]:
        """Sort the columns by kind."""
        count = table.cells.shape[1]
        if isinstance(self.kinds, str) or not (listed := self.kinds_of(table)):
            return (Group(self.kinds or "gaussian", range(count)),)  # pyright: ignore[reportArgumentType]
        kinds = np.array([listed.get(column, "gaussian") for column in range(count)])
        present = [kind for kind in KINDS if kind in kinds]
        return tuple(Group(kind, _compact(np.flatnonzero(kinds == kind))) for kind in present)

    def with_levels(
        self, groups: tuple[Group, ...], x: Any, weights: Any, names: Names | None
    ) -> tuple[Group, ...]:
        """Give the groups their levels, and find any that were not declared."""
        if self.levels is not None and not any(map(_has_levels, groups)):
            raise ValueError("levels is given, but no column is categorical. Set columns= too.")
        return tuple(
            self._with_levels(group, x, weights, names) if _has_levels(group) else group
            for group in groups
        )

    def _with_levels(self, group: Group, x: Any, weights: Any, names: Names | None) -> Group:
        levels: Any = self.levels
        if levels is None:
            levels = _find_levels(group, x, None if is_traced(weights) else weights)
        elif isinstance(levels, range):
            levels = (levels,) * len(group.columns)
        elif self.named_levels:
            named = {position(column, names, x.shape[1]): each for column, each in levels}
            matches = set(named) == set(group.columns)
            levels = tuple(named[column] for column in group.columns) if matches else ()
        if len(levels) != len(group.columns):
            raise ValueError(
                f"levels must have an entry for each of the {len(group.columns)} categorical "
                "columns and no other, or be one count for them all."
            )
        if sum(map(len, levels)) > MAX_LEVELS:
            raise ValueError(f"The columns have over {MAX_LEVELS:,} levels. Merge rare ones.")
        return Group(group.kind, group.columns, levels, self.levels is not None)


def recode(xp: Any, column: Any, levels: tuple[int, ...]) -> Any:
    """Return each value's position, or -1. Values that are not whole numbers stay so."""
    found = search(xp, xp.asarray(levels), column)
    if column.dtype.kind in "biu":
        return found
    return xp.where(xp.isfinite(column), found + (column - xp.floor(column) > 0) / 2, column)


def _has_levels(group: Group) -> bool:
    return group.kind in ("categorical", PATTERN)


def _find_levels(group: Group, x: Any, weights: np.ndarray | None) -> tuple[Levels, ...]:
    if is_traced(x):
        raise ValueError(
            "The levels cannot be read from a traced x. Declare them in the recipe, as one count "
            "or as one for each column: for example, levels=2."
        )
    low, high, step = np.inf, -np.inf, max(_SCAN_CELLS // x.shape[1], 1)
    x, kept = np.asarray(x), None if weights is None else weights > 0
    for start in range(0, len(x), step):
        part = group.take(x[start : start + step])
        part = part if kept is None else part[kept[start : start + step]]
        if part.size:
            low = np.fmin(low, np.fmin.reduce(part, None))
            high = np.fmax(high, np.fmax.reduce(part, None))
    # Sharing one short range spares a search of each column. A table must count its cells exactly.
    if group.kind == PATTERN and low >= 0 and high <= 1:
        return (range(2),) * len(group.columns)
    if group.kind != PATTERN and -MAX_LEVELS < low <= high < min(low + _SHORT_RANGE, MAX_LEVELS):
        return (range(int(low), int(high) + 1),) * len(group.columns)
    found = (_distinct(x[:, j] if kept is None else x[kept, j]) for j in group.columns)
    return tuple(
        range(2) if group.kind == PATTERN and set(each) <= {0, 1} else each for each in found
    )


def distinct_codes(column: np.ndarray) -> np.ndarray:
    values = np.unique(column)
    return np.unique(values[np.abs(values.astype(float)) < 2**63].astype(np.int64))


def _distinct(column: np.ndarray) -> Levels:
    return _compact(values) if len(values := distinct_codes(column)) else range(1)


def _compact(values: np.ndarray) -> Any:
    low, high = int(values[0]), int(values[-1])
    if high - low + 1 == len(values) and low > -MAX_LEVELS and high < MAX_LEVELS:
        return range(low, high + 1)
    return tuple(values.tolist())


def _are_words(levels: Any) -> bool:
    listed = list(levels) if isinstance(levels, Iterable) and not isinstance(levels, range) else []
    return bool(listed) and all(isinstance(level, str) for level in listed)


def _read_levels(levels: Any) -> Levels:
    if isinstance(levels, numbers.Integral) and int(levels) > 0:
        return range(int(levels))
    values = np.asarray(levels)
    if values.ndim != 1 or values.dtype.kind not in "iu" or len(values) == 0:
        raise ValueError(
            f"A column's levels are a count, or a list of whole numbers; got {levels!r}."
        )
    if (values[1:] <= values[:-1]).any():
        raise ValueError(f"A column's levels must be listed in increasing order; got {levels!r}.")
    return _compact(values)


def position(column: Any, names: Names | None, count: int) -> int:
    if names is not None and column in names:
        return names.index(column)
    if isinstance(column, numbers.Integral) and -count <= int(column) < count:
        return int(column) % count
    raise ValueError(
        f"x has no column {column!r}. Give a position below {count}, or a frame's name."
    )
