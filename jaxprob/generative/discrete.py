"""What the families of counts and categories share."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxprob.classifier import Scorer, Scores
from jaxprob.data.blocks import Block, block_rows
from jaxprob.generative.family import Family, Scale
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.safe import divide
from jaxprob.numerics.sparse import Sparse, cellwise, class_sums, row_products
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import any_in_batch
from jaxprob.priors import AnyPrior, Priors, Pseudocount
from jaxprob.smoothing import reaches_counts, with_pseudocount

Validity = Callable[[Array], Bool[Array, "..."]]
# Sparse rows are folded into so many columns for k-means.
FOLDED_COLUMNS = 1024


class Discrete(Family):
    """Components with `logits` for each class, smoothed by pseudo-counts."""

    logits: Float[Array, "K ..."]
    conjugate: ClassVar[type | None] = None

    @abc.abstractmethod
    def prepare(self, relative: bool) -> Scorer:
        """Prepare to compute log densities; if `relative`, up to a constant for each row."""

    @abc.abstractmethod
    def outcome_variances(self) -> Float[Array, "K ..."]:
        """Return the variance of the count that goes with each logit, in one row."""

    def scorer(self) -> Scorer:
        return self.prepare(relative=True)

    def density(self, scale: Scale) -> Scorer:
        return self.prepare(relative=False)

    def take(self, components: Int[Array, " K"]) -> Self:
        return self.replace(logits=self.logits[components])

    def count_parameters(self) -> Any:
        return self.logits.size

    def keep(self, columns: np.ndarray) -> Self:
        return self.replace(logits=self.logits[:, columns])

    def started(self, block: Block, prior: Priors, scale: Scale) -> Self:
        # EM is slow to revive an outcome that a component starts without.
        count = len(self.logits)
        shares = 0.8 * jax.nn.one_hot(block.y, count, axis=0) + 0.2 / count
        one_row = block.weights.sum() / (block.weights > 0).sum()
        summary = self.collect(block._replace(y=shares))
        return self.estimate(summary, Pseudocount(jnp.minimum(one_row, 1)), scale).fitted

    def sensitivity(self) -> Self:
        constants = jax.tree.map(jnp.zeros_like, self)
        return constants.replace(logits=jnp.sqrt(self.outcome_variances()))

    def is_reached_by(self, prior: AnyPrior) -> bool:
        return reaches_counts(prior, self.conjugate)

    def with_default(self, prior: Priors, summary: Any, scale: Scale) -> Priors:
        return with_pseudocount(prior, self.conjugate)

    @property
    def collecting_block(self) -> int:
        return block_rows(self.logits.shape[-1])

    @property
    def scoring_block(self) -> int:
        return block_rows(max(self.logits.shape[-1], 4 * self.logits.shape[-2]))


class Totals(NamedTuple):
    """Each class's weighted sum of each column, and the weight of the cells that are present."""

    sums: Sum
    observed: Sum

    @property
    def means(self) -> Float[Array, "K d"]:
        return divide(self.sums.total, self.observed.total)

    @classmethod
    def collect(cls, block: Block, is_valid: Validity, classes: int) -> "Totals":
        """A cell with weight that is neither valid nor skipped as missing makes its sum NaN."""
        x, weights = block.x, block.weights[:, None]
        if isinstance(x, Sparse):
            sums = functools.partial(
                class_sums, weights=block.weights, labels=block.y, groups=classes
            )
            lacking = sums(cellwise(lambda x: 1.0 * jnp.isnan(x), x)) if x.has_gaps else 0
            observed = group_sums(weights, block.y, classes) - lacking
            return cls(Sum.of(sums(present_cells(x, is_valid))), Sum.of(observed))
        if not block.complete:
            weights = jnp.where(jnp.isnan(x), 0, weights)
        cells = jnp.where(is_valid(x), x, jnp.where(weights == 0, 0, jnp.nan)) * weights
        return cls(*(Sum.of(group_sums(part, block.y, classes)) for part in (cells, weights)))


def present_cells(x: Any, is_valid: Validity) -> Any:
    """Return x with 0 where it is missing, and NaN where it is not valid."""
    return cellwise(lambda x: jnp.where(is_valid(x), x, jnp.where(jnp.isnan(x), 0, jnp.nan)), x)


class LogProduct(Scorer):
    """Σⱼ xⱼ logsₖⱼ for counts x, with 0 · log 0 = 0.

    Each column's largest log is set apart as `shared`, so that long rows keep their digits.
    """

    relative: Float[Array, "K d"]
    impossible: Bool[Array, "K d"]
    shared: Float[Array, " d"] | None

    @classmethod
    def of(cls, logs: Float[Array, "K d"], relative: bool) -> "LogProduct":
        impossible = logs == -jnp.inf
        shared = jax.lax.stop_gradient(jnp.where(impossible.all(0), 0, logs.max(0)))
        return cls(
            jnp.where(impossible, 0, logs - shared), impossible, None if relative else shared
        )

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        scores = row_products(self.relative, x)
        if self.shared is not None:
            scores += row_products(self.shared[None], x)

        def ruled_out() -> Scores:
            hits = row_products(self.impossible.astype(scores.dtype), x)
            return jnp.where(hits > 0, -jnp.inf, scores)

        return jax.lax.cond(any_in_batch(self.impossible.any()), ruled_out, lambda: scores)
