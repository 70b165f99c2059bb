"""What the iterative methods share: from a starting model to a fitted one."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxprob.classifier import Classifier
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import BernoulliLink, SoftmaxLink
from jaxprob.conditional.model import Conditional
from jaxprob.data.parted_rows import Resident
from jaxprob.data.rows import Rows
from jaxprob.distributions.base import positive, positive_count
from jaxprob.fitting.charted_problems import LinearProblem, TreeProblem
from jaxprob.fitting.charts import TreeChart
from jaxprob.fitting.implicit import with_derivative, without_derivative
from jaxprob.fitting.logistic_problem import LogisticProblem
from jaxprob.fitting.loop import Outcome, Stepper, minimise
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.monitor import Monitor
from jaxprob.fitting.problem import Position, Problem
from jaxprob.fitting.recipe import Recipe, Start
from jaxprob.fitting.separation import is_separated
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.status import Status, data_status, worst
from jaxprob.numerics.sums import all_finite
from jaxprob.numerics.tracing import epsilon, is_traced

# Terms of a logit with larger rounding errors can move a probability by 1e-3.
_TOLERABLE_ROUNDING = 7e-4


class Iterative(Method):
    """A method that follows gradients. If `conditional`, it fits a `Mixture` to p(y | x)."""

    conditional: bool = eqx.field(static=True, default=False, kw_only=True)

    def fits(self, model: Classifier) -> bool:
        return not (model.schema.is_table or model.schema.has_kernels)

    @abc.abstractmethod
    def solve(
        self, problem: Problem, position: Position, key: PRNGKeyArray, monitor: Monitor
    ) -> Outcome: ...

    def reaches_optimum(self, problem: Problem) -> bool:
        """Tell whether it ends where the gradient vanishes."""
        return problem.smooth

    def run(self, rows: Rows, start: Start, monitor: Monitor) -> tuple[Any, Info]:
        program = _fit_mixture if isinstance(start.source, Mixture) else _fit_conditional
        return program(self, rows.resident(snug=start.has_features), start, monitor)


class Converging(Iterative):
    """A method that passes over all the rows at each step, until it is at the optimum."""

    max_steps: eqx.AbstractVar[int]
    gap: eqx.AbstractVar[Any]

    def __check_init__(self) -> None:
        positive_count(self.max_steps, "max_steps")

    @abc.abstractmethod
    def stepper(self, problem: Problem) -> Stepper: ...

    def solve(
        self, problem: Problem, position: Position, key: PRNGKeyArray, monitor: Monitor
    ) -> Outcome:
        return minimise(self.stepper(problem), position, self.max_steps, monitor, self.gap)

    def run(self, rows: Rows, start: Start, monitor: Monitor) -> tuple[Any, Info]:
        model, info = super().run(rows, start, monitor)
        if self.gap is not None and not is_traced(info.gap) and np.isinf(info.gap):
            raise ValueError(
                "gap needs a certificate, which holds only for logistic() or svm() with a penalty "
                "on every parameter: prior=jp.L2(precision, intercept=True). Or leave gap out."
            )
        return model, info


def read_gap(gap: Any) -> Array | None:
    return None if gap is None else positive(gap, "gap")


def problem_of(model: Conditional, rows: Resident, summary: Moments) -> Problem:
    """Return the problem of a model without features."""
    if not isinstance(model.function, Linear):
        return TreeProblem.of(TreeChart.of(model, True, 0), rows, summary.weight.total[:, 0])
    if type(model.link) in (BernoulliLink, SoftmaxLink):
        return LogisticProblem.of(model, rows, summary)
    return LinearProblem.of(model, rows, summary)


@jax.jit
def _fit_conditional(method: Iterative, rows: Resident, start: Start, monitor: Monitor) -> tuple:
    model, rows = start.with_features(rows)
    may_separate = model.prior != () and not model.link.lacks_probabilities
    summary = model.inner.collect(rows)
    weights = jax.lax.stop_gradient(summary.weight.total[:, 0])
    fresh = isinstance(start.source, Recipe)
    model = model.with_default_prior(summary)
    model = model.neutral(summary, start.key_for("weights")) if fresh else model
    model = model.replace(link=model.link.for_classes(weights))
    inner = model.inner.replace(link=model.link.for_fitting())
    problem = problem_of(inner, rows, summary)

    fixed, warm = jax.lax.stop_gradient((problem, inner))
    position = (
        fixed.null_position if fresh or isinstance(fixed, TreeProblem) else _warm_start(fixed, warm)
    )
    outcome, position, loss = _solve(method, problem, position, start, monitor)
    inner, weight = problem.fitted(inner, position), summary.weight.total.sum()
    link, objective = model.link.profiled(inner.link, loss, weight)

    useful = loss <= fixed.null_loss * (1 + 1e-3)  # rounding is not to blame for a divergence
    linear = isinstance(inner.function, Linear)
    status = worst(
        Status.NOT_CONVERGED.when(~outcome.converged),
        Status.IMPRECISE.when(linear and useful & _is_imprecise(inner.linear, inner, summary)),
        Status.SEPARATED.when(may_separate and is_separated(fixed, outcome)),
        data_status(weights, all_finite((summary, model.prior))),
    )
    history = model.link.profiled(inner.link, outcome.losses, weights.sum())[1]
    info = Info.of(status, outcome.steps, history)._replace(
        objective=objective, gap=outcome.certified
    )
    return model.replace(function=inner.function, link=link), info


@jax.jit
def _fit_mixture(method: Iterative, rows: Resident, start: Start, monitor: Monitor) -> tuple:
    model = start.model()
    survey = model.survey(rows, by_class=False)
    labelled, hidden = survey.weights.total[:-1], survey.weights.total[-1]
    weights = labelled + hidden / len(labelled)
    problem = TreeProblem.of(
        TreeChart.of(model, method.conditional, start.shape.gaps), rows, weights
    )
    outcome, position, loss = _solve(method, problem, problem.null_position, start, monitor)
    status = worst(
        Status.NOT_CONVERGED.when(~outcome.converged),
        data_status(weights, all_finite(survey) & ((hidden == 0) | (not method.conditional))),
    )
    info = Info.of(status, outcome.steps, -outcome.losses)._replace(objective=-loss)
    return problem.fitted(model, position), info


def _solve(
    method: Iterative, problem: Problem, position: Position, start: Start, monitor: Monitor
) -> tuple[Outcome, Position, Array]:
    """Return the outcome, and its position and loss as functions of the problem."""
    method, fixed, position = jax.lax.stop_gradient((method, problem, position))
    outcome = method.solve(fixed, position, start.key_for("batches"), monitor)
    attach = with_derivative if method.reaches_optimum(problem) else without_derivative
    return outcome, *attach(problem, outcome.position, outcome.losses[-1])


def _warm_start(problem: Problem, model: Conditional) -> Position:
    """Start from the model, unless it is worse than knowing nothing."""
    position = problem.locate(model)
    return jnp.where(
        problem.evaluate(position)[0] < problem.null_loss, position, problem.null_position
    )


def _is_imprecise(function: Linear, model: Conditional, moments: Moments) -> Bool[Array, ""]:
    sizes = jnp.sqrt(moments.total_variance() + moments.overall_mean() ** 2)
    placed = function.placed(model.units)
    terms = jnp.abs(jnp.column_stack([placed.weights * sizes, placed(0 * sizes[None])]))
    # Rounding matters only where terms cancel, which takes two large ones.
    second = jnp.where(jnp.arange(terms.shape[1]) == terms.argmax(1)[:, None], 0, terms).max()
    if function.bias is None:  # then the offsets' terms cancel too
        second += jnp.abs(function.weights * model.units.offset).max()
    return (epsilon() * second > _TOLERABLE_ROUNDING) | moments.blurred().any()
