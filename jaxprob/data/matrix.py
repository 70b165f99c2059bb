"""Reading `x` in any form, and giving it back in that form."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.data.batches import Batches
from jaxprob.data.compressed import Compressed
from jaxprob.data.labels import CodedLabels, is_missing
from jaxprob.data.objects import read_objects
from jaxprob.data.schema import Schema
from jaxprob.data.table import Names, Table, positions_of
from jaxprob.numerics.tracing import is_traced


def read_table(x: Any, names: Names | None = None) -> Table:
    """Read an array, nested lists, a sparse matrix, or a frame's columns with these `names`."""
    if type(x) is not np.ndarray and not isinstance(x, jax.Array):
        if isinstance(x, Table):
            return x if names is None or x.names in (None, names) else _with_names(x, names)
        if isinstance(x, Batches):
            raise TypeError("This call takes one batch at a time, not Batches.")
        if hasattr(x, "columns"):
            from jaxprob.data.frames import read_frame

            return _checked(read_frame(x, names))
        if hasattr(x, "tocsr"):
            return _checked(Table(Compressed.of(x)))
        x = _as_array(x)
    if _checked(Table(x)).cells.dtype.kind in "OUST":
        return read_objects(np.asarray(x))
    return Table(as_numbers(x, "x"), coded=not isinstance(x, np.ndarray))


def as_numbers(values: Any, argument: str) -> Any:
    """Check that an array holds real numbers. An array on the CPU becomes a NumPy view."""
    if values.dtype.kind in "OUST":
        values = _parse_objects(values, argument)
    elif values.dtype.kind not in "biuf" and not jnp.issubdtype(values.dtype, np.floating):
        raise TypeError(f"{argument} must hold real numbers, not {values.dtype}. Convert it first.")
    if isinstance(values, np.ndarray) or is_traced(values):
        return values
    return np.asarray(values) if jax.default_backend() == "cpu" else values


def declared_order(y: Any) -> list[Any] | None:
    """Return the categories of an ordered categorical, lowest first."""
    if y is None or isinstance(y, np.ndarray | jax.Array | list):
        return None
    if isinstance(y, CodedLabels):
        return y.order
    from jaxprob.data import frames

    return frames.declared_order(y)


def as_table(values: np.ndarray, schema: Schema) -> Any:
    """Return a model's own rows as a frame or, if it never saw one, as an array of objects."""
    columns = schema.decoded(values)
    if schema.library is None or schema.names is None:
        return np.column_stack([column.astype(object) for column in columns])
    from jaxprob.data.frames import new_frame

    return new_frame(dict(zip(schema.names, columns, strict=True)), schema.library)


def filled_in(x: Any, before: Any, after: Any, schema: Schema) -> Any:
    """Return x, which was read as `before`, with the missing cells that `after` has filled."""
    if isinstance(x, jax.Array):
        return jnp.asarray(after)
    if is_traced(after) or not (hasattr(x, "columns") or schema.factors):
        return after
    gaps, columns = np.isnan(before), schema.decoded(np.asarray(after))
    if not hasattr(x, "columns"):
        return np.where(gaps, np.column_stack([each.astype(object) for each in columns]), x)
    from jaxprob.data.frames import filled_frame

    parts = zip(schema.names or read_table(x).names or (), gaps.T, columns, strict=True)
    return filled_frame(x, {name: (own, values) for name, own, values in parts if own.any()})


def _with_names(table: Table, names: Names) -> Table:
    places = positions_of(names, table.names or ())
    return dataclasses.replace(
        table,
        cells=table.cells[:, np.array(places)],
        names=names,
        categories={
            new: table.categories[old] for new, old in enumerate(places) if old in table.categories
        },
        booleans=frozenset(new for new, old in enumerate(places) if old in table.booleans),
    )


def _checked(table: Table) -> Table:
    shape = table.cells.shape
    if len(shape) != 2:
        remedy = "Use x[:, None] for one column, or x[None] for one row." if len(shape) == 1 else ""
        raise ValueError(f"x must have shape (rows, columns), not {shape}. {remedy}".strip())
    if shape[1] == 0:
        raise ValueError("x has no columns. Give at least one.")
    return table


def _as_array(x: Any) -> np.ndarray:
    if isinstance(x, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(x.astype(float), np.nan))
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ValueError("x has rows of different lengths. Give each the same columns.") from error
    # NumPy would turn the numbers and NaN beside some text into text too.
    return np.array(x, object) if array.dtype.kind == "U" else array


def _parse_objects(values: np.ndarray, argument: str) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        return values.astype(float)
    parsed = np.full(values.shape, np.nan)
    for place, value in np.ndenumerate(values):
        try:
            parsed[place] = np.nan if is_missing(value) else float(value)
        except (TypeError, ValueError):
            where = ", column ".join(map(str, place))
            raise TypeError(
                f"Found {value!r} at row {where} in {argument}, where a number belongs. "
                "Encode it as a number, or drop it."
            ) from None
    return parsed
