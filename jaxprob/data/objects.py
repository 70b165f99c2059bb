"""Columns of Python objects, which may turn out to be numbers, booleans or text."""

import contextlib
import decimal
import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxprob.data.labels import is_missing
from jaxprob.data.table import Categories, Names, Table, name_column
from jaxprob.data.units import refuse_lost_digits

# Numbers or booleans; or positions, with -1 for a null, among some categories.
Column = np.ndarray | tuple[np.ndarray, Categories]
_NUMBER = numbers.Real | decimal.Decimal | np.bool_


def read_objects(values: np.ndarray) -> Table:
    """Read an array of objects or strings. A column that spells only numbers holds numbers."""
    with contextlib.suppress(TypeError, ValueError):
        return Table(values.astype(float))

    def read(index: int) -> Column:
        with contextlib.suppress(TypeError, ValueError):
            return values[:, index].astype(float)
        positions: dict[Any, int] = {}
        cells, name = values[:, index].tolist(), name_column(index, None)
        if any(not isinstance(cell, Hashable) for cell in cells):
            raise unreadable(name, "lists or other containers")
        codes = [
            -1 if is_missing(cell) else positions.setdefault(cell, len(positions)) for cell in cells
        ]
        return classify(np.array(codes), list(positions), name)

    return assemble([read(index) for index in range(values.shape[1])], None)


def classify(codes: np.ndarray, distinct: list[Any], name: str) -> Column:
    """Tell what a column holds from its distinct values, and put any text in order."""
    is_text = np.array([isinstance(value, str) for value in distinct], bool)
    for value in distinct:
        if not isinstance(value, str | _NUMBER):
            raise unreadable(name, f"{type(value).__name__} objects")
    if not is_text.any():
        if distinct and all(isinstance(value, bool | np.bool_) for value in distinct):
            return np.ma.masked_array(np.array(distinct)[codes], codes < 0)
        return np.array([*distinct, np.nan], float)[codes]
    if not is_text.all():
        row = (codes == is_text.argmax()).argmax()
        raise TypeError(
            f"Found {distinct[is_text.argmax()]!r} at row {row}, {name} of x, among numbers. "
            "Make that column all numbers or all text, with NaN or None where a cell is missing."
        )
    order = sorted(range(len(distinct)), key=distinct.__getitem__)
    return reordered(codes, order), Categories(tuple(distinct[index] for index in order))


def reordered(codes: np.ndarray, order: Any) -> np.ndarray:
    return np.append(np.argsort(order), -1)[codes]


def unreadable(name: str, contents: Any) -> TypeError:
    return TypeError(
        f"In x, {name} holds {contents}, but a cell of that argument must be a string or a number. "
        "Drop the column or convert it: a date, for example, to the days since some start."
    )


def assemble(columns: list[Column], names: Names | None) -> Table:
    """Put columns side by side, in the narrowest floats that hold them all."""
    plain = {j: column for j, column in enumerate(columns) if isinstance(column, np.ndarray)}
    dtype = np.result_type(np.float32, *{column.dtype for column in plain.values()})
    first = columns[0] if 0 in plain else columns[0][0]
    cells, categories = np.empty((len(columns), len(first)), dtype), {}
    for index, column in enumerate(columns):
        if isinstance(column, tuple):
            codes, categories[index] = column
            cells[index] = np.append(np.arange(len(column[1].values)), np.nan).astype(dtype)[codes]
        else:
            refuse_lost_digits(column, name_column(index, names), bits=53)
            cells[index] = column
            if np.ma.is_masked(column):
                cells[index, np.ma.getmask(column)] = np.nan
    booleans = frozenset(j for j, column in plain.items() if column.dtype == bool)
    return Table(cells.T, names, categories, booleans)
