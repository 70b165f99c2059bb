"""What the Beta and the Dirichlet share, as distributions over the probabilities of outcomes."""

import abc
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxprob.distributions.base import Distribution, Shape, as_shape, checked
from jaxprob.distributions.counted import Counted
from jaxprob.distributions.observations import Observations
from jaxprob.distributions.quantiles import beta_interval
from jaxprob.numerics.special import digamma_minus_log, log_gamma_density
from jaxprob.numerics.tracing import is_traced


class Conjugate(Distribution):
    """A density proportional to Π θₖ^(αₖ - 1).

    Methods that take data read its rows along the first axis, and skip NaN. Their `likelihood`
    is the family that gave the data; one that counts over several trials needs `trials`.
    """

    signed_concentration: Float[Array, "... K"]  # its size is α, so any step leaves it valid
    likelihoods: ClassVar[tuple[type[Counted], ...]]

    @property
    def concentration(self) -> Float[Array, "... K"]:
        if self.signed_concentration.ndim == 0:
            raise ValueError(
                "A Dirichlet of one number serves only as a prior for fit. "
                "Give a concentration for each category."
            )
        return jnp.abs(self.signed_concentration)

    @property
    def batch_shape(self) -> Shape:
        return self.concentration.shape[:-1]

    @property
    def mean(self) -> Array:
        return self._shown(self._mean)

    @property
    def mode(self) -> Array:
        """The densest point, which exists if no α is below 1 and some α is above."""
        excess = self.concentration - 1
        exists = ((excess >= 0).all(-1) & (excess > 0).any(-1))[..., None]
        if not is_traced(exists) and not exists.all():
            raise ValueError(
                f"This {type(self).__name__} has no mode: a concentration is below 1, or all are "
                "1. Use its mean."
            )
        return self._shown(jnp.where(exists, excess / excess.sum(-1, keepdims=True), jnp.nan))

    def entropy(self) -> Array:
        return -self._expected_log_density(self)

    def credible_interval(self, mass: ArrayLike = 0.95) -> tuple[Array, Array]:
        """Return the ends of each probability's equal-tailed interval."""
        mass = checked(mass, "mass", lambda m: (m > 0) & (m < 1), "between 0 and 1")
        alpha = self.concentration
        # Summing the others afresh keeps a small remainder that subtraction would round away.
        largest = jnp.arange(alpha.shape[-1]) == alpha.argmax(-1, keepdims=True)
        rest = alpha.sum(-1, where=~largest, keepdims=True)
        others = jnp.where(largest, rest, alpha.sum(-1, keepdims=True) - alpha)
        low, high = beta_interval(alpha, others, (1 - mass) / 2)
        return self._shown(low), self._shown(high)

    def update(
        self,
        x: Any,
        likelihood: type[Counted] | None = None,
        *,
        trials: Any = None,
        weights: Any = None,
    ) -> Self:
        """Return the posterior after seeing the rows of x."""
        family = self._likelihood(likelihood, trials)
        return self.plus(Observations.read(family, self.batch_shape, x, weights).tally(family))

    def log_marginal_likelihood(
        self,
        x: Any,
        likelihood: type[Counted] | None = None,
        *,
        trials: Any = None,
        weights: Any = None,
    ) -> Float[Array, "..."]:
        """Return log p(x) of all the rows together, with the probabilities integrated out."""
        family = self._likelihood(likelihood, trials)
        seen = Observations.read(family, self.batch_shape, x, weights)
        posterior = self.plus(seen.tally(family))
        at_mean = family.with_outcome_logs(jnp.log(posterior._mean))
        return seen.log_likelihood(at_mean) + self.log_density_ratio(posterior)

    def predictive(self, likelihood: type[Counted] | None = None, *, trials: Any = None) -> Any:
        """Return the distribution of one new value, with the probabilities integrated out."""
        family = self._likelihood(likelihood, trials)
        return family if type(family) is self.likelihoods[0] else Compound(self, family)

    def plus(self, counts: Float[Array, "... K"]) -> Self:
        return self.replace(signed_concentration=self.concentration + counts)

    def log_density_ratio(self, posterior: "Conjugate") -> Array:
        """Return log prior - log posterior at the latter's mean, which Bayes' rule needs."""
        mean = posterior._mean
        return self._log_density(mean, jnp.log(mean)) - posterior._log_density(mean, jnp.log(mean))

    def sample_log(self, key: PRNGKeyArray, shape: int | Shape = ()) -> Float[Array, "... K"]:
        """Draw the log probability of every outcome, which stays finite for a tiny α."""
        return _sample_log(self.concentration, key, as_shape(shape) + self.batch_shape)

    @property
    def _mean(self) -> Float[Array, "... K"]:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    def _log_density(self, probs: Array, logs: Array) -> Array:
        """Score probabilities as independent gammas, given the gammas' total."""
        alpha = self.concentration
        total = alpha.sum(-1, keepdims=True)
        log_total = jnp.log(total)
        each = log_gamma_density(alpha, total * probs, log_total + logs).sum(-1)
        whole = log_gamma_density(total, total, log_total) - (alpha.shape[-1] - 1) * log_total
        return each - whole[..., 0]

    def _expected_log_density(self, other: "Conjugate") -> Array:
        alpha, mean = self.concentration, self._mean
        below_mean = digamma_minus_log(alpha) - digamma_minus_log(alpha.sum(-1, keepdims=True))
        at_mean = other._log_density(mean, jnp.log(mean))
        return at_mean + ((other.concentration - 1) * below_mean).sum(-1)

    def _kl(self, other: Self) -> Array:
        return self._expected_log_density(self) - self._expected_log_density(other)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        probs = jnp.exp(_sample_log(self.concentration, key, shape))
        # A draw that rounded onto the boundary would have no finite density.
        limits = np.finfo(probs.dtype)
        return self._shown(probs.clip(limits.tiny, 1 - limits.epsneg))

    def _likelihood(self, kind: Any, trials: Any) -> Counted:
        single, several = self.likelihoods[:2]
        kind = kind or (single if trials is None else several)
        if kind not in self.likelihoods or (trials is not None and kind is not several):
            names = ", ".join(f"jp.{each.__name__}" for each in self.likelihoods)
            raise ValueError(f"likelihood must be one of {names}; only the second takes trials.")
        blank: Any = self._shown(jnp.zeros_like(self.concentration))
        arguments: Any = (trials, blank) if kind is several else (blank,)
        family = kind(*arguments)
        return family.with_outcome_logs(jnp.log(self._mean))

    @abc.abstractmethod
    def _shown(self, values: Float[Array, "... K"]) -> Array:
        """Keep the entries that make up a value."""


