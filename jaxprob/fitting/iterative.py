"""What the iterative methods share: from a starting model to a fitted one."""

import abc
import numbers

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxprob.classifier import Classifier
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.model import Conditional
from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.data.schema import Schema
from jaxprob.fitting.coordinates import Position
from jaxprob.fitting.implicit import with_derivative
from jaxprob.fitting.loop import Stepper, minimise
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.problem import Problem
from jaxprob.fitting.recipe import Recipe, Start
from jaxprob.fitting.separation import is_separated
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.status import Status, data_status, worst
from jaxprob.numerics.sums import all_finite
from jaxprob.numerics.tracing import epsilon

# Terms of a logit with larger rounding errors can move a probability by 1e-3.
_TOLERABLE_ROUNDING = 7e-4


class Iterative(Method):
    """A method that steps toward the optimum of a `Conditional`."""

    max_steps: eqx.AbstractVar[int]

    def __check_init__(self) -> None:
        if not isinstance(self.max_steps, numbers.Integral) or self.max_steps < 1:
            raise ValueError(f"max_steps must be a positive whole number, not {self.max_steps!r}.")

    def fits(self, kind: type[Classifier], schema: Schema) -> bool:
        return issubclass(kind, Conditional) and not schema.is_table

    @abc.abstractmethod
    def stepper(self, problem: Problem) -> Stepper: ...

    def run(self, rows: Rows, start: Start, progress: bool) -> tuple[Conditional, Info]:
        return _fit(self, rows.resident(), start, progress)


@jax.jit(static_argnums=3)
def _fit(method: Iterative, rows: DeviceRows, start: Start, progress: bool) -> tuple:
    model = start.model()
    may_separate = model.prior != ()
    summary = model.collect(rows)
    model = model.with_default_prior(summary)
    problem = Problem.of(model, rows, summary)

    fixed, warm = jax.lax.stop_gradient((problem, model))
    position = fixed.null_position if isinstance(start.source, Recipe) else _warm_start(fixed, warm)
    outcome = minimise(method.stepper(fixed), position, method.max_steps, progress)
    position, loss = with_derivative(problem, outcome.position, outcome.losses[-1])
    function = problem.coordinates.function(position, like=model.linear)

    useful = loss <= fixed.null_loss * (1 + 1e-3)  # rounding is not to blame for a divergence
    status = worst(
        Status.NOT_CONVERGED.when(~outcome.converged),
        Status.IMPRECISE.when(useful & _is_imprecise(function, model, summary)),
        Status.SEPARATED.when(may_separate and is_separated(fixed, outcome)),
        data_status(
            fixed.class_weights, all_finite(summary) & jnp.isfinite(fixed.precisions).all()
        ),
    )
    info = Info.of(status, outcome.steps, -outcome.losses)._replace(objective=-loss)
    return model.replace(function=function), info


def _warm_start(problem: Problem, model: Conditional) -> Position:
    """Start from the model, unless it is worse than knowing nothing."""
    position = problem.coordinates.locate(model)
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
