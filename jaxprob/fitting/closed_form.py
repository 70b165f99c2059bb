"""Fitting a generative classifier from its statistics."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.classifier import Classifier
from jaxprob.data.rows import Rows
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.recipe import Start
from jaxprob.generative.gaussian_estimates import Estimate, estimate
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.safe import floored_log
from jaxprob.numerics.status import Status, data_status, worst
from jaxprob.numerics.tracing import any_in_batch, branch, epsilon


class ClosedForm(Method):
    """Estimate from one pass over the rows, or two if columns are nearly collinear."""

    fits: ClassVar[type[Classifier]] = Mixture

    def run(self, rows: Rows, start: Start, progress: bool) -> tuple[Mixture, Info]:
        model, info, first, rough = rows.run(_first_pass, start)
        if rough is None:
            return model, info
        return branch(rough, lambda: rows.run(_second_pass, model, first), lambda: (model, info))


class Solution(NamedTuple):
    model: Mixture
    class_weights: Float[Array, " K"]
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    singular: Bool[Array, ""]
    rounding: Float[Array, ""]

    def info(self) -> Info:
        model, weights = self.model, self.class_weights
        proportions = jnp.where(weights > 0, jax.nn.log_softmax(model.logits), 0)
        levels = (weights * (proportions + model.log_jacobian())).sum()
        objective = self.log_likelihood + levels + model.log_prior(weights)
        status = worst(
            self.status,
            Status.SINGULAR.when(self.singular),
            data_status(weights, jnp.isfinite(self.log_likelihood) & ~jnp.isnan(objective)),
        )
        return Info.of(status, jnp.int32(1), objective[None])


def solve(model: Mixture, moments: Moments) -> Solution:
    """Return the best model for these moments."""
    model, weights = model.with_default_prior(moments), moments.weight.total
    found = estimate(model.components, moments, model.prior, model.units, whitened=False)
    status = found.status
    if model.given_proportions:
        status = worst(status, Status.TOO_FEW_ROWS.when((weights == 0) & (model.logits > -jnp.inf)))
    else:
        model = model.replace(logits=floored_log(weights / weights.sum()))
    return _solution(model, weights, found, status)


def _first_pass(rows: Rows, start: Start) -> tuple:
    model = start.model()
    return _estimate(model, model.collect(rows))


def _second_pass(rows: Rows, model: Mixture, first: tuple[Array, Array]) -> tuple[Mixture, Info]:
    family = model.components
    moments = rows.fold(Gaussians.collect_whitened, family, block=family.collecting_block)
    return _refine(model, moments, *first)


@jax.jit
def _estimate(model: Mixture, moments: Moments) -> tuple:
    found = solve(model, moments)
    if model.components.form == "diag":
        return found.model, found.info(), None, None
    rough = any_in_batch(found.rounding > epsilon() ** 0.6)
    return found.model, found.info(), (found.class_weights, found.status), rough


@jax.jit
def _refine(model: Mixture, moments: Moments, weights: Array, status: Array) -> tuple:
    found = estimate(model.components, moments, model.prior, model.units, whitened=True)
    solution = _solution(model, weights, found, status)
    return solution.model, solution.info()


def _solution(model: Mixture, weights: Array, found: Estimate, status: Array) -> Solution:
    model = model.replace(components=found.family)
    return Solution(model, weights, found.log_likelihood, status, found.singular, found.rounding)
