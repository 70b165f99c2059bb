"""Statistics of batches of rows, which merge into those of all the rows."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxprob.data.boundary import Schema
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.fitting.closed_form import solve
from jaxprob.fitting.recipe import Recipe, Start, kind_of, read_labelled
from jaxprob.fitting.report import report
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.module import Module
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.tracing import is_traced
from jaxprob.priors import Priors

# A covariance with a larger relative error can move a probability by 1e-3.
_TOLERABLE_ROUNDING = 2e-3


class Statistics(Module):
    """Each class's weight, mean and centred scatter. No prior enters them."""

    moments: Moments
    units: Units
    schema: Schema = eqx.field(static=True)

    @property
    def weights(self) -> Float[Array, " K"]:
        """The total weight of each class."""
        return self.moments.weight.total


def statistics(source: Recipe | Mixture, x: Any, y: Any, *, weights: Any = None) -> Statistics:
    """Summarise rows for a generative recipe or model.

    >>> recipe = jp.lda(classes=3)
    >>> halves = [jp.statistics(recipe, x[half::2], y[half::2]) for half in (0, 1)]
    >>> jp.from_statistics(recipe, jp.merge(*halves)).means.shape
    (3, 4)
    """
    _need_mixture(source)
    data = read_labelled(source, x, y, weights)
    if len(data.schema.labels) == 0:
        raise ValueError("y holds no label of a row with weight. Declare the recipe's classes=.")
    units = data.choose_units()
    moments = data.rows(units).run(_collect, Start.of(source, None, units, data.schema))
    scatter = moments.scatter.rounded
    if not is_traced(scatter) and not np.isfinite(np.asarray(scatter)).all():
        raise data.blame()
    return Statistics(moments, units, data.schema)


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
    elif source.classes is not None:
        _need_same(Schema(source.classes, schema.columns, schema.names), schema)
    model, status = _estimate(Start.of(source, prior, statistics.units, schema), statistics.moments)
    report(status, None)
    return model


def _collect(rows: Rows, start: Start) -> Moments:
    return start.model().collect(rows)


@jax.jit
def _merge(left: Statistics, right: Statistics) -> Statistics:
    _need_form(left.moments, right.moments.scatter.rounded.shape)
    # The heavier side's units suit most of the rows.
    heavier = left.weights.sum() >= right.weights.sum()
    units = jax.tree.map(lambda a, b: jnp.where(heavier, a, b), left.units, right.units)
    ours, theirs = (side.moments.mapped(*side.units.map_to(units)) for side in (left, right))
    return Statistics(ours.merge(theirs), units, left.schema)


@jax.jit
def _estimate(start: Start, moments: Moments) -> tuple[Mixture, Int[Array, ""]]:
    model = start.model()
    family = model.components
    _need_form(moments, (family.log_scales if family.shear is None else family.shear).shape)
    solution = solve(model.without_floor(), moments)
    imprecise = Status.IMPRECISE.when(solution.rounding > _TOLERABLE_ROUNDING)
    return solution.model, worst(solution.info().status, imprecise)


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


def _need_form(moments: Moments, shape: tuple[int, ...]) -> None:
    if moments.scatter.rounded.shape != shape:
        raise ValueError(
            "These statistics belong to another kind of model. Use one recipe for all."
        )
