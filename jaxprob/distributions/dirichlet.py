"""The Dirichlet distribution."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.distributions.base import Shape, positive
from jaxprob.distributions.categorical import Categorical
from jaxprob.distributions.conjugate import Conjugate
from jaxprob.distributions.counted import Counted
from jaxprob.distributions.multinomial import Multinomial
from jaxprob.numerics.safe import safe_log

_ROUNDING_OF_A_SUM = 1e-4


class Dirichlet(Conjugate):
    """A density proportional to Π θₖ^(αₖ - 1), for the probabilities of categories.

    As a prior for `fit` it may have one α for all categories; α = 2 adds one to each count.

    >>> jp.Dirichlet([1, 1, 1]).update([0, 1, 2, 0, 2]).concentration.tolist()
    [3.0, 2.0, 3.0]
    """

    support: ClassVar[str] = "probabilities, none negative, that sum to 1"
    likelihoods: ClassVar[tuple[type[Counted], ...]] = Categorical, Multinomial

    def __init__(self, concentration: Any) -> None:
        self.signed_concentration = positive(concentration, "concentration")

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def log_prob_of_log(self, log_x: Any) -> Float[Array, "..."]:
        """Return `log_prob(exp(log_x))`, also where that would underflow; see `sample_log`."""
        logs = self.read(log_x)
        outside = ~self.supports(jnp.exp(logs)) & ~jnp.isnan(logs).any(-1)
        return jnp.where(outside, -jnp.inf, self._log_density(jnp.exp(logs), logs))

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return (x >= 0).all(-1) & (jnp.abs(x.sum(-1) - 1) < _ROUNDING_OF_A_SUM)

    def logs(self, x: Array) -> Float[Array, "... K"]:
        return safe_log(x)

    def _log_prob(self, x: Array) -> Array:
        return self._log_density(x, self.logs(x))

    def _shown(self, values: Float[Array, "... K"]) -> Array:
        return values
