"""Statistics of batches of rows, which merge into those of all the rows."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.fitting.closed_form import conclude, solve
from jaxprob.fitting.recipe import Recipe, Start, kind_of, members_of, read_training
from jaxprob.fitting.report import report
from jaxprob.generative.gaussian_estimates import without_floor
from jaxprob.generative.mixture import Mixture, Tally
from jaxprob.numerics.module import Module
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.sums import all_finite, merge_trees
from jaxprob.numerics.tracing import is_traced
from jaxprob.priors import Priors

# A covariance with a larger relative error can move a probability by 1e-3.
_TOLERABLE_ROUNDING = 2e-3
_OTHER_KIND = "These statistics belong to another kind of model. Use one recipe for all."


class Statistics(Module):
    """Each class's weight, with its counts or its mean and centred scatter, before any prior."""

    tally: Tally
    units: Units
    schema: Schema = eqx.field(static=True)

    @property
    def weights(self) -> Float[Array, " K"]:
        """The total weight of each class."""
        return self.tally.weights.total


def statistics(source: Recipe | Mixture, x: Any, y: Any, *, weights: Any = None) -> Statistics:
    """Summarise rows for a generative recipe or model.

    >>> recipe = jp.lda(classes=3)
    >>> halves = [jp.statistics(recipe, x[half::2], y[half::2]) for half in (0, 1)]
    >>> jp.from_statistics(recipe, jp.merge(*halves)).means.shape
    (3, 4)
    """
    _need_mixture(source)
    data = read_training(source, x, y, weights)
    if y is None or members_of(source, data.schema.labels):
        raise TypeError("Statistics need each row's component. Fit a mixture with jp.fit.")
    if data.schema.is_table or data.schema.has_kernels:
        raise TypeError(
            "A table's or a KDE's statistics grow with its rows, so they do not merge. Use jp.fit."
        )
    if len(data.schema.labels) == 0:
        raise ValueError("y holds no label of a row with weight. Declare the recipe's classes=.")
    units = data.choose_units()
    tally, finite = data.rows(units).run(_collect, Start.of(source, None, units, data.schema))
    if not is_traced(finite) and not np.asarray(finite):
        raise data.blame()
    return Statistics(tally, units, data.schema)


def merge(first: Statistics, *others: Statistics) -> Statistics:
    """Return the statistics of all the rows that these summarise."""
    for each in (first, *others):
        if not isinstance(each, Statistics):
            raise TypeError(f"merge takes results of jp.statistics, not {type(each).__name__}.")
        _need_same(first.schema, each.schema)
    return functools.reduce(_merge, others, first)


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
    model, status = _estimate(Start.of(source, prior, statistics.units, schema), statistics.tally)
    report(status, None)
    return model


def _collect(rows: Rows, start: Start) -> tuple[Tally, Array]:
    tally = start.model().collect(rows)
    return tally, all_finite(tally)


@jax.jit
def _merge(left: Statistics, right: Statistics) -> Statistics:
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
def _estimate(start: Start, tally: Tally) -> tuple[Mixture, Int[Array, ""]]:
    model = start.model()
    any_rows = DeviceRows(jnp.zeros((1, model.schema.columns)))
    _need_form(tally, jax.eval_shape(model.collect, any_rows))
    found, weights = solve(model.replace(prior=without_floor(model.prior)), tally)
    imprecise = found.rounding is not None and found.rounding > _TOLERABLE_ROUNDING
    model, info = conclude(found, weights)
    return model, worst(info.status, Status.IMPRECISE.when(imprecise))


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
