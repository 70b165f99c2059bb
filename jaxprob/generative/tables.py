"""K components that each give every pattern of categories its own probability."""

import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.patterns import Patterns
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.distributions.sampling import draw_from_segments
from jaxprob.generative.categoricals import indicators, level_values
from jaxprob.generative.discrete import Discrete
from jaxprob.generative.family import Scale
from jaxprob.numerics.groups import lookup
from jaxprob.numerics.safe import LOGIT_FLOOR, floored_log, safe_log, unfloored
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import Sum
from jaxprob.priors import Priors
from jaxprob.smoothing import pseudocounts


class _Scores(Scorer):
    patterns: Patterns
    table: Float[Array, "slots+1 K"]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        slots, valid = self.patterns.slots(x)
        return jnp.where(valid, lookup(self.table, slots).T, jnp.nan)


class Tables(Discrete):
    """P(x | k) ∝ exp(logits[k, slot of x]) + exp(logits[k, -1]).

    The last term is the pseudo-count that every pattern has, so unseen ones need no storage.
    """

    patterns: Patterns
    conjugate: ClassVar[type | None] = Dirichlet

    @classmethod
    def uniform(cls, count: int, patterns: Patterns) -> Self:
        patterns.refuse_large(count)
        logits = jnp.where(jnp.append(patterns.used, True), 0.0, LOGIT_FLOOR)
        return cls(jnp.tile(logits, (count, 1)), patterns)

    def collect(self, block: Block) -> Sum:
        return self.patterns.count(block, len(self.logits))

    def estimate(self, summary: Sum, prior: Priors, scale: Scale) -> Estimate:
        counts, extra = summary.total, pseudocounts(prior, Dirichlet, 1)
        weights = jnp.column_stack([counts, jnp.broadcast_to(jnp.maximum(extra, 0), len(counts))])
        family = self.replace(logits=floored_log(weights))
        value = weighted_log(counts, family._logs()[:, :-1]).sum()
        return Estimate(family, value, Status.NO_MODE.when(extra < 0))

    def prepare(self, relative: bool) -> Scorer:
        return self._scores()

    @jax.jit
    def _scores(self) -> Scorer:
        return _Scores(self.patterns, self._logs().T)

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        group, size = self.patterns.group, self.logits.shape[1]
        slot_key, uniform_key = jax.random.split(key)
        probs = jax.nn.softmax(self._masses()).ravel()
        firsts = components * size
        slots = draw_from_segments(slot_key, probs, firsts, firsts + size) - firsts
        uniform = jax.random.randint(uniform_key, (len(slots), len(group.sizes)), 0, group.sizes)
        codes = jnp.where(slots[:, None] == size - 1, uniform, self.patterns.codes(slots))
        return level_values(group, codes)

    def log_prior(self, prior: Priors, class_weights: Array, scale: Scale) -> Array:
        """Measure from the uniform table, or the sum over unseen patterns would drown the rest."""
        lifts = self.logits[:, :-1] - self.logits[:, -1:]
        seen = jnp.exp(lifts).sum(1)
        share = seen * math.exp(-math.log(self.patterns.cells))
        large = jnp.maximum(share, 1e-4)
        spread = seen * jnp.where(share < 1e-4, 1 - share / 2, jnp.log1p(large) / large)
        extra = pseudocounts(prior, Dirichlet, 1)
        terms = jax.nn.softplus(lifts).sum(1) - spread
        return (extra * jnp.where((class_weights > 0) & (extra != 0), terms, 0)).sum()

    def outcome_variances(self) -> Float[Array, "K slots+1"]:
        return jax.nn.softmax(self._masses())

    def embed(self, x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "n e"]:
        return indicators(self.patterns.group, x)

    def count_parameters(self) -> float:
        return len(self.logits) * (float(self.patterns.cells) - 1)

    def keep(self, columns: np.ndarray) -> Self:
        raise TypeError("A table has no marginal or conditional model. Fit one to those columns.")

    def movable(self) -> Self:
        return super().movable().replace(patterns=False)

    @property
    def collecting_block(self) -> int:
        return self.patterns.counting_block

    @property
    def scoring_block(self) -> int:
        return block_rows(max(len(self.patterns.group.columns), 4 * self.logits.shape[-2]))

    def _masses(self) -> Float[Array, "K slots+1"]:
        """The log mass of each slot's own count, and of all the pseudo-counts together."""
        live = jnp.where(jnp.append(self.patterns.used, True), unfloored(self.logits), -jnp.inf)
        return live.at[:, -1].add(math.log(self.patterns.cells))

    def _logs(self) -> Float[Array, "K slots+1"]:
        """The log probability of each slot's pattern, and then of an unseen one."""
        weights = jnp.exp(unfloored(self.logits))
        weights = weights.at[:, :-1].add(weights[:, -1:])
        masses = self._masses()
        empty = (masses == -jnp.inf).all(1, keepdims=True)
        return safe_log(weights) - jax.nn.logsumexp(jnp.where(empty, 0, masses), 1, keepdims=True)
