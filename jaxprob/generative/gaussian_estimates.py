"""Gaussian components from their moments."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.generative.covariances import Covariances
from jaxprob.generative.family import copied_classes
from jaxprob.numerics.moments import RELATIVE_FLOOR, Form, Moments
from jaxprob.numerics.safe import divide, first_positive
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.tracing import epsilon
from jaxprob.priors import (
    Flat,
    Floor,
    Priors,
    Shrinkage,
    Target,
    as_tuple,
    combine,
    select,
)


class Fitted(NamedTuple):
    """Covariances as their whitening, with what a fit should report of them."""

    means: Float[Array, "K d"]
    whitening: Array
    distances: Float[Array, ""]
    status: Int[Array, ""]
    singular: Bool[Array, ""]
    rounding: Float[Array, ""]


def estimate(
    moments: Moments,
    form: Form,
    unbiased: bool,
    spherical: bool,
    prior: Priors,
    scale: Array,
    frame: Array | None,
) -> Fitted:
    """Estimate from moments, which are those of `frame @ x` if that is given."""
    weight, means = moments.weight.total, moments.mean.total
    divisors = weight - (weight > 0) if unbiased else weight
    if form == "tied":
        weight, divisors = weight.sum(0, keepdims=True), divisors.sum(0, keepdims=True)
    scatter = Covariances(moments.scatter.total, frame)
    values = divide(scatter.values, divisors if form == "diag" else divisors[..., None])
    if spherical:
        cells = jnp.broadcast_to(divisors, values.shape).sum(1, keepdims=True)
        means = jnp.where(weight > 0, means, moments.overall_mean())
        own = divide(scatter.values.sum(1, keepdims=True), cells)
        values = jnp.where(cells > 0, own, moments.total_variance().mean()) * jnp.ones_like(values)
    elif form == "diag":  # a class that lacks a column gets what is known of it overall
        means = jnp.where(weight > 0, means, moments.overall_mean())
        values = jnp.where(weight > 0, values, moments.total_variance())
    else:  # a class with no rows must not look singular
        values = values[copied_classes(weight[:, 0] > 0, weight[:, 0])]
    covariances = scatter._replace(values=values)
    for shrinkage in select(prior, Shrinkage):
        toward, shares = shrinkage_target(form, shrinkage), divide(divisors, divisors.sum(0))
        covariances = covariances.shrunk(shrinkage.amount, toward, shares, scale)

    floor = floor_in(scale, prior)
    floor = floor.mean() if spherical else floor
    variances = covariances.variances() + floor
    # Below this, a variance is rounding. Adding it keeps even a singular fit finite.
    guard = (16 * epsilon()) ** 2 * first_positive(variances, moments.total_variance())
    whitening, failed = covariances.plus_variances(floor + guard).whitening()
    precisions = whitening**2 if form == "diag" else (whitening**2).sum(1)
    return Fitted(
        means,
        whitening,
        scatter.whitened_trace(whitening).sum(),
        worst(
            Status.TOO_FEW_ROWS.when((weight > 0) & (divisors <= 0)),
            Status.IMPRECISE.when(frame is None and moments.blurred()),
        ),
        singular=failed.any() | (guard * precisions > 0.01).any(),
        rounding=jnp.where(failed.any(), 1, epsilon() * (variances * precisions).max()),
    )


def with_floor(prior: Priors, moments: Moments, scale: Array, spherical: bool) -> Priors:
    if select(prior, Flat) or select(prior, Floor):
        return prior
    variances = moments.typical_variance(spherical)
    return combine(*as_tuple(prior), Floor(RELATIVE_FLOOR * variances, scale))


def without_floor(prior: Priors) -> Priors:
    return combine(*(each for each in as_tuple(prior) if not isinstance(each, Floor)))


def floor_in(scale: Float[Array, " d"], prior: Priors) -> Float[Array, " d"]:
    floors = (floor.variances * (floor.unit / scale) ** 2 for floor in select(prior, Floor))
    return sum(floors, jnp.zeros_like(scale))


def shrinkage_target(form: Form, shrinkage: Shrinkage) -> Target:
    return shrinkage.toward or ("diagonal" if form == "tied" else "pooled")
