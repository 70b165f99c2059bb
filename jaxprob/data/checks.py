"""Finding and naming what is wrong with concrete data.

A bad cell or label turns a compiled result into NaN, so these searches run only after one has.
"""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxprob.data.columns import CUSTOM, JOINT_KDE, PATTERN, Group
from jaxprob.data.compressed import Compressed
from jaxprob.data.labels import UNKNOWN, Labels, is_missing
from jaxprob.data.schema import Schema
from jaxprob.data.table import Names, name_column
from jaxprob.numerics.tracing import float_type

_SCAN_CELLS = 2**22


def check_weights(weights: np.ndarray) -> None:
    largest = np.finfo(float_type()).max
    if len(weights) and not (weights.min() >= 0 and weights.max() <= largest):
        row = int(np.argmin((weights >= 0) & (weights <= largest)))
        fault = "negative" if weights[row] < 0 else "not finite"
        raise ValueError(
            f"weights[{row}] is {fault} ({weights[row]}). A sample weight counts how often its row "
            "occurs: use 0 to leave a row out."
        )


def check_cells(x: Any, weights: Any, schema: Schema, fitting: bool, gaps: bool) -> None:
    """If `gaps`, columns that are modelled jointly may have missing cells."""
    groups = schema.groups or (Group("gaussian" if gaps else "complete", range(x.shape[1])),)
    if isinstance(x, Compressed):
        return _check_entries(x, groups[0], fitting)
    parts = ((*part, group) for part in _parts(x, weights, x.shape[1]) for group in groups)
    for start, part, kept, group in parts:
        values = group.take(part)
        with np.errstate(invalid="ignore"):
            for bad, fault, remedy in _faults(values, group, fitting):
                if (bad := bad & kept[:, None]).any():
                    row, column = np.argwhere(bad)[0]
                    place = name_column(group.columns[column], schema.shown_names)
                    fault = fault.format(values[row, column])
                    raise ValueError(f"x holds {fault} at row {start + row}, {place}. {remedy}")


def _check_entries(x: Compressed, group: Group, fitting: bool) -> None:
    values = x.matrix.data
    with np.errstate(invalid="ignore"):
        for bad, fault, remedy in _faults(values, group, fitting):
            if bad.any():
                (row, column), fault = x.locate(bad.argmax()), fault.format(values[bad.argmax()])
                raise ValueError(f"x holds {fault} at row {row}, column {column}. {remedy}")


def _faults(x: np.ndarray, group: Group, fitting: bool) -> Iterator[tuple[np.ndarray, str, str]]:
    """Yield the cells that have each fault, with its name and its remedy."""
    kind, present = group.kind, ~np.isnan(x)
    yield np.isinf(x), "an infinite value", "Replace it, or drop the row."
    if kind in ("complete", CUSTOM, PATTERN) or (kind == JOINT_KDE and fitting):
        remedy = "Drop the row, or fill it in with jp.impute. jp.fit of naive_bayes(), lda() or "
        yield ~present, "NaN (a missing value)", f"{remedy}qda() takes missing cells as they are."
    if kind == "bernoulli":
        remedy = "A Bernoulli column holds only 0 or 1: for counts, pass x > 0."
        yield present & (x != 0) & (x != 1), "{}", remedy
    if kind in ("multinomial", "poisson"):
        yield x < 0, "a negative count, {},", f"A {kind} column holds none."
    if kind in ("poisson", "categorical", PATTERN):
        what = "count" if kind == "poisson" else "category code"
        yield present & (x % 1 != 0), f"a fractional {what}, {{}},", "It must be a whole number."
    if fitting and group.levels:
        known = np.column_stack([np.isin(*pair) for pair in zip(x.T, group.levels, strict=True)])
        yield present & ~known, "{}, which is not a level,", "Declare every level with levels=."


def check_labels(y: np.ndarray, weights: np.ndarray | None, labels: Labels, hidden: bool) -> None:
    """If `hidden`, labels may be missing."""
    for start, part, kept in _parts(y, weights, 1):
        codes = np.where(np.isfinite(part), 0, UNKNOWN) if labels.real else labels.encode(part)
        bad = (codes == UNKNOWN if hidden else codes < 0) & kept
        if bad.any():
            row = bad.argmax()
            label = part[row : row + 1].tolist()[0]
            if is_missing(label):
                raise ValueError(
                    f"y has a missing label (NaN or None) at row {start + row}. "
                    "Fill it in, or drop the row."
                )
            if labels.real:
                raise ValueError(
                    f"y is infinite at row {start + row}. Replace it, or drop the row."
                )
            raise ValueError(
                f"y holds {label!r} at row {start + row}, which is not one of the classes "
                f"{labels}. List every label in classes=, or drop the row."
            )


def blank_columns(x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Mark the columns in which no row with weight has a value."""
    first = x[0 if weights is None else weights.argmax()]
    blank = first != first
    for column in np.flatnonzero(blank):
        blank[column] = np.isnan(x[:, column] if weights is None else x[weights > 0, column]).all()
    return blank


def most_missing(x: np.ndarray, weights: np.ndarray | None) -> int:
    """Return the most cells that any row with weight lacks."""
    if x.dtype.kind in "biu" or len(x) == 0 or not np.isnan(x.min()):
        return 0
    parts = _parts(x, weights, x.shape[1])
    return max(int(np.isnan(part).sum(1).max(where=kept, initial=0)) for _, part, kept in parts)


def describe_overflow(x: Any, weights: np.ndarray | None, names: Names | None) -> str:
    """Blame the column whose size is furthest from 1."""
    sizes = np.zeros(x.shape[1])
    if isinstance(x, Compressed):
        np.fmax.at(sizes, x.matrix.indices, np.abs(x.matrix.data.astype(float)))
    else:
        for _, part, kept in _parts(x, weights, x.shape[1]):
            sizes = np.fmax(sizes, np.fmax.reduce(np.abs(part[kept].astype(float)), initial=0))
    column = np.abs(np.log(np.where(sizes > 0, sizes, 1))).argmax()
    found = f"x reaches {sizes[column]:.3g} in {name_column(column, names)}"
    if weights is not None:
        found += f", and weights reach {weights.max():.3g}"
    return (
        f"The result is beyond the range of {float_type()}: {found}. Rescale or remove such "
        "values, or turn on jax_enable_x64."
    )


def _parts(values: Any, weights: Any, width: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    step = max(_SCAN_CELLS // width, 1)
    for start in range(0, len(values), step):
        part = np.asarray(values[start : start + step])
        kept = np.ones(len(part), bool) if weights is None else weights[start : start + step] > 0
        yield start, part, kept


def checksum(x: Any, y: Any, weights: Any) -> int:
    arrays = (
        (x.matrix.data, x.matrix.indices, x.matrix.indptr) if isinstance(x, Compressed) else (x,)
    )
    value = 0
    for array in (each for each in (*arrays, y, weights) if each is not None):
        for _, part, _ in _parts(array, None, math.prod(array.shape[1:])):
            plain = repr(part.tolist()).encode() if part.dtype.kind in "OT" else part.tobytes()
            value = zlib.crc32(plain, value)
    return value
