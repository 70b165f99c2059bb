"""The Beta distribution."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxprob.distributions.base import positive
from jaxprob.distributions.bernoulli import Bernoulli, Binomial, Geometric
from jaxprob.distributions.conjugate import Conjugate
from jaxprob.distributions.counted import Counted
from jaxprob.numerics.safe import safe_log


class Beta(Conjugate):
    """A density proportional to θ^(a - 1) (1 - θ)^(b - 1), for the probability of success.

    >>> posterior = jp.Beta(2, 2).update([1, 1, 0, 1])
    >>> print(f"{posterior.mode:.3f} {posterior.predictive().probs:.3f}")
    0.667 0.625
    """

    support: ClassVar[str] = "numbers from 0 to 1"
    likelihoods: ClassVar[tuple[type[Counted], ...]] = Bernoulli, Binomial, Geometric

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        both = jnp.broadcast_arrays(positive(a, "a"), positive(b, "b"))
        self.signed_concentration = jnp.stack(both, -1)

    @property
    def a(self) -> Array:
        return self.concentration[..., 0]

    @property
    def b(self) -> Array:
        return self.concentration[..., 1]

    def supports(self, x: Array) -> Bool[Array, "..."]:
        return (x >= 0) & (x <= 1)

    def logs(self, x: Array) -> Float[Array, "... 2"]:
        failure = jnp.where(x == 1, -jnp.inf, jnp.log1p(-jnp.where(x == 1, 0, x)))
        return jnp.stack([safe_log(x), failure], -1)

    def _log_prob(self, x: Array) -> Array:
        return self._log_density(jnp.stack([x, 1 - x], -1), self.logs(x))

    def _shown(self, values: Float[Array, "... 2"]) -> Array:
        return values[..., 0]
