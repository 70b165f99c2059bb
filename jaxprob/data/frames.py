"""Data frames of any library, in and out. Only their users pay for this module's imports."""

import dataclasses
import itertools
import numbers
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from jaxprob.data.objects import Column, assemble, classify, reordered, unreadable
from jaxprob.data.table import Categories, Names, Table, positions_of


def read_frame(x: Any, names: Names | None) -> Table:
    """Read the columns with these `names`, in that order, or else all."""
    if hasattr(x, "to_struct_array") and not hasattr(x, "to_batches"):  # Arrow's RecordBatch
        x = nw.from_arrow(x, backend="pyarrow")
    frame = nw.from_native(x, eager_only=True)
    columns, library = frame.columns, frame.implementation.value
    if names is not None and list(names) != columns:
        frame = frame[:, positions_of(names, columns)]
    names = tuple(frame.columns)
    if not names:
        return Table(np.zeros((len(frame), 0)))
    dtype, *others = set(frame.schema.values())
    if not others and dtype.is_numeric() and (cells := frame.to_numpy()).dtype.kind in "iuf":
        return Table(cells, names, library=library)
    table = assemble([_read_column(series) for series in frame.iter_columns()], names)
    return dataclasses.replace(table, library=library)


def declared_order(y: Any) -> list[Any] | None:
    """Return the categories of an ordered categorical, lowest first."""
    if getattr(y, "ordered", False) is True:  # pandas' bare Categorical
        return list(y.categories)
    if getattr(getattr(y, "type", None), "ordered", False):  # Arrow's dictionary
        return (y.combine_chunks() if hasattr(y, "chunks") else y).dictionary.to_pylist()
    series = nw.from_native(y, series_only=True, pass_through=True)
    dtype = series.dtype if isinstance(series, nw.Series) else None
    return list(dtype.categories) if isinstance(dtype, nw.Enum) else None


def new_frame(columns: Mapping[Any, np.ndarray], library: Any) -> Any:
    lists = {name: own.tolist() if own.dtype == object else own for name, own in columns.items()}
    return nw.from_dict(lists, backend=library).to_native()


def filled_frame(x: Any, columns: Mapping[Any, tuple[np.ndarray, np.ndarray]]) -> Any:
    """Return a copy in which each named column has its `(gaps, values)` filled in."""
    frame = nw.from_native(x, eager_only=True)

    def fill(name: Any, gaps: np.ndarray, values: np.ndarray) -> nw.Series:
        old = frame.get_column(name)
        if values.dtype == object:  # a level that the model never saw stays as it is
            values[~gaps] = [_plain(cell) for cell in itertools.compress(old.to_list(), ~gaps)]
        elif old.dtype in (nw.Boolean, nw.Object) and _read_column(old).dtype == bool:  # pyright: ignore[reportAttributeAccessIssue]
            values = values > 0.5
        cells = values.tolist() if values.dtype == object else values
        new = nw.new_series(name, cells, backend=frame.implementation)
        if isinstance(old.dtype, nw.Enum) and set(cells) <= set(old.dtype.categories):
            return new.cast(old.dtype)
        categorical = old.dtype == nw.Categorical and not frame.implementation.is_pyarrow()
        return new.cast(nw.Categorical) if categorical else new

    changed = [fill(name, *parts) for name, parts in columns.items()]
    return (frame.with_columns(changed) if changed else frame.clone()).to_native()


def _read_column(series: nw.Series) -> Column:
    dtype, name = series.dtype, f"column {series.name!r}"
    if dtype.is_temporal() or dtype.is_nested():
        raise unreadable(name, f"{dtype} values")
    if dtype.is_numeric() or dtype in (nw.Boolean, nw.Unknown):
        if (values := series.to_numpy()).dtype.kind in "biuf":
            return values
        if values.dtype.kind == "c":
            raise unreadable(name, "complex values")
    try:
        codes, distinct = _factorise(series)
    except TypeError as error:
        raise unreadable(name, "lists or other containers") from error
    if dtype not in (nw.Categorical, nw.Enum) or not distinct:
        return classify(codes, distinct, name)
    return codes, Categories(tuple(map(_plain, distinct)), declared=True)


def _factorise(series: nw.Series) -> tuple[np.ndarray, list[Any]]:
    """Return positions among the distinct values, which follow any order that the dtype has."""
    if series.implementation.is_pandas_like():  # five times as fast as the general way
        native = series.to_native()
        codes, distinct = native.factorize(sort=native.dtype.name == "category")
        return codes, distinct.tolist()
    distinct = series.unique().drop_nulls().to_list()
    if not distinct:
        return np.full(len(series), -1), []
    places = range(len(distinct))
    codes = series.replace_strict(distinct, list(places), default=-1, return_dtype=nw.Int32)
    codes, dtype = codes.fill_null(-1).to_numpy(), series.dtype
    keys = list(map(dtype.categories.index, distinct)) if isinstance(dtype, nw.Enum) else distinct
    order = sorted(places, key=keys.__getitem__)
    return reordered(codes, order), [distinct[place] for place in order]


def _plain(level: Any) -> Any:
    """Other categories, such as intervals, are known by their text."""
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, str | numbers.Real) else str(level)
