"""Every generative model: p(z) p(x | z)."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxprob.classifier import Classifier, Estimate, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.data.labels import Labels
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.distributions.base import as_shape
from jaxprob.distributions.categorical import Categorical
from jaxprob.generative.family import Family, copied_classes
from jaxprob.generative.projection import find_axes
from jaxprob.generative.tables import Tables
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.module import cached
from jaxprob.numerics.reductions import largest
from jaxprob.numerics.safe import LOGIT_FLOOR
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import under_transformation
from jaxprob.priors import AnyPrior, Pseudocount, refuse_unreached
from jaxprob.smoothing import class_pseudocounts, most_probable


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


class Tally(NamedTuple):
    """Each class's weight, and the components' own summary."""

    weights: Sum
    components: Any


class Mixture(Classifier):
    """p(x, z) = softmax(logits)[z] · components[z](x), with one component for each class.

    >>> model, _ = jp.fit(jp.qda(), x, y)
    >>> model.component(1).sample(jax.random.key(0), (5,)).shape
    (5, 4)
    """

    logits: Float[Array, " K"]
    components: Family
    given_proportions: bool = eqx.field(static=True)

    @property
    def proportions(self) -> Float[Array, " K"]:
        return jax.nn.softmax(self.logits)

    @property
    @jax.jit
    def means(self) -> Float[Array, "K d"]:
        return self.units.restore(self._shown("means"))

    @property
    @jax.jit
    def covariances(self) -> Array:
        """Variances (K, d) for naive Bayes, one matrix (d, d) for LDA, and (K, d, d) for QDA."""
        return self._shown("covariances")

    @property
    def probs(self) -> Any:
        """P(1) or a token's share, (K, d); for categorical columns, a (K, levels) for each."""
        return self._shown("probs")

    @property
    def levels(self) -> list[Any]:
        """The levels of each categorical column, in the order of `probs`."""
        return self._shown("levels")

    def table(self) -> Float[Array, "... K"]:
        """Return a table's p(x | y) for every pattern, with an axis for each column."""
        if not isinstance(self.components, Tables):
            raise TypeError("Only full_bayes() and conditional_table() have a table.")
        rows = self.components.patterns.every_row(len(self.classes))
        logs = self._query(
            jnp.transpose, self.components.scorer(), rows.reshape(-1, rows.shape[-1])
        )
        return jnp.exp(logs).reshape(*rows.shape[:-1], -1)

    def log_prob(self, x: Any) -> Float[Array, " n"]:
        """Return log p(x) for each row. Low values mark outliers."""
        return self._query(log_marginal, self.joint(), x)

    def sample(self, key: PRNGKeyArray, shape: int | tuple[int, ...] = ()) -> Float[Array, "... d"]:
        """Draw rows of x, in random order of class."""
        self.refuse_batch()
        return _sample(self, key, as_shape(shape))

    def component(self, label: Any) -> Self:
        """Return p(x | y = label), as a mixture of that class alone."""
        self.refuse_batch()
        labels = self.schema.labels
        index = labels.position(label)
        schema = dataclasses.replace(
            self.schema, labels=Labels((self.classes[index],), labels.dtype)
        )
        logits = jnp.zeros(1, self.logits.dtype)
        return self.replace(
            logits=logits, components=self.components.take(jnp.array([index])), schema=schema
        )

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

    def collect(self, rows: Rows, complete: bool = False) -> Tally:
        summarise, block = _tally_complete if complete else _tally, self.components.collecting_block
        return rows.fold(summarise, self.components, self.logits, block=block)

    def with_default_prior(self, summary: Tally) -> Self:
        prior = self.components.with_default(self.prior, summary.components, self._scale)
        return self.replace(prior=prior)

    def estimate(self, summary: Tally) -> tuple[Estimate, Float[Array, " K"]]:
        weights, model = summary.weights.total, self
        found = self.components.estimate(summary.components, self.prior, self._scale)
        if self.given_proportions:
            status = Status.TOO_FEW_ROWS.when((weights == 0) & (self.logits > -jnp.inf))
        else:
            logits, status = most_probable(weights, class_pseudocounts(self.prior, len(weights)))
            model = self.replace(logits=logits)
        return model.with_components(
            found._replace(status=worst(found.status, status)), weights
        ), weights

    def with_components(self, found: Estimate, weights: Float[Array, " K"]) -> Estimate:
        # A class with no rows copies the heaviest, so that its tiny proportion always decides.
        sources = copied_classes((weights > 0) | (self.logits > LOGIT_FLOOR), weights)
        value = found.log_likelihood + weighted_log(weights, jax.nn.log_softmax(self.logits)).sum()
        fitted = self.replace(components=found.fitted.take(sources))
        return found._replace(fitted=fitted, log_likelihood=value)

    def neutral(self, summary: Tally) -> Self:
        return self.replace(components=self.components.neutral(summary.components))

    def log_prior(self, class_weights: Float[Array, " K"]) -> Float[Array, ""]:
        extra = class_pseudocounts(self.prior, len(class_weights))
        own = weighted_log(extra, jax.nn.log_softmax(self.logits)).sum()
        return own + self.components.log_prior(self.prior, class_weights, self._scale)

    def in_units(self, units: Units) -> Self:
        components = self.components.mapped(*self.units.map_to(units))
        return self.replace(components=components, units=units)

    def with_patterns(self, patterns: Patterns) -> Self:
        return self.replace(components=Tables.uniform(len(self.classes), patterns))

    def movable(self) -> Self:
        components = self.components.movable()
        return super().movable().replace(logits=not self.given_proportions, components=components)

    def check(self) -> None:
        def reaches(prior: AnyPrior) -> bool:
            asked = isinstance(prior, Pseudocount) and prior.proportions is not None
            return (asked and not self.given_proportions) or self.components.is_reached_by(prior)

        remedy = (
            "Gaussian columns take Shrinkage toward a simpler covariance; discrete ones take "
            "Pseudocount, Beta (Bernoulli) or Dirichlet (categorical and multinomial)."
        )
        refuse_unreached(self.prior, reaches, remedy)

    @property
    def scoring_block(self) -> int:
        return self.components.scoring_block

    @property
    def _scale(self) -> Float[Array, " d"]:
        return jax.lax.stop_gradient(self.units.scale)

    def _shown(self, name: str) -> Any:
        return self.components.shown(name, self.units.scale)

    def _joint(self) -> Scorer:
        return Joint(self.components.density(self._scale), jax.nn.log_softmax(self.logits))

    @cached
    def _cached_joint(self) -> Scorer:
        self.refuse_batch()
        return self._joint()


def log_marginal(scores: Scores) -> Float[Array, " rows"]:
    return jax.nn.logsumexp(scores, 0)


def _tally(family: Family, logits: Float[Array, " K"], block: Block) -> Tally:
    return Tally(Sum.of(group_sums(block.weights, block.y, len(logits))), family.collect(block))


def _tally_complete(family: Family, logits: Float[Array, " K"], block: Block) -> Tally:
    return _tally(family, logits, block._replace(complete=True))


@jax.jit(static_argnums=2)
def _sample(model: Mixture, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    count, columns = math.prod(shape), model.schema.columns
    blocks = max(-(-count // model.components.collecting_block), 1)

    def draw(key: PRNGKeyArray) -> Array:
        class_key, cell_key = jax.random.split(key)
        classes = Categorical(model.logits).sample(class_key, max(-(-count // blocks), 1))
        return model.units.restore(model.components.draw(cell_key, classes))

    rows = jax.lax.map(draw, jax.random.split(key, blocks)).reshape(-1, columns)
    return rows[:count].reshape(*shape, columns)
