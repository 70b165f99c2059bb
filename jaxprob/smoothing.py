"""The pseudo-counts that a prior adds, and the most probable probabilities given them."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxprob.distributions.conjugate import Conjugate
from jaxprob.numerics.safe import divide, floored_log
from jaxprob.numerics.status import Status
from jaxprob.priors import AnyPrior, Flat, Priors, Pseudocount, as_tuple, combine, select

# The Beta or the Dirichlet, whichever is conjugate to the probabilities at hand.
Kind = type | tuple[type, ...] | None


def reaches_counts(prior: AnyPrior, conjugate: Kind) -> bool:
    if isinstance(prior, Pseudocount):
        return prior.count is not None
    return conjugate is not None and isinstance(prior, conjugate)


def with_pseudocount(prior: Priors, conjugate: Kind) -> Priors:
    """Add the default of one pseudo-count, unless the prior has settled the matter."""
    if select(prior, Flat) or any(reaches_counts(each, conjugate) for each in as_tuple(prior)):
        return prior
    return combine(*as_tuple(prior), Pseudocount(1.0))


def pseudocounts(prior: Priors, conjugate: Kind, size: int) -> Float[Array, " size"]:
    """Return what is added to each count. A Beta or Dirichlet outranks a `Pseudocount`."""
    reaching = [each for each in as_tuple(prior) if reaches_counts(each, conjugate)]
    extras = [
        jnp.abs(each.signed_concentration) - 1 for each in reaching if isinstance(each, Conjugate)
    ]
    extras = extras or [each.count for each in select(prior, Pseudocount) if each.count is not None]
    return _total(extras, size, "outcomes. Give one number for all, or declare levels= to match")


def class_pseudocounts(prior: Priors, classes: int) -> Float[Array, " K"]:
    asked = [each.proportions for each in select(prior, Pseudocount)]
    return _total([each for each in asked if each is not None], classes, "classes")


def most_probable(
    counts: Float[Array, "... K"],
    extra: Array,
    add_up: Callable[[Array], Array] = lambda values: values.sum(-1, keepdims=True),
    possible: ArrayLike = True,
) -> tuple[Array, Int[Array, ""]]:
    """Return floored log shares, equal if nothing is known, and whether there was a mode.

    `add_up` gives each entry the total of the outcomes that it competes with.
    """
    totals = jnp.where(possible, counts + extra, 0)
    even = jnp.broadcast_to(possible, totals.shape).astype(totals.dtype)
    blank = (add_up(counts) == 0) & (add_up(jnp.maximum(totals, 0)) == 0)
    totals = jnp.where(blank, even, totals)
    shares = jnp.where(totals < 0, -1, divide(totals, add_up(totals)))
    return floored_log(jnp.maximum(shares, 0)), Status.NO_MODE.when(shares < 0)


def _total(extras: list[Array], size: int, what: str) -> Float[Array, " size"]:
    for extra in extras:
        if extra.shape not in ((), (size,)):
            raise ValueError(f"The prior has shape {extra.shape}, but there are {size} {what}.")
    return sum(extras, jnp.zeros(size))
