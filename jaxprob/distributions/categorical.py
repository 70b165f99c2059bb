"""The categorical distribution."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxprob.numerics.module import Module


class Categorical(Module):
    """P(k) = softmax(logits)[k] over the positions 0..K-1. Leading axes are a batch.

    >>> int(jp.Categorical(jnp.array([0.0, 2.0, 1.0])).mode)
    1
    """

    logits: Float[Array, "... K"]

    @property
    def probs(self) -> Float[Array, "... K"]:
        return jax.nn.softmax(self.logits)

    @property
    def mode(self) -> Int[Array, "..."]:
        return self.logits.argmax(-1)

    def log_prob(self, x: ArrayLike) -> Float[Array, "..."]:
        """Return log P(x), broadcast against the batch; -inf for anything but a position."""
        x = jnp.asarray(x)
        logs = jax.nn.log_softmax(self.logits)
        positions = jnp.clip(x.astype(int), 0, logs.shape[-1] - 1)
        pick = jnp.vectorize(lambda row, position: row[position], signature="(k),()->()")
        return jnp.where(positions == x, pick(logs, positions), -jnp.inf)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Int[Array, "..."]:
        """Draw positions, of shape `shape + batch`."""
        cumulative = jnp.cumsum(self.probs, -1)
        uniform = jax.random.uniform(key, (*shape, *cumulative.shape[:-1]), cumulative.dtype)
        search = jnp.vectorize(
            lambda row, u: jnp.searchsorted(row, u * row[-1], side="right"), signature="(k),()->()"
        )
        return search(cumulative, uniform)
