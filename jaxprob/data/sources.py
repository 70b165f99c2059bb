"""Reading data wherever they lie: in memory, on several devices, or in batches."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxprob.data import boundary
from jaxprob.data.batches import Batches, read_ahead
from jaxprob.data.boundary import Data
from jaxprob.data.census import Census
from jaxprob.data.columns import Declaration
from jaxprob.data.schema import Schema
from jaxprob.data.sharded import Sharded, Shards
from jaxprob.data.sharded_rows import Layout
from jaxprob.data.streamed import Streamed, in_batch, pieces
from jaxprob.data.surveyed import Piece, sample_of, total_census
from jaxprob.data.table import Table

# From a small x and y that show every level and label, and y's declared order, to a schema.
Describer = Callable[[Any, Any, list[Any] | None], Schema]
_HEAD_ROWS, _MOST_HEAD_ROWS = 1024, 2**16


def read(
    x: Any, y: Any, weights: Any, schema: Schema, sparse: bool = False, fitting: bool = False
) -> Data:
    """Read data for a model that already has a schema, and that may take a `sparse` x."""
    if type(x) is not np.ndarray:
        if isinstance(x, Batches):
            _refuse_apart(y, weights)
            stream, real = pieces(x, schema.names, schema.labels.real), schema.labels.real
            whole = fitting or not (schema.groups or x.once)  # then gaps must be known beforehand
            return _streamed(x, stream, None, real, whole, lambda *_: schema, sparse, fitting)
        if shards := shards_of(x, y, weights):
            census = (
                shards.census(None, schema.labels.real) if fitting and not shards.traced else None
            )
            return Sharded.of(shards, schema, fitting, census)
    return boundary.read(x, y, weights, schema, sparse, fitting)


def read_parted(
    x: Any,
    y: Any,
    weights: Any,
    columns: Declaration | None,
    real: bool,
    describe: Describer,
    sparse: bool,
    one_pass: bool,
) -> Data | None:
    """Read data for a new model, unless they are all in one place.

    If it could be fitted in `one_pass`, batches with no categories are not surveyed beforehand.
    """
    if isinstance(x, Batches):
        _refuse_apart(y, weights)
        return _streamed(
            x, pieces(x, None, real), columns, real, not one_pass, describe, sparse, True
        )
    if not (shards := shards_of(x, y, weights)):
        return None
    if shards.traced:
        table = dataclasses.replace(shards.table, all_levels=True)
        return Sharded.of(shards, describe(table, shards.y, None), True, None)
    census = shards.census(columns, real)
    return Sharded.of(shards, describe(*census.stand_in(), census.order), True, census)


def shards_of(x: Any, y: Any, weights: Any) -> Shards | None:
    layout = Layout.of(x.cells if isinstance(x, Table) else x)
    return layout and Shards.of(
        x if isinstance(x, Table) else Table(x, coded=True), y, weights, layout
    )


def in_one_place(x: Any, call: str) -> None:
    if isinstance(x, Batches) or (isinstance(x, Table) and Layout.of(x.cells)):
        raise TypeError(f"{call} needs the rows in one place, not in batches or a sharded frame.")


def head_of(
    stream: Iterator[Piece], columns: Declaration | None, real: bool
) -> tuple[Census, list[Piece]]:
    """Read until there are some rows, and a value in every column."""
    head, census = [], None
    for piece in stream:
        head.append(piece)
        census = surveyed(census, piece, columns, real, gaps=False)
        if census.rows >= (_MOST_HEAD_ROWS if census.blank.any() else _HEAD_ROWS):
            break
    return total_census([census]), head


def surveyed(
    census: Census | None, piece: Piece, columns: Declaration | None, real: bool, gaps: bool
) -> Census:
    with in_batch(piece.number):
        return total_census([census, piece.census(columns, real, gaps)])


def _streamed(
    batches: Batches,
    stream: Iterator[Piece],
    columns: Declaration | None,
    real: bool,
    whole: bool,
    describe: Describer,
    sparse: bool,
    fitting: bool,
) -> Streamed:
    census, head = head_of(stream, columns, real)
    if whole := whole or (fitting and bool(census.categories)):
        batches.need_more_passes()
        census = None
        for piece in read_ahead(itertools.chain(head, stream)):
            census = surveyed(census, piece, columns, real, gaps=True)
    census = total_census([census])
    schema = describe(*census.stand_in(), census.order)
    sparse = sparse or schema.counts_tokens
    x, y = sample_of(census, schema, sparse)
    unread = None if whole else itertools.chain(head, stream)
    own = {"census": census, "batches": batches, "unread": unread, "counted": whole}
    return Streamed(x, y, None, schema, fitting, takes_sparse=sparse, **own)


def _refuse_apart(y: Any, weights: Any) -> None:
    if y is not None or weights is not None:
        raise TypeError("With Batches, y and weights go inside each batch: (x, y, weights).")
