"""Every generative model: p(z) p(x | z)."""

import dataclasses
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxprob.classifier import Classifier, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.data.labels import Labels
from jaxprob.data.rows import DeviceRows, Rows
from jaxprob.data.units import Units
from jaxprob.distributions.categorical import Categorical
from jaxprob.generative import gaussian_estimates
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.projection import find_axes
from jaxprob.numerics.module import cached
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.reductions import largest
from jaxprob.numerics.tracing import under_transformation


class Joint(Scorer):
    """Scores of the components, plus a level for each."""

    components: Scorer
    levels: Float[Array, " K"]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        return self.components(x) + self.levels[:, None]


class Posterior(Scorer):
    """Like `Joint`, but a row that every component rules out gets the proportions."""

    components: Scorer
    logits: Float[Array, " K"]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        return self.with_fallback(x)[0]

    def with_fallback(self, x: Float[Array, "rows d"]) -> tuple[Scores, Bool[Array, " rows"]]:
        scores = self.components(x)
        lost = largest(scores) == -jnp.inf
        return jnp.where(lost, 0, scores) + self.logits[:, None], lost


class Mixture(Classifier):
    """p(x, z) = softmax(logits)[z] · components[z](x), with one component for each class.

    >>> model, _ = jp.fit(jp.qda(), x, y)
    >>> model.component(1).sample(jax.random.key(0), (5,)).shape
    (5, 4)
    """

    logits: Float[Array, " K"]
    components: Gaussians
    given_proportions: bool = eqx.field(static=True)

    @property
    def proportions(self) -> Float[Array, " K"]:
        return jax.nn.softmax(self.logits)

    @property
    @jax.jit
    def means(self) -> Float[Array, "K d"]:
        return self.units.restore(self.components.means)

    @property
    @jax.jit
    def covariances(self) -> Array:
        """Variances (K, d) for naive Bayes, one matrix (d, d) for LDA, and (K, d, d) for QDA."""
        return self.components.covariances(self.units.scale)

    def log_prob(self, x: Any) -> Float[Array, " n"]:
        """Return log p(x) for each row. Low values mark outliers."""
        return self._query(log_marginal, self.joint(), x)

    def sample(self, key: PRNGKeyArray, shape: int | tuple[int, ...] = ()) -> Float[Array, "... d"]:
        """Draw rows of x, in random order of class."""
        self.refuse_batch()
        return _sample(self, key, tuple(shape) if isinstance(shape, tuple | list) else (shape,))

    def component(self, label: Any) -> Self:
        """Return p(x | y = label), as a mixture of that class alone."""
        self.refuse_batch()
        labels = self.schema.labels
        index = labels.position(label)
        schema = dataclasses.replace(
            self.schema, labels=Labels((self.classes[index],), labels.dtype)
        )
        logits = jnp.zeros(1, self.logits.dtype)
        return self.replace(logits=logits, components=self.components.select(index), schema=schema)

    def project(self, x: Any, rank: int | None = None) -> Float[Array, "n rank"]:
        """Return LDA's discriminant coordinates: the first `rank`, or all min(K - 1, d)."""
        self.refuse_batch()
        axes = find_axes(self.components, self.logits, rank)
        return self._query(jnp.transpose, axes.projection, x)

    @property
    def explained_variance(self) -> Float[Array, " rank"]:
        """The share of the variance between classes that lies along each of LDA's axes."""
        self.refuse_batch()
        return find_axes(self.components, self.logits, None).explained_variance

    def reduce_rank(self, rank: int) -> Self:
        """Return the LDA that classifies by the first `rank` discriminant coordinates alone."""
        self.refuse_batch()
        means = find_axes(self.components, self.logits, rank).projected_means
        return self.replace(components=self.components.replace(means=means))

    def scorer(self) -> Scorer:
        return Posterior(self.components.scorer(), self.logits)

    def joint(self) -> Scorer:
        """Prepare to compute log p(x, z)."""
        return self._joint() if under_transformation() else self._cached_joint()

    def collect(self, rows: Rows) -> Moments:
        return rows.fold(Gaussians.collect, self.components, block=self.components.collecting_block)

    def with_default_prior(self, summary: Moments) -> Self:
        return self.replace(prior=gaussian_estimates.with_floor(self.prior, summary, self.units))

    def without_floor(self) -> Self:
        return self.replace(prior=gaussian_estimates.without_floor(self.prior))

    def neutral(self, summary: Moments) -> Self:
        variances = summary.total_variance()
        deviations = jnp.sqrt(jnp.where(variances > 0, variances, 1))
        return self.replace(components=self.components.mapped(deviations, summary.overall_mean()))

    def log_prior(self, class_weights: Float[Array, " K"]) -> Float[Array, ""]:
        floor = gaussian_estimates.floor_in(self.units, self.prior)
        return -(class_weights * (floor * self.components.precisions()).sum(1)).sum() / 2

    def log_jacobian(self) -> Float[Array, ""]:
        """Return what turns a log density in the model's units into one in the user's."""
        return -jnp.log(jax.lax.stop_gradient(self.units.scale)).sum()

    def in_units(self, units: Units) -> Self:
        return self.replace(
            components=self.components.mapped(*self.units.map_to(units)), units=units
        )

    def check(self) -> None:
        gaussian_estimates.check_prior(self.components, self.prior)

    @property
    def scoring_block(self) -> int:
        return self.components.scoring_block

    def _joint(self) -> Scorer:
        return Joint(self.components.density(), _levels(self))

    @cached
    def _cached_joint(self) -> Scorer:
        self.refuse_batch()
        return self._joint()


def log_marginal(scores: Scores) -> Float[Array, " rows"]:
    return jax.nn.logsumexp(scores, 0)


@jax.jit
def _levels(model: Mixture) -> Float[Array, " K"]:
    return jax.nn.log_softmax(model.logits) + model.log_jacobian()


@jax.jit(static_argnums=2)
def _sample(model: Mixture, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    count, columns = math.prod(shape), model.schema.columns
    class_key, noise_key = jax.random.split(key)
    classes = Categorical(model.logits).sample(class_key, (count,))
    noise = DeviceRows(jax.random.normal(noise_key, (count, columns)), classes)
    draws, _ = noise.map(_draw, model, block=model.components.collecting_block)
    return draws.reshape(*shape, columns)


def _draw(model: Mixture, noise: Block) -> tuple[Array, None]:
    return model.units.restore(model.components.draw(noise.x, noise.y)), None
