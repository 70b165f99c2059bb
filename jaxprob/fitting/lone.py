"""Fitting one distribution to its own values."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, polygamma
from jaxtyping import Array, Float

from jaxprob.data.labels import Labels, as_label_array
from jaxprob.distributions.base import Distribution
from jaxprob.distributions.bernoulli import Bernoulli, Binomial, Geometric
from jaxprob.distributions.beta import Beta
from jaxprob.distributions.categorical import Categorical
from jaxprob.distributions.conjugate import Conjugate
from jaxprob.distributions.counted import Counted
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.distributions.gaussian import Gaussian
from jaxprob.distributions.kde import KDE
from jaxprob.distributions.multinomial import Multinomial
from jaxprob.distributions.observations import Observations
from jaxprob.distributions.poisson import Poisson
from jaxprob.distributions.product import Product
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.method import Info
from jaxprob.fitting.monitor import QUIET
from jaxprob.fitting.recipe import Start
from jaxprob.generative.building import blank_mixture
from jaxprob.generative.gaussians import Gaussians
from jaxprob.lone_objectives import Sample, conjugate_of, log_prior, resolve_prior
from jaxprob.numerics.linalg import diagonal, invert_lower
from jaxprob.numerics.safe import divide
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import epsilon, is_traced
from jaxprob.priors import Priors
from jaxprob.smoothing import most_probable, pseudocounts

_NEWTON_STEPS = 50


def is_distribution(source: Any) -> bool:
    return isinstance(source, Distribution) or (
        isinstance(source, type) and issubclass(source, Distribution)
    )


def fit_distribution(source: Any, x: Any, weights: Any, prior: Priors | None) -> tuple[Any, Info]:
    """Fit a distribution of this class or, given an instance, of its shape."""
    if source is KDE or isinstance(source, KDE):
        raise TypeError("A KDE is its points: write jp.KDE(x), or fit the recipe jp.kde().")
    family = _blank(source, x, weights) if isinstance(source, type) else source
    sample = Sample.read(family, x, weights)
    fitted, info = _fit(sample, resolve_prior(family, prior))
    sample.refuse_unsupported(x, failed=info.status == Status.BAD_INPUT.value)
    return fitted, info


def _fit(sample: Sample, prior: Priors) -> tuple[Any, Info]:
    family = sample.family
    if isinstance(family, Product):
        parts, infos = zip(*(_fit(part, prior) for part in sample.split()), strict=True)
        fitted = family.replace(parts=parts if isinstance(family.parts, tuple) else parts[0])
        objective = jnp.stack([info.objective for info in infos]).sum()
        return fitted, Info.of_one_step(worst(*(info.status for info in infos)), objective)
    if isinstance(family, Gaussian):
        return _fit_gaussian(sample, family, prior)
    fitted, status = _estimate(family, sample.fold(_summarise), prior)
    return fitted, _conclude(fitted, status, sample._replace(family=fitted).log_likelihood(), prior)


def _blank(kind: type, x: Any, weights: Any) -> Distribution:
    if kind in (Binomial, Product) or (kind is Categorical and is_traced(x)):
        raise ValueError(
            f"The shape of a {kind.__name__} cannot be read from this x. Give fit an instance, "
            "such as jp.Binomial(10, 0.0) or jp.Categorical(jnp.zeros(3))."
        )
    shape = np.shape(x)[1:]
    if kind is Categorical:
        values = as_label_array(x)
        counted = None if weights is None or is_traced(weights) else np.asarray(weights)
        if counted is not None and counted.shape != values.shape[:1]:
            counted = None  # reading the sample names the mismatch
        repeated = None if counted is None else counted.repeat(math.prod(shape))
        labels = Labels.find(values.ravel(), repeated)
        if len(labels) == 0:
            raise ValueError("x holds no label with weight. A fit needs at least one.")
        return Categorical(np.zeros((*shape, len(labels))), labels)
    ones = np.ones(shape)
    if kind is Gaussian and shape:
        return Gaussian(ones, covariance=ones[..., None] * np.eye(shape[-1]))
    blanks = {
        Gaussian: lambda: Gaussian(0, scale=1),
        Multinomial: lambda: Multinomial(None, ones),
        Beta: lambda: Beta(ones, ones),
    }
    if kind not in (*blanks, Bernoulli, Geometric, Poisson, Dirichlet):
        raise TypeError(f"A {kind.__name__} cannot be fitted.")
    return blanks[kind]() if kind in blanks else kind(ones)


def _summarise(family: Any, seen: Observations) -> tuple[Sum, Sum]:
    if isinstance(family, Counted):
        sums = seen.tally(family)
    elif isinstance(family, Conjugate):
        sums = weighted_log(seen.weights[..., None], family.logs(seen.x)).sum(0)
    else:
        sums = (seen.weights * seen.x).sum(0)
    return Sum.of(sums), Sum.of(seen.weights.sum(0))


@jax.jit
def _estimate(family: Any, summary: tuple[Sum, Sum], prior: Priors) -> tuple[Any, Array]:
    sums, weight = (part.total for part in summary)
    if isinstance(family, Counted):
        extra = pseudocounts(prior, conjugate_of(family), sums.shape[-1])
        logs, status = most_probable(sums, extra)
        fitted = family.with_outcome_logs(logs)
    elif isinstance(family, Conjugate):
        alpha, status = _concentration(sums / weight[..., None])
        fitted = family.replace(signed_concentration=alpha)
    else:
        rate = divide(sums + pseudocounts(prior, None, 1)[0], weight)
        fitted, status = family.replace(signed_rate=rate), Status.OK.when(False)
    empty = Status.TOO_FEW_ROWS.when(weight == 0)
    return fitted, worst(status, empty, Status.BAD_INPUT.when(jnp.isnan(weight)))


@jax.jit
def _conclude(fitted: Any, status: Array, log_likelihood: Array, prior: Priors) -> Info:
    return Info.of_one_step(status, log_likelihood + log_prior(fitted, prior))


def _concentration(mean_logs: Float[Array, "... K"]) -> tuple[Array, Array]:
    """Solve ψ(αₖ) - ψ(Σα) = mean_logsₖ by Newton's method, whose Hessian inverts in O(K)."""
    centre = jnp.exp(mean_logs)
    spread = 1 - centre.sum(-1, keepdims=True)
    start = 0.5 + centre * (centre.shape[-1] - 1) / (2 * jnp.maximum(spread, epsilon()))

    def step(alpha: Array, _: None) -> tuple[Array, Array]:
        total = alpha.sum(-1, keepdims=True)
        slope, curve = mean_logs - digamma(alpha) + digamma(total), polygamma(1, alpha)
        slack = 1 / polygamma(1, total) - (1 / curve).sum(-1, keepdims=True)
        change = (slope + (slope / curve).sum(-1, keepdims=True) / slack) / curve / alpha
        return alpha * jnp.exp(change.clip(-1, 1)), jnp.abs(change).max()

    alpha, changes = jax.lax.scan(step, start, length=_NEWTON_STEPS)
    return alpha, worst(
        Status.NOT_CONVERGED.when(~(changes[-1] < 1e-2) | (spread < 300 * epsilon()).any()),
        Status.NO_MODE.when(jnp.isinf(mean_logs)),
    )


