"""The statistics of batch after batch, in room that grows as new classes and levels appear."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxprob.data import boundary
from jaxprob.data.blocks import power_of_two
from jaxprob.data.boundary import Data
from jaxprob.data.census import Census
from jaxprob.data.columns import Group
from jaxprob.data.labels import MISSING, Labels
from jaxprob.data.rows import DeviceRows
from jaxprob.data.schema import Schema
from jaxprob.data.surveyed import Piece
from jaxprob.data.table import name_column
from jaxprob.data.units import Units
from jaxprob.fitting.reading import read_training
from jaxprob.fitting.recipe import Recipe, Start
from jaxprob.fitting.statistics import Statistics, collect, merge_statistics
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.sums import faded


@dataclasses.dataclass(frozen=True)
class Accumulator:
    """`total` has a slot for each of the `labels`, in order of appearance, and spare ones.

    A count of slots that seldom changes keeps a stream that is sorted by class from compiling anew.
    """

    source: Recipe | Mixture
    census: Census
    schema: Schema
    labels: Labels
    total: Statistics | None = None

    @classmethod
    def of(cls, source: Recipe | Mixture, census: Census) -> "Accumulator":
        schema = _schema(source, census)
        return cls(source, census, schema, schema.labels)

    def widened(self, census: Census) -> "Accumulator":
        """Make room for all that a later census has seen."""
        old = self.census
        same = census.variety == old.variety and len(census.labels) == len(old.labels)
        if same or not isinstance(self.source, Recipe):
            return dataclasses.replace(self, census=census)
        schema = _schema(self.source, census)
        new = tuple(label for label in schema.labels.values if label not in self.labels.values)
        wider = Accumulator(
            self.source, census, schema, Labels(self.labels.values + new, schema.labels.dtype)
        )
        total = self.total and _moved(
            self.total, *wider._working(), np.arange(len(self.total.weights))
        )
        return dataclasses.replace(wider, total=total)

    def read(self, piece: Piece) -> Data:
        schema = dataclasses.replace(self.schema, labels=self.labels)
        return boundary.read(
            piece.table, piece.y, piece.weights, schema, schema.counts_tokens, True
        )

    def added(
        self, data: Data, complete: bool = False, fading: Any = None
    ) -> tuple["Accumulator", Array]:
        """Add rows, once the old ones have faded. Tell too whether their sums are finite."""
        source, schema = self._working()
        if schema.labels != data.schema.labels:
            codes = data.schema.labels.encode(data.y)
            y = codes if codes.min() >= 0 else np.where(codes == MISSING, np.nan, codes)
            data = dataclasses.replace(data, y=y, schema=schema)
        own, finite = collect(source, data, complete)
        if self.total is not None:
            old = (
                self.total
                if fading is None
                else self.total.replace(tally=faded(self.total.tally, fading))
            )
            own = merge_statistics(old, own)
        return dataclasses.replace(self, total=own), finite

    def blank(self) -> Statistics:
        """Return statistics of the right shapes, and of no rows."""
        source, schema = self._working()
        return Statistics(_blank_tally(source, schema), Units.plain(schema.columns), schema)

    def statistics(self) -> Statistics:
        assert self.total is not None
        places = [self.schema.labels.position(label) for label in self.labels.values]
        return _moved(self.total, self.source, self.schema, np.array(places))

    def _working(self) -> tuple[Recipe | Mixture, Schema]:
        if not isinstance(self.source, Recipe) or self.source.classes is not None:
            return self.source, self.schema
        slots = Labels.positions(max(2 * power_of_two(len(self.labels)), 4))
        values = jax.tree.map(lambda _: None, self.source.values)  # given proportions do not fit
        source = dataclasses.replace(self.source, values=values)
        return source, dataclasses.replace(self.schema, labels=slots)


def _schema(source: Recipe | Mixture, census: Census) -> Schema:
    return (
        read_training(source, *census.stand_in(), None).schema
        if isinstance(source, Recipe)
        else source.schema
    )


def _blank_tally(source: Recipe | Mixture, schema: Schema) -> Tally:
    def tally(start: Start) -> Tally:
        return start.model().collect(DeviceRows(jnp.zeros((1, schema.columns))))

    shapes = jax.eval_shape(tally, Start.of(source, None, Units.plain(schema.columns), schema))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def _moved(
    old: Statistics, source: Recipe | Mixture, schema: Schema, places: np.ndarray
) -> Statistics:
    """Put the first slots' statistics at `places`, and each level's where `schema` has it."""
    if old.schema == schema:
        return old
    _need_same_columns(old.schema, schema)
    resized, blank = len(old.weights) != len(schema.labels), _blank_tally(source, schema)

    def move(group: Group | None, own: Any, empty: Any) -> Any:
        def leaf(own: np.ndarray, empty: np.ndarray) -> np.ndarray:
            own, empty = np.asarray(own), empty.copy()
            # What all classes share, such as a tied scatter, has no axis for them.
            if (
                own.ndim == 0
                or len(own) != len(old.weights)
                or (resized and len(own) == len(empty))
            ):
                return own
            if group is not None and group.kind == "categorical":
                kept, new = _level_places(old.schema, schema)
                empty[places[:, None], new] = own[: len(places), kept]
            else:
                empty[places] = own[: len(places)]
            return empty

        return jax.tree.map(leaf, own, empty)

    if len(schema.groups) > 1:
        parts = tuple(map(move, schema.groups, old.tally.components, blank.components))
    else:
        parts = move((*schema.groups, None)[0], old.tally.components, blank.components)
    return Statistics(Tally(move(None, old.tally.weights, blank.weights), parts), old.units, schema)


def _level_places(old: Schema, new: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return where each level that both schemas have lies in the one and in the other."""
    before, after = _levels(old), {level: place for place, level in enumerate(_levels(new))}
    pairs = [(place, after[level]) for place, level in enumerate(before) if level in after]
    return tuple(np.array(pairs).T)  # pyright: ignore[reportReturnType]


def _levels(schema: Schema) -> list[tuple[int, Any]]:
    (group,) = (group for group in schema.groups if group.kind == "categorical")
    words = {factor.column: dict(enumerate(factor.levels)) for factor in schema.factors}
    pairs = zip(group.columns, group.levels, strict=True)
    return [
        (j, words[j].get(code, (code,)) if j in words else code) for j, own in pairs for code in own
    ]


def _need_same_columns(old: Schema, new: Schema) -> None:
    kinds = [
        {j: group.kind for group in schema.groups for j in group.columns} for schema in (old, new)
    ]
    firsts = [
        {f.column: f.levels[0] for f in s.factors if kinds[0][f.column] == "bernoulli"}
        for s in (old, new)
    ]
    for column, kind in kinds[0].items():
        if kind != kinds[1][column] or firsts[0].get(column) != firsts[1].get(column):
            raise ValueError(
                f"The first batches did not show what {name_column(column, new.names)} holds. "
                "Declare its kind with columns=, and its levels with levels=."
            )
