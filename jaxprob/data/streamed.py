"""The boundary for `Batches`: a survey on the host, and then a feed for compiled code."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxprob.data.batches import Batches
from jaxprob.data.blocks import block_rows, chunk_rows, padded_rows
from jaxprob.data.boundary import Data, read
from jaxprob.data.chunking import Chunker
from jaxprob.data.rows import Rows
from jaxprob.data.stream_rows import Feed, StreamRows
from jaxprob.data.surveyed import Piece, Surveyed, read_piece
from jaxprob.data.table import Names
from jaxprob.data.units import Units
from jaxprob.numerics.tracing import float_type, under_transformation


def pieces(batches: Batches, names: Names | None, real: bool) -> Iterator[Piece]:
    """Read the batches that have weight. A frame's columns follow `names`, or the first batch's."""
    if under_transformation():
        raise TypeError("Batches are read on the host, so they cannot go under jit, vmap or grad.")
    for index, batch in enumerate(batches):
        with in_batch(index):
            piece = read_piece(*batch, names, real, index)
        if piece is not None:
            names = piece.table.names
            yield piece


@contextlib.contextmanager
def in_batch(index: int) -> Iterator[None]:
    """Make an error name its batch."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In batch {index}: {error}") from error


@dataclasses.dataclass(slots=True, kw_only=True)
class Streamed(Surveyed):
    """`unread` continues a pass that the census only began, and so has not `counted` the rows."""

    batches: Batches
    takes_sparse: bool
    unread: Iterable[Piece] | None = None
    counted: bool = True
    feed: Feed | None = None
    current: int = 0

    def parts(self) -> Iterator[Data]:
        schema, rows, weight = self.schema, 0, 0.0
        source, self.unread = self.unread, None
        for piece in source or pieces(self.batches, schema.names, schema.labels.real):
            with in_batch(piece.number):
                part = read(
                    piece.table, piece.y, piece.weights, schema, self.takes_sparse, self.fitting
                )
            part.allows_gaps, part.allows_hidden = self.allows_gaps, self.allows_hidden
            rows, weight = rows + part.weighted_count(), weight + part.total_weight()
            self.current = piece.number
            yield part
        if rows != self.census.rows and (self.counted or rows < self.census.rows):
            raise ValueError(
                f"The batches gave {self.census.rows:,} rows on one pass and {rows:,} on another. "
                "Their source must start afresh, with the same rows, whenever it is iterated."
            )
        self.census, self.counted = dataclasses.replace(self.census, rows=rows, weight=weight), True

    def rows(self, units: Units) -> Rows:
        columns, units = self.schema.columns, jax.tree.map(np.asarray, units)
        capacity = block_rows(1) // 2 if self.sparse else chunk_rows(columns)
        capacity = min(capacity, padded_rows(self.count, capacity)) if self.counted else capacity
        chunker = Chunker(capacity, columns, units, self.labelled, self.sparse, float_type())
        self.feed, sample = Feed(lambda: chunker.chunks(self.parts()), chunker.blank()), None
        if self.sparse:
            weights = np.full(len(self.x), self.census.weight / len(self.x))
            sample = Data(self.x, self.y, weights, self.schema).rows(units).resident()
        return StreamRows.of(self.feed, self.count, sample)

    def is_sound(self) -> bool:
        return self.feed is None or self.feed.failure is None

    def check_source(self) -> None:
        if self.feed is not None and self.feed.failure is not None:
            raise self.feed.failure

    def check_values(self) -> None:
        self.check_source()
        if self.batches.once:
            raise ValueError("The batches hold a missing, infinite or huge value. Check x and y.")
        for part in self.parts():
            with in_batch(self.current):
                part.check_values()
