"""`x` as it was read, before it is matched to any model."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

Names = tuple[Any, ...]


class Categories(NamedTuple):
    """A column's distinct values, in order. They are `declared` if its dtype calls them such."""

    values: tuple[Any, ...]
    declared: bool = False

    @property
    def numeric(self) -> bool:
        return all(isinstance(value, numbers.Real) for value in self.values)


@dataclasses.dataclass(frozen=True, slots=True)
class Table:
    """A matrix of numbers. A column in `categories` holds positions among those, or NaN.

    `library` is that of a data frame. If `all_levels`, rows of zero weight add levels too.
    A JAX array cannot hold text, so it is `coded`: it holds the positions of a model's levels.
    """

    cells: Any
    names: Names | None = None
    categories: Mapping[int, Categories] = dataclasses.field(default_factory=dict)
    booleans: frozenset[int] = frozenset()
    library: str | None = None
    all_levels: bool = False
    coded: bool = False


def name_column(column: Any, names: Names | None) -> str:
    return f"column {column}" if names is None else f"column {names[column]!r}"


def positions_of(names: Names, among: Any) -> list[int]:
    position = {name: index for index, name in enumerate(among)}
    if absent := [name for name in names if name not in position]:
        raise ValueError(f"x lacks the columns {absent}, which the model was fitted on.")
    return [position[name] for name in names]
