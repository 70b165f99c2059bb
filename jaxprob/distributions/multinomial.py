"""The multinomial distribution."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxprob.distributions.base import Shape, is_count
from jaxprob.distributions.bernoulli import read_trials, same_trials
from jaxprob.distributions.counted import Counted, logs_of, read_logits, read_probs
from jaxprob.numerics.special import log_multinomial


class Multinomial(Counted):
    """The count of each category in `trials` draws from softmax(logits).

    With `trials=None` it scores counts of any total, given that total.

    >>> jp.Multinomial.from_probs(10, [0.5, 0.3, 0.2]).mode.tolist()
    [5.0, 3.0, 2.0]
    """

    trials: Float[Array, "..."] | None
    support: ClassVar[str] = "whole counts, none negative, that sum to trials"

    def __init__(self, trials: ArrayLike | None, logits: Any) -> None:
        self.trials = None if trials is None else read_trials(trials)
        self.logits = read_logits(logits)

    @classmethod
    def from_probs(cls, trials: ArrayLike | None, probs: Any) -> Self:
        return cls(trials, logs_of(read_probs(probs)))

    @property
    def batch_shape(self) -> Shape:
        return jnp.broadcast_shapes(getattr(self.trials, "shape", ()), self.logits.shape[:-1])

    @property
    def event_shape(self) -> Shape:
        return self.logits.shape[-1:]

    @property
    def probs(self) -> Float[Array, "... K"]:
        return jax.nn.softmax(self.logits)

    @property
    def mean(self) -> Array:
        return self._trials[..., None] * self.probs

    @property
    def mode(self) -> Array:
        return jnp.vectorize(_apportion, signature="(),(k)->(k)")(self._trials, self.probs)

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return is_count(x).all(-1) & (self.trials is None or x.sum(-1) == self.trials)

    def outcomes(self, x: Array) -> Array:
        return x

    def _log_prob(self, x: Array) -> Array:
        return log_multinomial(x, self.outcome_logs)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        whole = shape + self.event_shape
        trials, probs = jnp.broadcast_to(self._trials, shape), jnp.broadcast_to(self.probs, whole)
        return jax.random.multinomial(key, trials, probs)

    def _kl(self, other: Self) -> Array:
        return self._trials * self._trial_kl(other) * same_trials(self._trials, other._trials)

    @property
    def _trials(self) -> Array:
        if self.trials is None:
            raise ValueError("This needs a count of trials. Use jp.Multinomial(trials, logits).")
        return self.trials


def _apportion(trials: Array, probs: Float[Array, " K"]) -> Float[Array, " K"]:
    """Round the means down, and give each trial that is left to the category that gains most."""
    return jax.lax.while_loop(
        lambda counts: counts.sum() < jnp.minimum(trials, 2 / jnp.finfo(probs.dtype).eps),
        lambda counts: counts.at[(probs / (counts + 1)).argmax()].add(1),
        jnp.floor(trials * probs),
    )