class Compound(Distribution):
    """One value of a likelihood whose probabilities are drawn from a Beta or a Dirichlet."""

    prior: Conjugate
    likelihood: Counted

    @property
    def batch_shape(self) -> Shape:
        return self.likelihood.batch_shape

    @property
    def event_shape(self) -> Shape:
        return self.likelihood.event_shape

    @property
    def mean(self) -> Array:
        if hasattr(self.likelihood, "trials"):
            return self.likelihood.mean
        a, b = jnp.moveaxis(self.prior.concentration, -1, 0)  # the wait is E[1 / p]
        return jnp.where(a > 1, 1 + b / (a - 1), jnp.inf)

    @property
    def mode(self) -> Array:
        raise TypeError("A posterior predictive's mode has no closed form. Compare its log_prob.")

    def supports(self, x: Array) -> Array:
        return self.likelihood.supports(x)

    def _log_prob(self, x: Array) -> Array:
        posterior = self.prior.plus(self.likelihood.outcomes(x))
        at_mean = self.likelihood.with_outcome_logs(jnp.log(posterior._mean))
        return at_mean._log_prob(x) + self.prior.log_density_ratio(posterior)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        first, second = jax.random.split(key)
        logs = _sample_log(self.prior.concentration, first, shape)
        return self.likelihood.with_outcome_logs(logs)._sample(second, shape)


@jax.jit(static_argnums=2)
def _sample_log(alpha: Float[Array, "... K"], key: PRNGKeyArray, shape: Shape) -> Array:
    return jax.nn.log_softmax(jax.random.loggamma(key, alpha, shape + alpha.shape[-1:]))
