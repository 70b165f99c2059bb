"""Distributions whose data reduce to a count of each outcome."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.distributions.base import Distribution, checked, floats, not_negative
from jaxprob.numerics.safe import log_normalise, safe_log
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.tracing import is_traced


class Counted(Distribution):
    """A distribution with a Beta or Dirichlet as its conjugate prior."""

    logits: Array

    @property
    def outcome_logs(self) -> Float[Array, "... K"]:
        """The log probability of each outcome of one trial."""
        return jnp.moveaxis(log_normalise(jnp.moveaxis(self.logits, -1, 0)), 0, -1)

    def with_outcome_logs(self, logs: Float[Array, "... K"]) -> Self:
        return self.replace(logits=logs)

    @abc.abstractmethod
    def outcomes(self, x: Array) -> Float[Array, "... K"]:
        """Count the outcomes that make up each value."""

    def tally(self, x: Array, weights: Array) -> Float[Array, "... K"]:
        """Add up the outcomes over the first axis, given a weight for each value."""
        return (weights[..., None] * self.outcomes(x)).sum(0)

    def _trial_entropy(self) -> Array:
        logs = self.outcome_logs
        return -weighted_log(jnp.exp(logs), logs).sum(-1)

    def _trial_kl(self, other: "Counted") -> Array:
        ours, theirs = self.outcome_logs, other.outcome_logs
        gaps = jnp.where(ours == -jnp.inf, 0, ours - theirs)
        # A probability that underflows still makes the divergence infinite.
        return jnp.where(
            jnp.isinf(gaps), gaps, jnp.exp(ours) * jnp.where(jnp.isinf(gaps), 0, gaps)
        ).sum(-1)


def read_logits(logits: Any) -> Array:
    """Check logits on a last axis of outcomes. Those on a device are not fetched for that."""
    if not isinstance(logits, jax.Array):
        logits = checked(logits, "logits", lambda v: v < np.inf, "finite or -inf")
    return floats(_with_outcomes(logits, "logits"))


def read_probs(probs: Any) -> Any:
    """Check unnormalised probabilities, and scale them before they are narrowed."""
    probs = _with_outcomes(not_negative(probs, "probs"), "probs")
    largest = probs.max(-1, keepdims=True)
    if not is_traced(largest) and not largest.all():
        raise ValueError("probs are all zero. At least one must be positive.")
    probs = probs / largest
    return probs / probs.sum(-1, keepdims=True)


def logs_of(probs: Any) -> Array:
    with np.errstate(divide="ignore"):
        return safe_log(probs) if is_traced(probs) else floats(np.log(probs))


def _with_outcomes(values: Any, name: str) -> Any:
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ValueError(f"{name} needs a last axis with one entry for each category.")
    return values
