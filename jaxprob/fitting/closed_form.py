"""Fitting a model from its statistics."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.classifier import Classifier, Estimate
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.model import Conditional
from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.fitting.kernel_fit import finish_kernels
from jaxprob.fitting.least_squares import fit_least_squares
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.monitor import Monitor
from jaxprob.fitting.recipe import Start
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.status import Status, data_status, worst
from jaxprob.numerics.sums import all_finite
from jaxprob.numerics.tracing import any_in_batch, branch, epsilon, under_transformation


class ClosedForm(Method):
    """Estimate from one pass; two if cells are missing or columns are nearly collinear."""

    def fits(self, model: Classifier) -> bool:
        if isinstance(model, Conditional) and model.schema.labels.real:
            return isinstance(model.function, Linear)
        return isinstance(model, Mixture) or model.schema.is_table

    def run(self, rows: Rows, start: Start, monitor: Monitor) -> tuple[Any, Info]:
        if start.shape.schema.labels.real:
            return fit_least_squares(rows, start)
        if start.shape.schema.has_kernels:
            return _fit_kernels(rows.resident(), start)
        if start.may_have_gaps and not under_transformation():
            # Missing cells are rare, and looking for them costs as much as the rest of a pass.
            model, info = rows.run(_complete_pass, start)[:2]
            if np.asarray(info.status) != Status.BAD_INPUT:
                return model, info
        model, info, first, rough = rows.run(_first_pass, start)
        if rough is None:
            return model, info
        plain = model, info._replace(statistics=None)
        model, last = branch(rough, lambda: rows.run(_second_pass, model, first), lambda: plain)
        return model, last._replace(statistics=info.statistics)


def solve(model: Classifier, summary: Any) -> tuple[Estimate, Float[Array, " K"]]:
    """Return the best model for a summary, and each class's weight."""
    found, weights = model.with_default_prior(summary).estimate(summary)
    finite = all_finite(summary) & ~jnp.isnan(found.log_likelihood)
    return found._replace(status=worst(found.status, data_status(weights, finite))), weights


def conclude(found: Estimate, weights: Float[Array, " K"]) -> tuple[Any, Info]:
    objective = found.log_likelihood + found.fitted.log_prior(weights)
    status = worst(found.status, Status.SINGULAR.when(found.singular))
    return found.fitted, Info.of_one_step(status, objective)


@jax.jit
def _fit_kernels(rows: DeviceRows, start: Start) -> tuple[Mixture, Info]:
    model = start.model()
    model = model.replace(components=model.components.with_points(rows.whole()))
    found, weights = solve(model, model.collect(rows))
    return finish_kernels(found.fitted, rows, weights, conclude(found, weights)[1].status)


def _first_pass(rows: Rows, start: Start) -> tuple:
    model = start.model()
    return _estimate(model, model.collect(rows))


def _complete_pass(rows: Rows, start: Start) -> tuple:
    model = start.model()
    return _estimate(model, model.collect(rows, complete=True))


def _second_pass(rows: Rows, model: Any, first: tuple[Array, Array]) -> tuple[Mixture, Info]:
    # The first estimate is only a frame for the second, whose derivative does not depend on it.
    family = jax.lax.stop_gradient(model.components)
    model = model.replace(components=family)
    moments = rows.fold(Gaussians.collect_whitened, family, block=family.collecting_block)
    return _refine(model, moments, *first)


@jax.jit
def _estimate(model: Classifier, summary: Any) -> tuple:
    found, weights = solve(model, summary)
    model, info = conclude(found, weights)
    info = info if model.schema.is_table else info.keeping(model, summary)
    if found.rounding is None:
        return model, info, None, None
    return model, info, (weights, found.status), any_in_batch(found.rounding > epsilon() ** 0.6)


@jax.jit
def _refine(model: Any, moments: Moments, weights: Array, status: Array) -> tuple[Mixture, Info]:
    found = model.components.estimate(moments, model.prior, model.units.scale, whitened=True)
    return conclude(model.with_components(found, weights)._replace(status=status), weights)
