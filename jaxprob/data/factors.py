"""Columns of text or categories, as the numbers that a model sees. Levels match by value."""

import dataclasses
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.data.table import Categories, Names, Table, name_column
from jaxprob.numerics.tracing import on_host

MAX_INDICATORS, MAX_INDICATED_CELLS = 2**14, 2**28
UNSEEN = -1
_NUMBER = re.compile(r"[\s$€£(+−-]*[.,]?\d[\d\s.,'’]*([eE][+-]?\d+)?[\s%$€£)-]*")
_WITH_UNIT = re.compile(rf"{_NUMBER.pattern}(?:[^\W\d]|[°/²³])+\.?\s*")
_DATE = re.compile(r"\s*\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}\b.*")
_FEW_CODES = 20


@dataclasses.dataclass(frozen=True, slots=True)
class Factor:
    """The column at this position in x, which holds one of these `levels`.

    A model sees each level's position; or, if `dropped` is given, an indicator for each level
    after the first so many.
    """

    column: int
    levels: tuple[Any, ...]
    dropped: int | None = None

    @property
    def width(self) -> int:
        return 1 if self.dropped is None else len(self.levels) - self.dropped

    def names(self, name: Any) -> list[Any]:
        if self.dropped is None:
            return [name]
        return [f"{name}={level}" for level in self.levels[self.dropped :]]

    def positions(self, table: Table, name: str) -> Any:
        """Return the position of each row's level: NaN if it is missing, or else `UNSEEN`."""
        cells, own = table.cells[:, self.column], Categories(self.levels)
        if table.coded and not own.numeric:
            return cells
        found = table.categories.get(self.column)
        if found is None and not isinstance(cells, np.ndarray):
            matches = cells[:, None] == jnp.array(self.levels)
            return jnp.where(matches.any(1), matches.argmax(1), UNSEEN + 0 * cells)
        if found is None:
            values, codes = np.unique(cells, return_inverse=True)
            found = Categories(tuple(values[values == values].tolist()))
            cells = np.where(cells == cells, codes, np.nan)
        if found.values == self.levels:
            return cells
        if found.values and found.numeric != own.numeric:
            raise TypeError(
                f"x holds {found.values[0]!r} in {name}, where the model was fitted on levels "
                f"such as {self.levels[0]!r}. Give the levels themselves, not codes."
            )
        places = {level: place for place, level in enumerate(self.levels)}
        return looked_up([*(places.get(value, UNSEEN) for value in found.values), np.nan], cells)

    def refuse_unseen(self, table: Table, positions: np.ndarray, weights: Any, name: str) -> None:
        unseen = (positions == UNSEEN) & (True if weights is None else weights > 0)
        if unseen.any():
            row, found = unseen.argmax(), table.categories.get(self.column)
            cell = table.cells[row, self.column].item()
            raise ValueError(
                f"x holds {found.values[int(cell)] if found else cell!r} at row {row}, {name}, "
                f"which is not one of the model's {len(self.levels)} levels there. Drop the row, "
                "or fit to rows that show that level."
            )

    def encoded(self, positions: Any) -> Any:
        """Return the columns that the model sees. Indicators are NaN where there is no level."""
        if self.dropped is None:
            return positions[None]
        xp = np if isinstance(positions, np.ndarray) else jnp
        known = (positions >= 0) & (positions < len(self.levels)) & (positions % 1 == 0)
        marks = positions == np.arange(self.dropped, len(self.levels))[:, None]
        return marks if xp is np and known.all() else xp.where(known, marks, np.float32("nan"))


def looked_up(values: Any, positions: Any) -> Any:
    """Return the value at each position, and the last for NaN."""
    if isinstance(positions, np.ndarray):
        return np.array(values, float)[np.nan_to_num(positions, nan=-1).astype(int)]
    places = jnp.nan_to_num(positions, nan=-1).astype(int)
    sharding = jax.typeof(places).sharding
    return (
        jnp.array(values, float)
        .at[places]
        .get(out_sharding=sharding if sharding.mesh.explicit_axes else None)
    )


def seen_levels(table: Table, column: int, weights: np.ndarray | None) -> tuple[Any, ...]:
    """Return the categories of the rows that have weight."""
    values, cells = table.categories[column].values, table.cells[:, column]
    if weights is None or table.all_levels:
        return values
    seen = np.bincount(cells[(weights > 0) & (cells == cells)].astype(int)).nonzero()[0]
    return tuple(values[code] for code in seen) or values


def as_plain_numbers(table: Table, column: int) -> np.ndarray:
    """Return a column of categories for a model that takes numbers there."""
    found, cells = table.categories[column], table.cells[:, column]
    if not found.numeric:
        code = int(np.argmax([not _NUMBER.fullmatch(str(value)) for value in found.values]))
        raise TypeError(
            f"x holds the text {found.values[code]!r} at row {np.argmax(on_host(cells) == code)}, "
            f"{name_column(column, table.names)}, where this model takes numbers. Convert that "
            "column, or fit a model that takes categories, such as naive_bayes() or logistic()."
        )
    return looked_up([*found.values, np.nan], cells)


def refuse_measurements(levels: tuple[Any, ...], name: str) -> None:
    """Raise an error for numbers or dates that were read as text, and would pass for levels."""
    sample = levels[:: len(levels) // 1000 + 1]
    alike = [text for text in sample if _NUMBER.fullmatch(text) or _DATE.fullmatch(text)]
    measured = [text for text in sample if _WITH_UNIT.fullmatch(text)]
    alike += measured if len(measured) > _FEW_CODES else []  # a few, such as "1st", are levels
    codes = len(alike) <= _FEW_CODES and all(text.lstrip("-").isdigit() for text in alike)
    if 2 * len(alike) > len(sample) and not codes:
        odd = next((f", beside {text!r}" for text in sample if text not in alike), "")
        raise TypeError(
            f"In x, {name} holds numbers or dates as text, such as {alike[0]!r}{odd}. Convert it "
            "to numbers (see read_csv's na_values, decimal and thousands), or to a categorical."
        )


def refuse_many_indicators(factors: tuple[Factor, ...], rows: int, names: Names | None) -> None:
    width = sum(factor.width for factor in factors if factor.dropped is not None)
    if width > MAX_INDICATORS or rows * width > MAX_INDICATED_CELLS:
        widest = max(factors, key=lambda factor: factor.width)
        raise ValueError(
            f"In x, {name_column(widest.column, names)} has {len(widest.levels):,} levels, and "
            f"indicators are limited to {MAX_INDICATORS:,} columns and {MAX_INDICATED_CELLS:,} "
            "cells. Drop that column, merge rare levels, or give a sparse one-hot matrix."
        )
