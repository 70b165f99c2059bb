"""K components of independent counts."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.distributions.base import is_count
from jaxprob.distributions.poisson import Poisson
from jaxprob.generative.discrete import Discrete, LogProduct, Totals, present_cells
from jaxprob.generative.family import Scale
from jaxprob.numerics.groups import lookup
from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.safe import divide, floored_log, unfloored
from jaxprob.numerics.special import log_poisson, log_poisson_peak, poisson_divergence, weighted_log
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import Sum, Summary, merge_trees
from jaxprob.numerics.tracing import any_in_batch, epsilon
from jaxprob.priors import Priors
from jaxprob.smoothing import pseudocounts

# Sums of terms up to this many times 1 / epsilon leave probabilities right to about 1e-4.
_SAFE_SIZE = 1e-3


class _Counts(Summary):
    """`best` is the log-likelihood at the mean rates. Like a centred scatter, it keeps digits."""

    totals: Totals
    best: Sum

    def merge(self, other: "_Counts") -> "_Counts":
        totals = merge_trees(self.totals, other.totals)
        ours, theirs = (Sum.of(each.log_likelihood(totals.means)) for each in (self, other))
        return _Counts(totals, ours.merge(theirs))

    def log_likelihood(self, rates: Float[Array, "K d"]) -> Float[Array, ""]:
        losses = weighted_log(
            self.totals.observed.total, poisson_divergence(self.totals.means, rates)
        )
        return self.best.total - losses.sum()


class _Scores(Scorer):
    """Two products, relative to each column's largest rate; or term by term if that is `rough`."""

    product: LogProduct
    rates: Float[Array, "K d"]
    shortfalls: Float[Array, "K d"]
    rough: Bool[Array, ""]
    largest: Float[Array, " d"] | None

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        counts, present = present_cells(x, is_count), ~jnp.isnan(x)

        def exact(rates: Float[Array, " d"]) -> Float[Array, " rows"]:
            return log_poisson(counts, rates).sum(1, where=present)

        def by_products() -> Scores:
            scores = self.product(counts) + einsum("kd,nd->kn", self.shortfalls, 1.0 * present)
            return scores if self.largest is None else scores + exact(self.largest)

        rough = any_in_batch(self.rough)
        return jax.lax.cond(rough, lambda: jax.lax.map(exact, self.rates), by_products)


class Poissons(Discrete):
    """Column j of class k has the rate exp(logits[k, j])."""

    def collect(self, block: Block) -> _Counts:
        valid = is_count(block.x)
        totals, x = Totals.collect(block, is_count, len(self.logits)), jnp.where(valid, block.x, 0)
        if block.y.ndim == 2:  # EM has its objective from the scores
            return _Counts(totals, Sum.of(jnp.zeros(())))
        logs = log_poisson_peak(x) - poisson_divergence(x, lookup(totals.means, block.y))
        return _Counts(totals, Sum.of(weighted_log(block.weights[:, None] * valid, logs).sum()))

    def estimate(self, summary: _Counts, prior: Priors, scale: Scale) -> Estimate:
        sums, observed = summary.totals.sums.total, summary.totals.observed.total
        extra = pseudocounts(prior, None, 1)
        overall = divide(sums.sum(0) + extra, observed.sum(0)) + (observed.sum(0) == 0)
        rates = jnp.where(observed > 0, divide(sums + extra, observed), overall)
        family = self.replace(logits=floored_log(rates))
        return Estimate(family, summary.log_likelihood(rates), Status.OK.when(False))

    def prepare(self, relative: bool) -> Scorer:
        return _scores(self, relative)

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        return Poisson(jnp.exp(self.logits)[components]).sample(key)

    def log_prior(self, prior: Priors, class_weights: Array, scale: Scale) -> Array:
        return (pseudocounts(prior, None, 1) * self.logits).sum(1).sum(where=class_weights > 0)

    def neutral(self, summary: _Counts) -> Self:
        sums, observed = (part.total.sum(0) for part in summary.totals)
        return self.replace(logits=self.logits + jnp.log((sums + 1) / (observed + 1)))

    def outcome_variances(self) -> Float[Array, "K d"]:
        return jnp.exp(self.logits)

    def embed(self, x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "n d"]:
        return super().embed(jnp.sqrt(x), weights)  # a root's variance does not grow with the rate

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        rises = (self.logits - self.logits[0])[:, None]
        rates = jnp.exp(self.logits)[:, None]
        return jnp.where(jnp.isnan(x), 0, jnp.nan_to_num(x) * rises - (rates - rates[0]))

    def linear(self) -> tuple[Float[Array, "K d"], Float[Array, " K"]]:
        return self.logits - self.logits.max(0), _scores(self, True).shortfalls.sum(1)

    def shown(self, name: str, scale: Scale) -> Any:
        return jnp.exp(self.logits) if name == "means" else super().shown(name, scale)


@jax.jit(static_argnums=1)
def _scores(family: Poissons, relative: bool) -> _Scores:
    logs = unfloored(family.logits)
    top = jax.lax.stop_gradient(family.logits.max(0))
    largest, product = jnp.exp(top), LogProduct.of(logs, True)
    shortfalls = -largest * jnp.expm1(family.logits - top)
    rough = (largest * -product.relative).sum(1).max() > _SAFE_SIZE / epsilon()
    return _Scores(product, jnp.exp(logs), shortfalls, rough, None if relative else largest)
