"""Distributions of independent trials that succeed or fail."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxprob.distributions.base import Shape, checked, floats, is_binary, is_count
from jaxprob.distributions.counted import Counted, logs_of
from jaxprob.numerics.special import log_multinomial, weighted_log


class Trials(Counted):
    """Trials with P(success) = sigmoid(logits). The outcomes are success, then failure."""

    @property
    def probs(self) -> Float[Array, "..."]:
        return jax.nn.sigmoid(self.logits)

    @property
    def batch_shape(self) -> Shape:
        return self.logits.shape

    @property
    def outcome_logs(self) -> Float[Array, "... 2"]:
        return jax.nn.log_sigmoid(jnp.stack([self.logits, -self.logits], -1))

    def with_outcome_logs(self, logs: Float[Array, "... 2"]) -> Self:
        return self.replace(logits=logs[..., 0] - logs[..., 1])

    def _log_prob(self, x: Array) -> Array:
        return weighted_log(self.outcomes(x), self.outcome_logs).sum(-1)

    @property
    def _rarer(self) -> Float[Array, "..."]:
        """The smaller of p and 1 - p, which is the one that floats hold well."""
        return jax.nn.sigmoid(-jnp.abs(self.logits))


class Bernoulli(Trials):
    """One trial: 1 with probability sigmoid(logits), else 0.

    >>> both = jp.Bernoulli.from_probs(0.5) & jp.Bernoulli.from_probs(0.2)
    >>> print(f"{both.probs:.2f}, once in {both.until_success().mean:.0f} trials")
    0.10, once in 10 trials
    """

    support: ClassVar[str] = "0 or 1"

    def __init__(self, logits: ArrayLike) -> None:
        self.logits = floats(logits)

    @classmethod
    def from_probs(cls, probs: ArrayLike) -> Self:
        return cls(_logits(probs))

    @property
    def mean(self) -> Array:
        return self.probs

    @property
    def mode(self) -> Array:
        return (self.logits > 0).astype(int)

    def entropy(self) -> Array:
        return self._trial_entropy()

    def repeated(self, trials: ArrayLike) -> "Binomial":
        """Return the distribution of the successes in so many trials."""
        return Binomial(trials, self.logits)

    def until_success(self) -> "Geometric":
        """Return the distribution of the trials up to and including the first success."""
        return Geometric(self.logits)

    def __and__(self, other: "Bernoulli") -> "Bernoulli":
        """Return the event that both of two independent trials succeed."""
        ours, theirs = self.outcome_logs, other.outcome_logs
        failure = jnp.logaddexp(ours[..., 1], ours[..., 0] + theirs[..., 1])
        return Bernoulli(ours[..., 0] + theirs[..., 0] - failure)

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return is_binary(x)

    def outcomes(self, x: Array) -> Array:
        return jnp.stack([x, 1 - x], -1)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return (jax.random.bernoulli(key, self._rarer, shape, mode="high") ^ (self.logits > 0)) * 1

    def _kl(self, other: Self) -> Array:
        return self._trial_kl(other)


class Binomial(Trials):
    """The count of successes in `trials` trials.

    >>> print(f"{jnp.exp(jp.Binomial.from_probs(4, 0.5).log_prob(2)):.3f}")
    0.375
    """

    trials: Float[Array, "..."]
    support: ClassVar[str] = "whole numbers from 0 to trials"

    def __init__(self, trials: ArrayLike, logits: ArrayLike) -> None:
        self.trials, self.logits = read_trials(trials), floats(logits)

    @classmethod
    def from_probs(cls, trials: ArrayLike, probs: ArrayLike) -> Self:
        return cls(trials, _logits(probs))

    @property
    def batch_shape(self) -> Shape:
        return jnp.broadcast_shapes(self.trials.shape, self.logits.shape)

    @property
    def mean(self) -> Array:
        return self.trials * self.probs

    @property
    def mode(self) -> Array:
        return jnp.minimum(jnp.floor((self.trials + 1) * self.probs), self.trials)

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return is_count(x) & (x <= self.trials)

    def outcomes(self, x: Array) -> Array:
        failures = jnp.maximum(jax.lax.stop_gradient(self.trials) - x, 0)
        return jnp.stack(jnp.broadcast_arrays(x, failures), -1)

    def _log_prob(self, x: Array) -> Array:
        return log_multinomial(self.outcomes(x), self.outcome_logs)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        rarer = jax.random.binomial(key, self.trials, self._rarer, shape)
        return jnp.where(self.logits > 0, self.trials - rarer, rarer)

    def _kl(self, other: Self) -> Array:
        return self.trials * self._trial_kl(other) * same_trials(self.trials, other.trials)


class Geometric(Trials):
    """The count of trials up to and including the first success: 1, 2, ...

    >>> print(f"{jp.Geometric.from_probs(0.25).mean:.1f}")
    4.0
    """

    support: ClassVar[str] = "whole numbers from 1"

    def __init__(self, logits: ArrayLike) -> None:
        self.logits = floats(logits)

    @classmethod
    def from_probs(cls, probs: ArrayLike) -> Self:
        return cls(_logits(probs))

    @property
    def mean(self) -> Array:
        return 1 + jnp.exp(-self.logits)

    @property
    def mode(self) -> Array:
        return jnp.ones_like(self.logits)

    def entropy(self) -> Array:
        return self._trial_entropy() * self.mean

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return is_count(x - 1)

    def outcomes(self, x: Array) -> Array:
        return jnp.stack([jnp.ones_like(x), x - 1], -1)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return 1 + jnp.floor(jax.random.exponential(key, shape) / jax.nn.softplus(self.logits))

    def _kl(self, other: Self) -> Array:
        return self._trial_kl(other) * self.mean


def read_trials(trials: Any) -> Array:
    return floats(checked(trials, "trials", is_count, "a whole number, not negative"))


def same_trials(ours: Array, theirs: Array) -> Array:
    """Return 1, or else raise an error or give NaN."""
    return 1 + checked(theirs - ours, "the difference in trials", lambda gap: gap == 0, "0")


def _logits(probs: Any) -> Array:
    probs = checked(probs, "probs", lambda p: (p >= 0) & (p <= 1), "from 0 to 1, not negative")
    return logs_of(probs) - logs_of(1 - probs)
