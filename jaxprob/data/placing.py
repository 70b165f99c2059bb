"""Padding rows, and splitting them over devices."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from jaxprob.data.census import Census
from jaxprob.data.compressed import Compressed
from jaxprob.data.factors import UNSEEN, Factor
from jaxprob.data.labels import Labels, is_missing, sorted_labels
from jaxprob.data.sharded import coded, from_each_process
from jaxprob.data.surveyed import Piece, read_piece, total_census
from jaxprob.data.table import name_column
from jaxprob.numerics.tracing import float_type

# Narrowing may move a value by this share of its column's spread.
_TOLERABLE_ROUNDING = 1e-3


def shard(x: Any, y: Any = None, weights: Any = None, *, mesh: Mesh | None = None) -> tuple:
    """Return x, y and weights, padded with rows of zero weight and split over a mesh's devices.

    The mesh is of all devices by default. If it spans several processes, each gives its own rows,
    and they agree on labels and levels. Pass all three results on.

    >>> xs, ys, weights = jp.shard(x, y)
    >>> jp.fit(jp.lda(), xs, ys, weights=weights)[0].classes
    (0, 1, 2)
    """
    mesh = mesh or jax.make_mesh((jax.device_count(),), ("rows",), (AxisType.Auto,))
    pooled = from_each_process if mesh.is_multi_process else lambda value: [value]
    names = next(
        filter(None, pooled(tuple(getattr(x, "column_names", getattr(x, "columns", ()))))), None
    )
    real = np.asarray(() if y is None else y).dtype.kind == "f"
    piece = read_piece(x, y, weights, names, False, 0)
    if piece is not None and isinstance(piece.table.cells, Compressed):
        raise TypeError("A sparse matrix cannot be sharded. Fit it whole, or in jp.Batches.")
    own = piece and piece.census(None, real, gaps=False)
    found = pooled((own, 0 if piece is None else len(piece.table.cells), len(mesh.local_devices)))
    census = total_census(each for each, _, _ in found)
    rows = max(-(-count // devices) for _, count, devices in found) * len(mesh.local_devices)
    sharding = NamedSharding(mesh, jax.P(mesh.axis_names))

    def place(values: np.ndarray) -> jax.Array:
        padding = [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1)
        # Copies of a real row are fit to be queried too.
        return jax.make_array_from_process_local_data(sharding, np.pad(values, padding, "edge"))

    if piece is None:  # this process still takes part, with a row of no weight
        table, labels = census.samples[0]
        piece = Piece(
            dataclasses.replace(table, cells=table.cells[:1]),
            labels if labels is None else labels[:1],
            np.zeros(1),
            None,
            0,
        )
    table, count = piece.table, len(piece.table.cells)
    weights = np.pad(np.ones(count) if piece.weights is None else piece.weights, (0, rows - count))
    x = place(_narrowed(_agreed_cells(piece, census), census))
    if table.names is not None or census.categories:
        x = dataclasses.replace(
            table, cells=x, categories=census.categories, booleans=census.booleans
        )
    return x, _placed_labels(piece.y, census, place), place(weights.astype(float_type()))


def _agreed_cells(piece: Piece, census: Census) -> np.ndarray:
    cells = np.array(piece.table.cells, float if census.categories else None)
    for column, categories in census.categories.items():
        name = name_column(column, piece.table.names)
        positions = Factor(column, categories.values).positions(piece.table, name)
        cells[:, column] = np.where(positions == UNSEEN, np.nan, positions)
    return cells


def _narrowed(cells: np.ndarray, census: Census) -> np.ndarray:
    sample = np.concatenate([table.cells for table, _ in census.samples])
    _refuse_lost_digits(sample, "x", census.first.names)
    return cells.astype(float_type(), copy=False)


def _placed_labels(y: np.ndarray | None, census: Census, place: Any) -> Any:
    if y is None:
        return None
    if census.dtype.kind == "f" and census.order is None:
        _refuse_lost_digits(np.concatenate([own for _, own in census.samples])[:, None], "y", None)
        return place(y.astype(float_type()))
    values = sorted_labels(label for label in census.labels if not is_missing(label))
    if census.dtype.kind in "biu" and census.order is None and np.abs(values).max() < 2**31:
        return place(y.astype(jax.dtypes.canonicalize_dtype(census.dtype)))
    found = coded(y, Labels(tuple(values), census.dtype), census.order)
    return dataclasses.replace(found, codes=place(np.maximum(found.codes, 0)))


def _refuse_lost_digits(sample: np.ndarray, argument: str, names: Any) -> None:
    with np.errstate(all="ignore"):
        rounding = np.fmax.reduce(abs(sample.astype(float_type()) - sample.astype(float)))
        spread = np.fmax.reduce(sample.astype(float)) - np.fmin.reduce(sample.astype(float))
    for column in np.flatnonzero((spread > 0) & (rounding > _TOLERABLE_ROUNDING * spread)):
        raise ValueError(
            f"In {argument}, {name_column(column, names)} varies by only {spread[column]:.3g} "
            f"about a large value, which {float_type()} on a device cannot hold. Subtract a "
            "constant from it first, or turn on jax_enable_x64."
        )