def _fit_gaussian(sample: Sample, family: Gaussian, prior: Priors) -> tuple[Gaussian, Info]:
    """Fit a mixture of one class, which has the floor and the care that float32 needs."""
    if family.event_shape and family.batch_shape:
        raise ValueError("Fit one multivariate Gaussian at a time, or a batch under jax.vmap.")
    data = sample.continuous(complete=bool(family.event_shape))
    units, form = data.choose_units(), "full" if family.event_shape else "diag"
    blank = blank_mixture(
        data.schema, units, Gaussians.standard(1, data.schema.columns, form, False)
    )
    start = Start.of(blank, sample.gaussian_prior(prior), units, data.schema)
    model, info = ClosedForm().run(data.rows(units), start, QUIET)
    return _as_gaussian(model, family), info


@jax.jit
def _as_gaussian(model: Any, like: Gaussian) -> Gaussian:
    component, scale, shape = model.components, model.units.scale, like.mean.shape
    log_scales, shear = component.log_scales[0] + jnp.log(scale), None
    if like.shear is not None:
        factor = invert_lower(component.whitening()[0])
        shear = jnp.tril(factor / diagonal(factor)[:, None], -1)
    mean = model.means[0].reshape(shape)
    return like.replace(location=mean, log_scales=log_scales.reshape(shape), shear=shear)
