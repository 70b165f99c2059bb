"""K components of token counts."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.distributions.multinomial import Multinomial
from jaxprob.generative.discrete import FOLDED_COLUMNS, Discrete, LogProduct, Totals, present_cells
from jaxprob.generative.family import Scale
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.safe import divide, inverse_root, unfloored
from jaxprob.numerics.sparse import Sparse, cellwise, row_products
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.sums import Sum
from jaxprob.priors import Priors
from jaxprob.smoothing import most_probable, pseudocounts


class _Tokens(NamedTuple):
    counts: Sum
    documents: Sum


class _Scores(Scorer):
    product: LogProduct

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        return self.product(present_cells(x, _is_amount))


class Multinomials(Discrete):
    """log p(x | k) = Σⱼ xⱼ log softmax(logits[k])ⱼ: the tokens in order, given their count.

    Samples have as many tokens as the class's mean row, which `lengths` holds.
    """

    lengths: Float[Array, " K"]
    conjugate: ClassVar[type | None] = Dirichlet

    def collect(self, block: Block) -> _Tokens:
        classes = len(self.logits)
        documents = Sum.of(group_sums(block.weights, block.y, classes))
        return _Tokens(Totals.collect(block, _is_amount, classes).sums, documents)

    def estimate(self, summary: _Tokens, prior: Priors, scale: Scale) -> Estimate:
        counts = summary.counts.total
        logs, status = most_probable(counts, self._pseudocounts(prior))
        family = self.neutral(summary).replace(logits=logs)
        return Estimate(family, (counts * logs).sum(), status)

    def prepare(self, relative: bool) -> Scorer:
        return _scores(self, relative)

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        trials = jnp.maximum(jnp.round(self.lengths), 1)
        return Multinomial(trials[components], self.logits[components]).sample(key)

    def take(self, components: Int[Array, " K"]) -> Self:
        return super().take(components).replace(lengths=self.lengths[components])

    def log_prior(self, prior: Priors, class_weights: Array, scale: Scale) -> Array:
        terms = weighted_log(self._pseudocounts(prior), jax.nn.log_softmax(self.logits))
        return terms.sum(1).sum(where=class_weights > 0)

    def neutral(self, summary: _Tokens) -> Self:
        return self.replace(lengths=divide(summary.counts.total.sum(1), summary.documents.total))

    def outcome_variances(self) -> Float[Array, "K d"]:
        return jax.nn.softmax(self.logits) * jnp.maximum(self.lengths, 1)[:, None]

    def embed(self, x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "n d"]:
        # Distances between root shares ignore a row's length, and weigh as much as a few columns.
        counts = cellwise(lambda x: jnp.where(_is_amount(x), x, 0), x)
        lengths, roots = row_products(jnp.ones((1, x.shape[1])), counts), cellwise(jnp.sqrt, counts)
        roots = roots.folded(FOLDED_COLUMNS) if isinstance(roots, Sparse) else roots
        return 4 * roots * inverse_root(lengths.T)

    def count_parameters(self) -> int:
        return self.logits.size - len(self.logits)

    def keep(self, columns: np.ndarray) -> Self:
        if len(columns) < self.logits.shape[1]:
            raise ValueError("Multinomial columns share one total: keep all of them, or none.")
        return super().keep(columns)

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        logs = jax.nn.log_softmax(self.logits)
        return jnp.nan_to_num(x) * (logs - logs[0])[:, None]

    def movable(self) -> Self:
        return super().movable().replace(lengths=False)

    def linear(self) -> tuple[Float[Array, "K d"], Float[Array, " K"]]:
        return jax.nn.log_softmax(self.logits), jnp.zeros_like(self.lengths)

    def shown(self, name: str, scale: Scale) -> Any:
        if name in ("means", "probs"):
            return jax.nn.softmax(self.logits) * (self.lengths[..., None] if name == "means" else 1)
        return super().shown(name, scale)

    def _pseudocounts(self, prior: Priors) -> Array:
        return pseudocounts(prior, Dirichlet, self.logits.shape[1])


def _is_amount(x: Array) -> Array:
    return (x >= 0) & (x < jnp.inf)


@jax.jit(static_argnums=1)
def _scores(family: Multinomials, relative: bool) -> _Scores:
    return _Scores(LogProduct.of(jax.nn.log_softmax(unfloored(family.logits)), relative))
