"""Rows of values of one distribution, with their weights."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.data.boundary import read_weights
from jaxprob.distributions.base import Distribution, Shape, floats
from jaxprob.distributions.counted import Counted
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.tracing import is_traced


class Observations(NamedTuple):
    """Values with a weight each: 0 for a missing one, and NaN for one outside the support."""

    x: Float[Array, "n ..."]
    weights: Float[Array, "n ..."]

    @classmethod
    def of(cls, family: Distribution, x: Array, weights: Float[Array, " n"]) -> "Observations":
        supported = family.supports(x)
        weights = jnp.expand_dims(weights, tuple(range(1, supported.ndim)))
        ignored = jnp.isnan(x).any(family.event_axes) | (weights == 0)
        weights = jnp.where(supported, weights, jnp.where(ignored, 0, jnp.nan))
        return cls(family.sanitised(x), weights)

    @classmethod
    def read(cls, family: Distribution, batch: Shape, x: Any, weights: Any) -> "Observations":
        """Read users' rows, each of which broadcasts against a batch of this shape."""
        values = family.read(x)
        if values.ndim == len(family.event_shape):
            values = values[None]
        absent = len(batch) + len(family.event_shape) + 1 - values.ndim
        values = jnp.expand_dims(values, tuple(range(1, absent + 1)))
        weights = read_weights(weights, len(values))
        weights = jnp.ones(len(values)) if weights is None else floats(weights)
        seen = cls.of(family, values, jnp.where(weights < 0, jnp.nan, weights))
        seen.refuse_unsupported(family, x)
        return seen

    def refuse_unsupported(self, family: Distribution, x: Any) -> None:
        """Name the first bad value as it stands in x, unless it is traced."""
        if not is_traced(self.weights) and (bad := np.isnan(self.weights)).any():
            place = np.argwhere(bad)[0].tolist()
            given = np.asarray(x).reshape(-1, *family.event_shape)
            value = given[bad.argmax() % len(given), ...].tolist()
            raise ValueError(
                f"x{place} is {value!r}, but the values of a {type(family).__name__} are "
                f"{family.support}."
            )

    def tally(self, family: Counted) -> Float[Array, "... K"]:
        return family.tally(self.x, self.weights)

    def log_likelihood(self, family: Distribution) -> Float[Array, "..."]:
        """Sum over rows, for each member of the batch."""
        return weighted_log(self.weights, family._log_prob(self.x)).sum(0)
