"""K components of independent binary columns."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.distributions.base import is_binary
from jaxprob.distributions.bernoulli import Bernoulli
from jaxprob.distributions.beta import Beta
from jaxprob.generative.discrete import FOLDED_COLUMNS, Discrete, LogProduct, Totals, present_cells
from jaxprob.generative.family import Scale
from jaxprob.numerics.safe import unfloored
from jaxprob.numerics.sparse import Sparse, cellwise, row_products
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.tracing import any_in_batch, epsilon
from jaxprob.priors import Priors
from jaxprob.smoothing import most_probable, pseudocounts


class _Scores(Scorer):
    """One product for complete rows; two where a cell is missing or a probability is zero."""

    ones: LogProduct
    zeros: LogProduct
    slopes: Float[Array, "K+1 d"]
    levels: Float[Array, " K"]
    has_zero: Bool[Array, ""]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        columns = x.shape[1]

        def by_outcome() -> Scores:
            return self.ones(present_cells(x, is_binary)) + self.zeros(_zeros(x))

        # The last slopes are all 1, so that their product shows any cell that is not 0 or 1.
        marked = cellwise(lambda x: jnp.where(is_binary(x), x, 2.0 * columns), x)
        products = row_products(self.slopes, marked)
        unusual = any_in_batch(self.has_zero | (products[-1] > columns).any())
        return jax.lax.cond(unusual, by_outcome, lambda: products[:-1] + self.levels[:, None])


class Bernoullis(Discrete):
    """P(column j is 1 | k) = sigmoid(logits[k, j])."""

    conjugate: ClassVar[type | None] = Beta

    def collect(self, block: Block) -> Totals:
        return Totals.collect(block, is_binary, len(self.logits))

    def estimate(self, summary: Totals, prior: Priors, scale: Scale) -> Estimate:
        ones, observed = summary
        zeros = (observed.rounded - ones.rounded) + (observed.error - ones.error)
        # Fractional weights can leave a trace of zeros in a column of ones.
        zeros *= zeros > jnp.minimum(8 * epsilon() * observed.total, 0.5)
        counts = jnp.stack([ones.total, zeros], -1)
        logs, status = most_probable(counts, pseudocounts(prior, Beta, 2))
        family = self.replace(logits=logs[..., 0] - logs[..., 1])
        return Estimate(family, (counts * logs).sum(), status)

    def prepare(self, relative: bool) -> Scorer:
        return _scores(self, relative)

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        return Bernoulli(self.logits[components]).sample(key).astype(self.logits.dtype)

    def log_prior(self, prior: Priors, class_weights: Array, scale: Scale) -> Array:
        terms = weighted_log(pseudocounts(prior, Beta, 2), Bernoulli(self.logits).outcome_logs)
        return terms.sum((1, 2)).sum(where=class_weights > 0)

    def outcome_variances(self) -> Float[Array, "K d"]:
        return jax.nn.sigmoid(self.logits) * jax.nn.sigmoid(-self.logits)

    def embed(self, x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "n e"]:
        if isinstance(x, Sparse):
            return cellwise(jnp.nan_to_num, x).folded(FOLDED_COLUMNS)
        return super().embed(x, weights)

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        ones, zeros = (jax.nn.log_sigmoid(sign * self.logits)[:, None] for sign in (1, -1))
        return jnp.where(x == 1, ones, jnp.where(x == 0, zeros, 0))

    def linear(self) -> tuple[Float[Array, "K d"], Float[Array, " K"]]:
        return self.logits, jax.nn.log_sigmoid(-self.logits).sum(1)

    def shown(self, name: str, scale: Scale) -> Any:
        if name in ("means", "probs"):
            return jax.nn.sigmoid(self.logits)
        return super().shown(name, scale)


def _zeros(x: Any) -> Any:
    """Mark the cells that are 0."""
    if isinstance(x, Sparse):
        return cellwise(lambda x: 1.0 * (x != 0), x).replace(affine=(-1, 1))
    return 1.0 * (x == 0)


@jax.jit(static_argnums=1)
def _scores(family: Bernoullis, relative: bool) -> _Scores:
    logs = jax.nn.log_sigmoid(family.logits), jax.nn.log_sigmoid(-family.logits)
    ones, zeros = (LogProduct.of(unfloored(side), relative) for side in logs)
    if relative:
        logs = ones.relative, zeros.relative
    slopes = jnp.pad(logs[0] - logs[1], ((0, 1), (0, 0)), constant_values=1)
    return _Scores(ones, zeros, slopes, logs[1].sum(1), (ones.impossible | zeros.impossible).any())
