"""Priors, and the estimators that take their place."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from equinox import field
from jaxtyping import Array, ArrayLike, Float

from jaxprob.distributions.conjugate import Conjugate
from jaxprob.numerics.module import Module
from jaxprob.numerics.tracing import is_traced

Target = Literal["pooled", "diagonal", "spherical"]


class Prior(Module):
    """A prior on some parts of a model. It replaces the default on those parts alone."""

    def __repr__(self) -> str:
        known = all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(self))
        return describe(self) if known else super().__repr__()


AnyPrior = Prior | Conjugate
Priors = AnyPrior | tuple[AnyPrior, ...]
P = TypeVar("P", bound=AnyPrior)


class Flat(Prior):
    """No prior on any part that no other prior in the tuple reaches: maximum likelihood."""


class L2(Prior):
    """Add -(precision / 2) ‖w‖² to the summed log-likelihood: scikit-learn's C is 1 / precision.

    `precision` is a number, or one for each column. The intercept is free, unless `intercept` is
    True (the same precision) or a precision of its own. The coefficients w are in the user's
    units, or per `unit` of each column where that is given.

    >>> model, info = jp.fit(jp.logistic(), x, y, prior=jp.L2(1.0))
    """

    precision: Float[Array, "..."]
    intercept: Float[Array, ""]
    unit: Float[Array, " d"] | None

    def __init__(
        self, precision: ArrayLike, intercept: ArrayLike = False, unit: Array | None = None
    ) -> None:
        self.precision = _within(precision, "L2's precision", np.inf, most_axes=1)
        asked = precision if intercept is True else intercept
        self.intercept = _within(asked, "L2's intercept precision", np.inf)
        self.unit = unit


class Pseudocount(Prior):
    """Add `count` to every count of a feature's outcomes: scikit-learn's alpha.

    Class counts get none, unless `proportions` is True (the same count), a count of its own, or
    one for each class.

    >>> model, info = jp.fit(jp.naive_bayes("bernoulli"), x > 3, y, prior=jp.Pseudocount(0.5))
    """

    count: Float[Array, ""] | None
    proportions: Float[Array, "..."] | None

    def __init__(self, count: ArrayLike | None = None, proportions: Any = False) -> None:
        asked = count if proportions is True else None if proportions is False else proportions
        if count is None and asked is None:
            raise TypeError("Pseudocount needs a count, or a count for proportions=.")
        self.count = None if count is None else _within(count, "Pseudocount's count", np.inf)
        self.proportions = None if asked is None else _within(asked, "proportions", np.inf, 1)


class Shrinkage(Prior):
    """Estimate each covariance as (1 - amount) · its own + amount · a simpler one.

    `toward` is "pooled" (over classes), "diagonal" (its own variances) or "spherical" (their
    mean, in the user's units). It defaults to "diagonal" for LDA, and to "pooled" otherwise.
    Several apply in turn, so pooled and then spherical is Friedman's regularised discriminant.

    >>> model, info = jp.fit(jp.qda(), x, y, prior=jp.Shrinkage(0.1, toward="pooled"))
    """

    amount: Float[Array, ""]
    toward: Target | None = field(static=True)

    def __init__(self, amount: ArrayLike, toward: Target | Literal["diag"] | None = None) -> None:
        if toward not in (None, "pooled", "diagonal", "diag", "spherical"):
            raise ValueError(f"toward must be 'pooled', 'diagonal' or 'spherical', not {toward!r}.")
        self.amount = _within(amount, "Shrinkage's amount", 1)
        self.toward = "diagonal" if toward == "diag" else toward


class Floor(Prior):
    """The default prior of Gaussians: `variances`, per `unit` squared, added to each covariance.

    Each row of class k adds -tr(Σₖ⁻¹ diag(variances)) / 2 to the objective.
    """

    variances: Float[Array, " d"]
    unit: Float[Array, " d"]


def as_tuple(prior: Priors | None) -> tuple[AnyPrior, ...]:
    priors = () if prior is None else tuple(prior) if isinstance(prior, tuple | list) else (prior,)
    for each in priors:
        if not isinstance(each, AnyPrior):
            raise TypeError(f"prior must be like jp.L2(1.0), or a tuple of such; got {each!r}.")
    return priors


def describe(prior: AnyPrior) -> str:
    """Name a prior, with its strength if that is one number."""
    if isinstance(prior, Floor) or (isinstance(prior, L2) and prior.unit is not None):
        return "covariance floor" if isinstance(prior, Floor) else "L2, scaled to the columns"
    strengths = [f"{float(leaf):g}" for leaf in jax.tree.leaves(prior)[:1] if np.ndim(leaf) == 0]
    return f"{type(prior).__name__}({''.join(strengths)})"


def select(prior: Priors, kind: type[P]) -> list[P]:
    return [each for each in as_tuple(prior) if isinstance(each, kind)]


def combine(*priors: AnyPrior) -> Priors:
    return priors[0] if len(priors) == 1 else priors


def refuse_unreached(prior: Priors, reaches: Callable[[AnyPrior], bool], remedy: str) -> None:
    for each in as_tuple(prior):
        if not isinstance(each, Flat) and not reaches(each):
            raise ValueError(f"prior {type(each).__name__} reaches no part of this model. {remedy}")


def _within(value: Any, name: str, largest: float, most_axes: int = 0) -> Any:
    """Check a number. As an array it is data, so a new value needs no new compilation."""
    if isinstance(value, int | float) and 0 <= value < largest:
        return np.asarray(value, float)
    value = (jnp if is_traced(value) else np).asarray(value, float)
    if value.ndim > most_axes:
        raise ValueError(f"{name} must be a number, not an array of shape {value.shape}.")
    valid = (value >= 0) & (value <= largest) & (value < np.inf)
    if is_traced(value):
        return jnp.where(valid, value, jnp.nan)
    if not valid.all():
        bounds = "finite and not negative" if largest == np.inf else f"from 0 to {largest}"
        raise ValueError(f"{name} must be {bounds}, but it is {value}.")
    return value
