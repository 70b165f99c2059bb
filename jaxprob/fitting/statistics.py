"""Statistics of batches of rows, which merge into those of all the rows."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxprob.data.boundary import Data
from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.fitting.closed_form import conclude, solve
from jaxprob.fitting.method import Info, Statistics
from jaxprob.fitting.reading import read_training
from jaxprob.fitting.recipe import Recipe, Start, kind_of, members_of
from jaxprob.fitting.report import report
from jaxprob.generative.covariances import TOLERABLE_ROUNDING
from jaxprob.generative.gaussian_estimates import without_floor
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.sums import all_finite, merge_trees
from jaxprob.numerics.tracing import is_traced
from jaxprob.priors import Priors

_OTHER_KIND = "These statistics belong to another kind of model. Use one recipe for all."


def statistics(
    source: Recipe | Mixture, x: Any, y: Any = None, *, weights: Any = None
) -> Statistics:
    """Summarise rows for a generative recipe or model.

    >>> recipe = jp.lda(classes=3)
    >>> halves = [jp.statistics(recipe, x[half::2], y[half::2]) for half in (0, 1)]
    >>> jp.from_statistics(recipe, jp.merge(*halves)).means.shape
    (3, 4)
    """
    _need_mixture(source)
    data = read_training(source, x, y, weights)
    if not data.labelled or members_of(source, data.schema.labels):
        raise TypeError("Statistics need each row's component. Fit a mixture with jp.fit.")
    if data.schema.is_table or data.schema.has_kernels:
        raise TypeError(
            "A table's or a KDE's statistics grow with its rows, so they do not merge. Use jp.fit."
        )
    if len(data.schema.labels) == 0:
        raise ValueError("y holds no label of a row with weight. Declare the recipe's classes=.")
    found, finite = collect(source, data)
    if not is_traced(finite) and not np.asarray(finite):
        raise data.blame()
    return found


def collect(
    source: Recipe | Mixture, data: Data, complete: bool = False
) -> tuple[Statistics, Array]:
    """Tell too whether the sums are finite. If the rows seem `complete`, a gap makes them NaN."""
    units = data.choose_units()
    start = Start.of(source, None, units, data.schema)
    tally, finite = data.rows(units).run(_collect_complete if complete else _collect, start)
    return Statistics(tally, units, data.schema), finite


def merge(first: Statistics, *others: Statistics) -> Statistics:
    """Return the statistics of all the rows that these summarise."""
    for each in (first, *others):
        if not isinstance(each, Statistics):
            raise TypeError(f"merge takes results of jp.statistics, not {type(each).__name__}.")
        _need_same(first.schema, each.schema)
    return functools.reduce(merge_statistics, others, first)


def from_statistics(
    source: Recipe | Mixture, statistics: Statistics, *, prior: Priors | None = None
) -> Mixture:
    """Return the model that `fit` gives for the rows that `statistics` summarise."""
    _need_mixture(source)
    schema = statistics.schema
    if not isinstance(source, Recipe):
        _need_same(source.schema, schema)
    else:
        _need_same(dataclasses.replace(schema, labels=source.classes or schema.labels), schema)
        declared = source.columns
        if (declared is None) == bool(schema.groups) or (
            declared and not declared.allows(schema.kinds)
        ):
            raise ValueError(_OTHER_KIND)
    model, info = estimate(source, statistics, prior)
    report(info.status, None)
    return model


def estimate(
    source: Recipe | Mixture, statistics: Statistics, prior: Priors | None
) -> tuple[Mixture, Info]:
    return _estimate(Start.of(source, prior, statistics.units, statistics.schema), statistics.tally)


def _collect(rows: Rows, start: Start, complete: bool = False) -> tuple[Tally, Array]:
    model = start.model()
    return _with_verdict(model, model.collect(rows, complete))


def _collect_complete(rows: Rows, start: Start) -> tuple[Tally, Array]:
    return _collect(rows, start, True)


@jax.jit
def _with_verdict(model: Mixture, tally: Tally) -> tuple[Tally, Array]:
    return Statistics.of(model, tally).tally, all_finite(tally)


@jax.jit
def merge_statistics(left: Statistics, right: Statistics) -> Statistics:
    _need_form(left.tally, right.tally)
    # The heavier side's units suit most of the rows.
    heavier = left.weights.sum() >= right.weights.sum()
    units = jax.tree.map(lambda a, b: jnp.where(heavier, a, b), left.units, right.units)
    return Statistics(
        merge_trees(_in_units(left, units), _in_units(right, units)), units, left.schema
    )


def _in_units(statistics: Statistics, units: Units) -> Tally:
    if (group := statistics.schema.continuous) is None:
        return statistics.tally
    stretch, shift = map(group.take, statistics.units.map_to(units))
    return jax.tree.map(
        lambda part: part.mapped(stretch, shift) if isinstance(part, Moments) else part,
        statistics.tally,
        is_leaf=lambda part: isinstance(part, Moments),
    )


@jax.jit
def _estimate(start: Start, tally: Tally) -> tuple[Mixture, Info]:
    model = start.model()
    any_rows = DeviceRows(jnp.zeros((1, model.schema.columns)))
    _need_form(tally, jax.eval_shape(model.collect, any_rows))
    found, weights = solve(model.replace(prior=without_floor(model.prior)), tally)
    imprecise = found.rounding is not None and found.rounding > TOLERABLE_ROUNDING
    model, info = conclude(found, weights)
    status = worst(info.status, Status.IMPRECISE.when(imprecise))
    return model, Info.of_one_step(status, info.objective).keeping(model, tally)


def _need_mixture(source: Recipe | Mixture) -> None:
    if not issubclass(kind_of(source), Mixture):
        raise TypeError("Only generative models have statistics. Fit this one with jp.fit.")


def _need_same(ours: Schema, theirs: Schema) -> None:
    if ours.labels.values != theirs.labels.values:
        raise ValueError(
            f"These statistics have different classes: {ours.labels} and {theirs.labels}. "
            "Declare them all in the recipe, with classes=."
        )
    if (ours.columns, ours.names) != (theirs.columns, theirs.names):
        raise ValueError(
            f"These statistics have different columns: {ours.names or ours.columns} and "
            f"{theirs.names or theirs.columns}. Collect them all with one model from jp.initialize."
        )
    if (ours.groups, ours.factors) != (theirs.groups, theirs.factors):
        raise ValueError(f"{_OTHER_KIND} For categorical columns, declare levels=.")


def _need_form(ours: Tally, theirs: Tally) -> None:
    first, second = ([leaf.shape for leaf in jax.tree.leaves(each)] for each in (ours, theirs))
    if first != second:
        raise ValueError(_OTHER_KIND)
