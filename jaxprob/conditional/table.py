"""The function that has its own outputs for every pattern of categories."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.conditional.function import Function
from jaxprob.conditional.links import Link
from jaxprob.data.blocks import Block
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.distributions.beta import Beta
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.numerics.groups import lookup
from jaxprob.numerics.safe import log_normalise
from jaxprob.numerics.sums import Sum
from jaxprob.priors import Priors, refuse_unreached, select
from jaxprob.smoothing import most_probable, pseudocounts, reaches_counts, with_pseudocount

_CONJUGATE = Beta, Dirichlet


class Table(Function):
    """A column of `outputs` for each slot of `patterns`, and a last one for unseen patterns."""

    outputs: Float[Array, "M slots+1"]
    patterns: Patterns

    def scorer(self, link: Link, prior: Priors, units: Units) -> Scorer:
        return _scorer(self, link, prior)

    def collect(self, rows: Rows, classes: int) -> Sum:
        return rows.fold(
            _count, self.patterns, np.arange(classes), block=self.patterns.counting_block
        )

    def with_default(self, prior: Priors, summary: Sum, units: Units) -> Priors:
        return with_pseudocount(prior, _CONJUGATE)

    def estimate(self, counts: Float[Array, "K slots"], link: Link, prior: Priors) -> Estimate:
        extra = _pseudocounts(prior, len(counts)) * (counts.sum(1) > 0)  # an empty class gets none
        counts = jnp.pad(counts.T, ((0, 1), (0, 0)))
        # With neither rows nor a prior, a pattern gets the class proportions.
        blank = (counts.sum(1, keepdims=True) == 0) & (extra == 0).all()
        logs, status = most_probable(jnp.where(blank, counts.sum(0), counts), extra)
        return Estimate(self.replace(outputs=link.outputs(logs.T)), (counts * logs).sum(), status)

    def log_prior(
        self, link: Link, prior: Priors, units: Units, class_weights: Array
    ) -> Float[Array, ""]:
        """Measure from the prior's mode, so that unseen patterns add nothing."""
        logs = log_normalise(link.logits(self.outputs)).T
        extra = _pseudocounts(prior, logs.shape[1]) * (class_weights > 0)
        return (extra * (logs - most_probable(0 * extra, extra)[0])).sum()

    def check(self, prior: Priors, classes: int) -> None:
        conjugate = _CONJUGATE if classes == 2 else Dirichlet
        remedy = "A table takes Pseudocount, Dirichlet, Flat or, for two classes, Beta."
        refuse_unreached(prior, lambda each: reaches_counts(each, conjugate), remedy)

    def count_parameters(self, classes: int) -> float:
        return float(self.patterns.cells) * (classes - 1)

    def movable(self) -> Self:
        return super().movable().replace(patterns=False)


class _Lookup(Scorer):
    patterns: Patterns
    logits: Float[Array, "slots+1 K"]
    unsmoothed: Bool[Array, ""]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        return self.with_fallback(x)[0]

    def with_fallback(self, x: Float[Array, "rows d"]) -> tuple[Scores, Bool[Array, " rows"]]:
        slots, valid = self.patterns.slots(x)
        unseen = slots == len(self.logits) - 1
        return jnp.where(valid, lookup(self.logits, slots).T, jnp.nan), unseen & self.unsmoothed


@jax.jit
def _scorer(table: Table, link: Link, prior: Priors) -> _Lookup:
    logits = link.logits(table.outputs)
    return _Lookup(table.patterns, logits.T, (_pseudocounts(prior, len(logits)) == 0).all())


def _pseudocounts(prior: Priors, classes: int) -> Float[Array, " K"]:
    if select(prior, Beta):  # its first outcome, success, is the second class
        return pseudocounts(prior, Beta, 2)[::-1]
    return pseudocounts(prior, Dirichlet, classes)


def _count(patterns: Patterns, classes: Array, block: Block) -> Sum:
    return patterns.count(block, len(classes))
