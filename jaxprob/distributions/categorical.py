"""The categorical distribution."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxprob.data.labels import Labels, as_label_array, is_missing
from jaxprob.distributions.base import Shape, floats, is_count, not_negative
from jaxprob.distributions.bernoulli import Bernoulli
from jaxprob.distributions.counted import Counted, logs_of, read_logits, read_probs
from jaxprob.distributions.sampling import invert_cdf
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.module import cached
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.tracing import is_traced, under_transformation


class Categorical(Counted):
    """P(k) = softmax(logits)[k]. Leading axes are a batch.

    Its values are the positions 0..K-1, or `labels` in their place where those are given.

    >>> poll = jp.Categorical.from_probs([4, 2, 3, 1], labels=["a", "b", "c", "d"])
    >>> print(poll.mode, f"{poll.event(['b', 'd']).probs:.1f} {poll.cdf('b'):.1f}")
    a 0.3 0.6
    """

    names: Labels | None = eqx.field(static=True)
    support: ClassVar[str] = "its labels, or else the positions 0 to K - 1"

    def __init__(self, logits: Any, labels: Any = None) -> None:
        self.logits = read_logits(logits)
        self.names = labels if isinstance(labels, Labels | None) else Labels.declare(labels)
        if self.names is not None and len(self.names) != self.size:
            raise ValueError(f"There are {len(self.names)} labels for {self.size} categories.")

    @classmethod
    def from_probs(cls, probs: Any, labels: Any = None) -> Self:
        """Build from probabilities, or from any multiple of them such as counts."""
        return cls(logs_of(read_probs(probs)), labels)

    @property
    def size(self) -> int:
        return self.logits.shape[-1]

    @property
    def labels(self) -> tuple[Any, ...]:
        return tuple(range(self.size)) if self.names is None else self.names.values

    @property
    def batch_shape(self) -> Shape:
        return self.logits.shape[:-1]

    @property
    def probs(self) -> Float[Array, "... K"]:
        return jax.nn.softmax(self.logits)

    @property
    def mean(self) -> Array:
        if np.array(self.labels).dtype.kind not in "biuf":
            raise TypeError(f"The labels {self.names} are not numbers, so they have no mean.")
        return (self.probs * floats(np.array(self.labels))).sum(-1)

    @property
    def mode(self) -> Any:
        return self._decode(self.logits.argmax(-1))

    def entropy(self) -> Array:
        return self._trial_entropy()

    def log_prob(self, x: Any) -> Float[Array, "..."]:
        """Return log P(x). After the first call, that takes time independent of K."""
        return _pick(self._logs(), self.read(x))

    def log_likelihood(self, counts: Any, of: Any = None) -> Float[Array, "..."]:
        """Return Σ counts · log P, for a count of each category or only of those in `of`."""
        counts = floats(not_negative(counts, "counts"))
        if of is None:
            if counts.shape[-1:] != (self.size,):
                raise ValueError(f"counts has shape {counts.shape}, for {self.size} categories.")
            return weighted_log(counts, self.outcome_logs).sum(-1)
        return weighted_log(counts, _pick(self._logs()[..., None, :], self.read(of))).sum(-1)

    def event(self, categories: Any) -> Bernoulli:
        """Return the trial that succeeds if the value is any of these categories."""
        categories = list(categories) if isinstance(categories, set | frozenset) else categories
        positions = self._known(categories).ravel()
        chosen = jnp.zeros(self.size, bool).at[positions.astype(int)].set(True)
        inside, outside = (
            jax.nn.logsumexp(self.logits, -1, where=side) for side in (chosen, ~chosen)
        )
        return Bernoulli(jnp.where(self.supports(positions).all(), inside - outside, jnp.nan))

    def cdf(self, x: Any) -> Float[Array, "..."]:
        """Return the probability of x or an earlier category."""
        position = self.read(x) if self.names is None else self._known(x)
        totals = jnp.cumsum(self.probs, -1)
        found = _pick(totals / totals[..., -1:], jnp.floor(position).clip(0, self.size - 1))
        return jnp.where(position < 0, 0, found)

    def sample(self, key: PRNGKeyArray, shape: int | Shape = ()) -> Any:
        """Draw values by the inverse CDF, in O(log K) each."""
        return self._decode(super().sample(key, shape))

    def sample_distinct(self, key: PRNGKeyArray, count: int) -> Any:
        """Draw `count` values in turn without replacement, along a last axis."""
        fewest = self.size
        if not is_traced(self.logits):
            fewest = (np.asarray(self.logits) > -np.inf).sum(-1).min(initial=fewest)
        if not 0 <= count <= fewest:
            raise ValueError(
                f"Cannot draw {count} distinct items: only {fewest} have a probability above zero."
            )
        return self._decode(_sample_distinct(self.outcome_logs, key, count))

    def read(self, x: Any) -> Array:
        """Return positions; -1 for an unknown label, and NaN for a missing one."""
        if self.names is None:
            return super().read(x)
        if is_traced(x):
            return jnp.where(jnp.isnan(x), jnp.nan, floats(self.names.encode_on_device(x)))
        return floats(positions_of(as_label_array(x), self.names))

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return is_count(x) & (x < self.size)

    def outcomes(self, x: Array) -> Array:
        return jax.nn.one_hot(x.astype(int), self.size, dtype=x.dtype)

    def tally(self, x: Array, weights: Array) -> Array:
        if x.ndim > 1:
            return jax.vmap(self.tally, 1)(x, weights)
        return group_sums(weights, x.astype(int).clip(0, self.size - 1), self.size)

    def _log_prob(self, x: Array) -> Array:
        return _pick(self.outcome_logs, x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        probs = jax.lax.stop_gradient(self.probs)
        if not self.batch_shape:
            return invert_cdf(key, probs, shape)
        each, batch = shape[: -len(self.batch_shape)], shape[-len(self.batch_shape) :]
        probs = jnp.broadcast_to(probs, (*batch, self.size)).reshape(-1, self.size)
        draw = jax.vmap(lambda key, probs: invert_cdf(key, probs, each), out_axes=-1)
        return draw(jax.random.split(key, len(probs)), probs).reshape(shape)

    def _kl(self, other: Self) -> Array:
        if (other.size, other.names) != (self.size, self.names):
            raise ValueError("other must have the same categories, in the same order.")
        return self._trial_kl(other)

    def _logs(self) -> Array:
        return self.outcome_logs if under_transformation() else self._cached_logs()

    @cached
    def _cached_logs(self) -> Array:
        return self.outcome_logs

    def _known(self, x: Any) -> Array:
        positions = self.read(x)
        if not is_traced(positions) and not (known := np.ravel(self.supports(positions))).all():
            value = as_label_array(x).ravel().tolist()[known.argmin()]
            raise ValueError(f"{value!r} is not one of the {self.size} categories.")
        return positions

    def _decode(self, positions: Array) -> Any:
        return positions if self.names is None else self.names.decode(positions)


def positions_of(values: np.ndarray, labels: Labels) -> np.ndarray:
    """Return each label's position as a float; -1 if it is unknown, and NaN if it is missing."""
    flat = values.ravel()
    positions = labels.encode(flat).astype(float)
    unknown = np.flatnonzero(positions < 0)
    positions[unknown[list(map(is_missing, flat[unknown].tolist()))]] = np.nan
    return positions.reshape(values.shape)


@jax.jit
def _pick(table: Float[Array, "... K"], x: Array) -> Array:
    positions = x.astype(int).clip(0, table.shape[-1] - 1)
    found = jnp.vectorize(lambda row, k: row[k], signature="(k),()->()")(table, positions)
    return jnp.where(positions == x, found, jnp.where(jnp.isnan(x), jnp.nan, -jnp.inf))


@jax.jit(static_argnums=2)
def _sample_distinct(logs: Float[Array, "... K"], key: PRNGKeyArray, count: int) -> Array:
    scores, positions = jax.lax.top_k(logs + jax.random.gumbel(key, logs.shape, mode="high"), count)
    return jnp.where(scores > -jnp.inf, positions, logs.shape[-1])
