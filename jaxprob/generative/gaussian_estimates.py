"""Gaussian components from their moments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.data.units import Units
from jaxprob.generative.covariances import Covariances
from jaxprob.generative.gaussians import Gaussians
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.safe import divide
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
    refuse_others,
    select,
)

RELATIVE_FLOOR = 1e-6


class Estimate(NamedTuple):
    """`rounding` is the relative error that the moments' own rounding leaves in the covariances."""

    family: Gaussians
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    singular: Bool[Array, ""]
    rounding: Float[Array, ""]


def estimate(
    family: Gaussians, moments: Moments, prior: Priors, units: Units, whitened: bool
) -> Estimate:
    """Estimate from `collect`'s moments or, if `whitened`, refine from `collect_whitened`'s."""
    weight = moments.weight.total
    # A class with no rows copies the largest, so that its tiny proportion always decides.
    source = jnp.where(weight > 0, jnp.arange(len(weight)), weight.argmax())
    means = family.means if whitened else moments.mean.total[source]
    divisors = weight - (weight > 0) if family.unbiased else weight
    if family.form == "tied":
        weight, divisors, source = weight.sum()[None], divisors.sum()[None], jnp.zeros(1, int)

    frame = jax.lax.stop_gradient(family.whitening()) if whitened else None
    scatter = Covariances(moments.scatter.total, frame)
    per_class = divisors.reshape(-1, *[1] * (scatter.values.ndim - 1))
    covariances = scatter._replace(values=divide(scatter.values, per_class)[source])
    for shrinkage in select(prior, Shrinkage):
        toward = _target(family, shrinkage)
        shares = divisors / divisors.sum()
        covariances = covariances.shrunk(shrinkage.amount, toward, shares, units.scale)

    floor = floor_in(units, prior)
    variances = covariances.variances() + floor
    # Below this, a variance is rounding. Adding it keeps even a singular fit finite.
    guard = (16 * epsilon()) ** 2 * _first_positive(variances, jnp.ptp(means, 0) ** 2)
    whitening, failed = covariances.plus_variances(floor + guard).whitening()
    family = family.with_whitening(means, whitening)

    precisions = family.precisions()
    inflation = 0 if family.form == "diag" else (variances * precisions).max()
    return Estimate(
        family,
        (weight * family.log_peaks() - scatter.whitened_trace(whitening) / 2).sum(),
        worst(
            Status.TOO_FEW_ROWS.when((weight > 0) & (divisors <= 0)),
            Status.IMPRECISE.when(False if whitened else moments.blurred()),
        ),
        singular=failed.any() | (guard * precisions > 0.01).any(),
        rounding=jnp.where(failed.any(), 1, epsilon() * inflation),
    )


def with_floor(prior: Priors, moments: Moments, units: Units) -> Priors:
    if select(prior, Flat) or select(prior, Floor):
        return prior
    variances = _first_positive(moments.within_variance(), moments.total_variance())
    return combine(*as_tuple(prior), Floor(RELATIVE_FLOOR * variances, units.scale))


def without_floor(prior: Priors) -> Priors:
    return combine(*(each for each in as_tuple(prior) if not isinstance(each, Floor)))


def floor_in(units: Units, prior: Priors) -> Float[Array, " d"]:
    floors = (floor.variances * (floor.unit / units.scale) ** 2 for floor in select(prior, Floor))
    return sum(floors, jnp.zeros_like(units.scale))


def check_prior(family: Gaussians, prior: Priors) -> None:
    refuse_others(prior, Shrinkage, Floor, remedy="Gaussian models take Shrinkage or Flat.")
    for shrinkage in select(prior, Shrinkage):
        toward = _target(family, shrinkage)
        if (family.form, toward) in (("tied", "pooled"), ("diag", "diagonal")):
            raise ValueError(
                f"prior Shrinkage(toward={toward!r}) reaches no part of this model, whose "
                f"covariance is {toward} already. Choose another target."
            )


def _target(family: Gaussians, shrinkage: Shrinkage) -> Target:
    return shrinkage.toward or ("diagonal" if family.form == "tied" else "pooled")


def _first_positive(first: Array, second: Array) -> Array:
    return jnp.where(first > 0, first, jnp.where(second > 0, second, 1))
