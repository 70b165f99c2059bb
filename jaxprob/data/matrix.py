"""Reading `x`: arrays, nested lists and data frames of numbers."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.data.labels import is_missing
from jaxprob.data.units import refuse_lost_digits
from jaxprob.numerics.tracing import is_traced

Names = tuple[Any, ...]


def read_matrix(x: Any, names: Names | None = None) -> tuple[Any, Names | None]:
    """Return a 2-D array of numbers and its column names. A frame's columns follow `names`."""
    found = None
    if type(x) is not np.ndarray and not isinstance(x, jax.Array):
        x, found = _convert(x, names)
    if x.ndim != 2:
        remedy = "Use x[:, None] for one column, or x[None] for one row." if x.ndim == 1 else ""
        raise ValueError(f"x must have shape (rows, columns), not {x.shape}. {remedy}".strip())
    if x.shape[1] == 0:
        raise ValueError("x has no columns. Give at least one.")
    return as_numbers(x, "x"), found


def as_numbers(values: Any, argument: str) -> Any:
    """Check that an array holds real numbers. An array on the CPU becomes a NumPy view."""
    if values.dtype.kind in "OUST":
        values = _parse_objects(values, argument)
    elif values.dtype.kind not in "biuf" and not jnp.issubdtype(values.dtype, np.floating):
        raise TypeError(f"{argument} must hold real numbers, not {values.dtype}. Convert it first.")
    if isinstance(values, np.ndarray) or is_traced(values):
        return values
    return np.asarray(values) if jax.default_backend() == "cpu" else values


def with_columns(x: Any, values: Any, names: Names | None) -> Any:
    """Return values that were read from x, and then filled in, as the same kind of table."""
    if isinstance(x, jax.Array):
        return jnp.asarray(values)
    if not hasattr(x, "columns") or is_traced(values):
        return values
    import narwhals as nw  # only users of frames pay for the import

    frame, values = nw.from_native(x, eager_only=True), np.asarray(values)
    before, names = read_matrix(x, names)
    changed = [
        nw.new_series(name, values[:, column], backend=frame.implementation)
        for column, name in enumerate(names or ())
        if np.isnan(before[:, column]).any()
    ]
    return frame.with_columns(changed).to_native() if changed else frame.clone().to_native()


def _convert(x: Any, names: Names | None) -> tuple[Any, Names | None]:
    if isinstance(x, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(x.astype(float), np.nan)), None
    if hasattr(x, "tocsr"):
        raise TypeError("x is a sparse matrix, which these models do not take. Use x.toarray().")
    if hasattr(x, "columns"):
        return _read_frame(x, names)
    try:
        return np.asarray(x), None
    except ValueError as error:
        raise ValueError("x has rows of different lengths. Give each the same columns.") from error


def _read_frame(x: Any, names: Names | None) -> tuple[np.ndarray, Names]:
    import narwhals as nw  # only users of frames pay for the import

    frame = nw.from_native(x, eager_only=True)
    columns = frame.columns
    if names is not None and list(names) != columns:
        if absent := [name for name in names if name not in set(columns)]:
            raise ValueError(f"x lacks the columns {absent}, which the model was fitted on.")
        position = {name: index for index, name in enumerate(columns)}
        frame = frame[:, [position[name] for name in names]]
    schema = frame.schema
    for name, dtype in schema.items():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object)):
            raise TypeError(
                f"Column {name!r} of x holds {dtype}, not numbers. "
                "Encode it as numbers, or drop it."
            )
    if len(set(schema.values())) == 1 and (values := frame.to_numpy()).dtype.kind in "biuf":
        return values, tuple(schema)
    series = [
        _parse_objects(column.to_numpy(), f"column {column.name!r} of x")
        for column in frame.iter_columns()
    ]
    for name, column in zip(schema, series, strict=True):
        refuse_lost_digits(column, f"column {name!r}", bits=53)
    return np.stack(series).T, tuple(schema)


def _parse_objects(values: np.ndarray, argument: str) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return values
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
