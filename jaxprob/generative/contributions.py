"""Naive Bayes' log odds, column by column."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprob.classifier import Scorer
from jaxprob.generative.family import Family


class Contributions(Scorer):
    """Each cell's term in each class's log odds against the `reference`."""

    family: Family
    reference: int = eqx.field(static=True)
    takes_sparse: ClassVar[bool] = False

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "K d rows"]:
        terms = self.family.column_scores(x).mT
        base = terms[self.reference]
        # No kernel of either class may reach a cell, and then it favours neither.
        odds = jnp.where((terms == base) | jnp.isnan(x.T), 0, terms - base).clip(-1e30, 1e30)
        return jnp.where(jnp.isnan(self.family.scorer()(x)).any(0), jnp.nan, odds)


def by_row(terms: Float[Array, "K d rows"]) -> Float[Array, "rows K d"]:
    return jnp.moveaxis(terms, -1, 0)
