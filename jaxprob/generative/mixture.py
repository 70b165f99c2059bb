"""Every generative model: p(z) p(x | z)."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import (
    Classifier,
    Estimate,
    Scorer,
    best_class,
    log_probabilities,
    probabilities,
)
from jaxprob.data.batches import streaming
from jaxprob.data.boundary import Data
from jaxprob.data.labels import Labels
from jaxprob.data.matrix import as_table
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.distributions.base import as_shape
from jaxprob.distributions.categorical import Categorical
from jaxprob.generative import restriction, tallies
from jaxprob.generative.contributions import Contributions, by_row
from jaxprob.generative.family import Family, copied_classes
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.given_gaussians import read_gaussians
from jaxprob.generative.membership import Joint, Members, Posterior
from jaxprob.generative.projection import find_axes
from jaxprob.generative.tables import Tables
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.module import cached
from jaxprob.numerics.safe import LOGIT_FLOOR, finite_or_zero, log_total
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.tracing import under_transformation
from jaxprob.priors import AnyPrior, Flat, Pseudocount, refuse_unreached
from jaxprob.smoothing import class_pseudocounts, most_probable


class Mixture(Classifier):
    """p(x, z) = softmax(logits)[z] · p(x | components[z]), with one component for each class.

    A class of `mda` has several instead: `sizes` counts them, and `share_logits` weighs them.
    The classes of a clustering are its components' positions.

    >>> model, _ = jp.fit(jp.qda(), x, y)
    >>> model.component(1).sample(jax.random.key(0), (5,)).shape
    (5, 4)
    """

    logits: Float[Array, " K"]
    components: Family
    given_proportions: bool = eqx.field(static=True)
    share_logits: Float[Array, "K most"] | None = None
    sizes: tuple[int, ...] | None = eqx.field(static=True, default=None)

    @classmethod
    def from_gaussians(
        cls,
        means: Any,
        covariances: Any = 1.0,
        proportions: Any = None,
        *,
        covariance: str = "full",
    ) -> Self:
        """Return a Gaussian mixture, to query or to start EM from.

        `covariances` has the shape that a `gmm` of this `covariance` shows, or is one variance.

        >>> start = jp.Mixture.from_gaussians(x[[0, 50, 100]], 0.1)
        >>> jp.fit(start, x)[0].proportions.round(1)
        Array([0.3, 0.3, 0.4], dtype=float32)
        """
        return cls((), *read_gaussians(means, covariances, proportions, covariance), False)

    @property
    def proportions(self) -> Float[Array, " K"]:
        return jax.nn.softmax(self.logits)

    @property
    def component_proportions(self) -> Float[Array, " C"]:
        """The probability of each component, in the order of `means`."""
        return jnp.exp(self.component_logs())

    @property
    def component_classes(self) -> Any:
        """The label of each component."""
        return self.schema.labels.decode(jnp.asarray(self.members.owners))

    @property
    @jax.jit
    def bandwidths(self) -> Float[Array, "K d"]:
        """Each class's bandwidth in each kernel column."""
        return self._shown("bandwidths")

    @property
    @jax.jit
    def means(self) -> Float[Array, "K d"]:
        return self.units.restore(self._shown("means"))

    @property
    @jax.jit
    def covariances(self) -> Array:
        """(K, d, d) if full, one matrix (d, d) if tied, (K, d) if diagonal, (K,) if spherical."""
        return self._shown("covariances")

    @property
    def probs(self) -> Any:
        """P(1) or a token's share, (K, d); for categorical columns, a (K, levels) for each."""
        return self._shown("probs")

    @property
    def levels(self) -> list[Any]:
        """The levels of each categorical column, in the order of `probs`."""
        found = self._shown("levels")
        (group,) = (group for group in self.schema.groups if group.kind == "categorical")
        words = {factor.column: np.array(factor.levels) for factor in self.schema.factors}
        pairs = zip(group.columns, found, strict=True)
        return [words[column][codes] if column in words else codes for column, codes in pairs]

    def table(self) -> Float[Array, "... K"]:
        """Return a table's p(x | y) for every pattern, with an axis for each column."""
        if not isinstance(self.components, Tables):
            raise TypeError("Only full_bayes() and conditional_table() have a table.")
        rows = self.components.patterns.every_row(len(self.classes))
        cells = rows.reshape(-1, rows.shape[-1])
        logs = self.on_codes().query(jnp.transpose, self.components.scorer(), cells)
        return jnp.exp(logs).reshape(*rows.shape[:-1], -1)

    @streaming
    def log_prob(self, x: Any) -> Float[Array, " n"]:
        """Return log p(x) for each row. Low values mark outliers."""
        return self.query(log_total, self.joint(), x)

    @streaming
    def responsibilities(self, x: Any) -> Float[Array, "n C"]:
        """Return the probability that each component gave each row."""
        return self.query(probabilities, self.posterior().replace(members=None), x)

    @streaming
    def clusters(self, x: Any) -> Int[Array, " n"]:
        """Return the position of each row's most probable component."""
        return self.query(best_class, self.posterior().replace(members=None), x)

    @streaming
    def contributions(self, x: Any, reference: Any = None) -> Array:
        """Return each cell's term in naive Bayes' log odds against a class, by default the first.

        The shape is (n, d) for two classes, else (n, K, d). With the log ratio of the proportions,
        a row's terms add up to its log odds.
        """
        self.refuse_batch()
        if self.sizes is not None:
            raise ValueError("The log odds of mda() are not a sum over columns. Fit naive_bayes().")
        base = 0 if reference is None else self.schema.labels.position(reference)
        terms = self.query(by_row, Contributions(self.components, base), x)
        return terms[:, 1 - base] if len(self.classes) == 2 else terms

    def marginal(self, columns: Any) -> Self:
        """Return the model of some columns alone, given by position or name, in that order."""
        self.refuse_batch()
        return restriction.marginal(self, columns)

    def conditional(self, given: Mapping[Any, Any]) -> Self:
        """Return the model of the other columns, given a mapping from column to value.

        >>> jp.fit(jp.gmm(2), x)[0].conditional({2: 1.5, 3: 0.2}).means.shape
        (2, 2)
        """
        self.refuse_batch()
        row = restriction.read_row(self.schema, given)
        logs = self.query(log_probabilities, self.posterior().replace(members=None), row)[0]
        return restriction.conditional(self._with_component_logs(logs), given, row)

    def sample(
        self, key: PRNGKeyArray, shape: int | tuple[int, ...] = (), *, frame: bool | None = None
    ) -> Any:
        """Draw rows of x, in random order of class.

        They come as a `frame` by default if a column holds text. An array holds levels' positions.
        """
        self.refuse_batch()
        shape = as_shape(shape)
        rows, possible = _sample(self, key, shape), len(shape) < 2 and not under_transformation()
        if frame and not (possible and self.schema.library):
            raise ValueError("frame=True needs a model of a frame, a count of rows and no tracing.")
        if frame or (frame is None and possible and self.schema.factors):
            return as_table(np.atleast_2d(rows), self.schema)
        return rows

    def component(self, label: Any) -> Self:
        """Return p(x | y = label), as a mixture of that class alone."""
        self.refuse_batch()
        labels = self.schema.labels
        index = labels.position(label)
        schema = dataclasses.replace(
            self.schema, labels=Labels((self.classes[index],), labels.dtype)
        )
        own = np.flatnonzero(self.members.owners == index)
        components = self.components.take(jnp.asarray(own))
        model = self.replace(logits=jnp.zeros(1), components=components, schema=schema)
        if self.share_logits is None:
            return model
        shares = self.share_logits[index, None, : len(own)]
        return model.replace(share_logits=shares, sizes=(len(own),))

    @streaming
    def project(self, x: Any, rank: int | None = None) -> Float[Array, "n rank"]:
        """Return LDA's discriminant coordinates: the first `rank`, or all min(K - 1, d)."""
        self.refuse_batch()
        axes = find_axes(self.components, self.component_logs(), rank)
        return self.query(jnp.transpose, axes.projection, x)

    @property
    def explained_variance(self) -> Float[Array, " rank"]:
        """The share of the variance between classes that lies along each of LDA's axes."""
        self.refuse_batch()
        return find_axes(self.components, self.component_logs(), None).explained_variance

    def reduce_rank(self, rank: int) -> Self:
        """Return the LDA that classifies by the first `rank` discriminant coordinates alone."""
        self.refuse_batch()
        means = find_axes(self.components, self.component_logs(), rank).projected_means
        return self.replace(components=self.components.replace(means=means))

    def title(self) -> str:
        kinds = [f"{len(group.columns):,} {group.kind}" for group in self.schema.groups]
        columns = f"{', '.join(kinds)} columns"
        if isinstance(self.components, Gaussians) and not kinds:
            columns = f"Gaussian, {self.components.form} covariance"
        return f"Mixture of {self.members.count} components: {columns}"

    def highlights(self) -> dict[str, Any]:
        return {"proportions": self.proportions}

    def scorer(self) -> Scorer:
        if self.sizes is None:
            return Posterior(self.components.scorer(), self.logits)
        return Posterior(self.components.scorer(), self.component_logs(), self.members)

    def allowing_gaps(self, scorer: Scorer, data: Data) -> Scorer:
        if self.schema.groups or not isinstance(scorer, Joint):
            return scorer
        data.allows_gaps = True
        return self.with_gaps(scorer, data.gaps())

    def with_gaps(self, scorer: Any, gaps: int) -> Any:
        """Extend `posterior()` or `joint()` to rows that lack up to `gaps` cells."""
        family = self.components
        if gaps == 0 or self.schema.groups or not isinstance(family, Gaussians):
            return scorer
        relative = isinstance(scorer, Posterior)
        return scorer.replace(
            components=family.marginalised(scorer.components, self.scale, gaps, relative)
        )

    @property
    def members(self) -> Members:
        return Members(self.sizes or (1,) * len(self.classes))

    def component_logs(self) -> Float[Array, " C"]:
        """Return log p(z)."""
        return self._by_component(jax.nn.log_softmax(self.logits))

    def joint(self) -> Joint:
        """Prepare to compute log p(x, z)."""
        return self._joint() if under_transformation() else self._cached_joint()

    def collect(self, rows: Rows, complete: bool = False) -> Tally:
        summarise = tallies.tally_complete if complete else tallies.tally
        block = self.components.collecting_block
        return rows.fold(summarise, self.components, self.logits, block=block)

    def survey(self, rows: Rows, by_class: bool) -> Tally:
        """Summarise rows for `with_default_prior`: by class, or all as one, labelled or not."""
        family = self.components if by_class else self.components.take(jnp.zeros(1, int))
        summarise = tallies.survey if by_class else tallies.survey_all
        return rows.fold(summarise, family, self.logits, block=family.collecting_block)

    def with_default_prior(self, summary: Tally) -> Self:
        prior = self.components.with_default(self.prior, summary.components, self.scale)
        return self.replace(prior=prior)

    def estimate(self, summary: Tally) -> tuple[Estimate, Float[Array, " K"]]:
        weights = summary.weights.total
        found = self.components.estimate(summary.components, self.prior, self.scale)
        return self.with_estimate(found, weights), weights

    def with_estimate(self, found: Estimate, weights: Float[Array, " C"]) -> Estimate:
        """Take fitted components, and fit the proportions to their weights."""
        table, model = self.members.table(weights, 0), self
        totals = table.sum(1)
        if self.given_proportions:
            status = Status.TOO_FEW_ROWS.when((totals == 0) & (self.logits > -jnp.inf))
        else:
            logits, status = most_probable(totals, class_pseudocounts(self.prior, len(totals)))
            model = self.replace(logits=logits)
        if self.sizes is not None:
            shares, _ = most_probable(table, jnp.zeros(()), possible=self.members.filled)
            model = model.replace(share_logits=shares)
        return model.with_components(found._replace(status=worst(found.status, status)), weights)

    def with_components(self, found: Estimate, weights: Float[Array, " K"]) -> Estimate:
        # A class with no rows copies the heaviest, so that its tiny proportion always decides.
        likely = self._by_component(self.logits) > LOGIT_FLOOR
        sources = copied_classes((weights > 0) | likely, weights)
        value = found.log_likelihood + weighted_log(weights, self.component_logs()).sum()
        fitted = self.replace(components=found.fitted.take(sources))
        return found._replace(fitted=fitted, log_likelihood=value)

    def neutral(self, summary: Tally, key: PRNGKeyArray) -> Self:
        return self.replace(components=self.components.neutral(summary.components))

    def count_parameters(self) -> Any:
        fixed = len(self.classes) if self.given_proportions else 1
        return self.members.count - fixed + self.components.count_parameters()

    def log_prior(self, class_weights: Float[Array, " K"]) -> Float[Array, ""]:
        shares = jnp.exp(self._by_component(jnp.zeros_like(self.logits)))
        weights = class_weights[self.members.owners] * shares
        return self.fixed_prior(weights) + (weights * self.row_prior()).sum()

    def fixed_prior(self, weights: Float[Array, " C"]) -> Float[Array, ""]:
        """Return the part of the log prior that does not grow with the components' weights."""
        extra = class_pseudocounts(self.prior, len(self.classes))
        own = weighted_log(extra, jax.nn.log_softmax(self.logits)).sum()
        return own + self.components.log_prior(self.prior, weights, self.scale)

    def row_prior(self) -> Float[Array, "#C"]:
        """Return what the log prior gains from each row of a component."""
        return self.components.row_prior(self.prior, self.scale)

    def in_units(self, units: Units) -> Self:
        components = self.components.mapped(*self.units.map_to(units))
        return self.replace(components=components, units=units)

    def with_patterns(self, patterns: Patterns) -> Self:
        return self.replace(components=Tables.uniform(len(self.classes), patterns))

    def movable(self) -> Self:
        components = self.components.movable()
        return super().movable().replace(logits=not self.given_proportions, components=components)

    def is_reached_by(self, prior: AnyPrior) -> bool:
        asked = isinstance(prior, Pseudocount) and prior.proportions is not None
        own = isinstance(prior, Flat) or (asked and not self.given_proportions)
        return own or self.components.is_reached_by(prior)

    def check(self) -> None:
        remedy = (
            "Gaussian columns take Shrinkage toward a simpler covariance; discrete ones take "
            "Pseudocount, Beta (Bernoulli) or Dirichlet (categorical and multinomial)."
        )
        refuse_unreached(self.prior, self.is_reached_by, remedy)

    @property
    def scoring_block(self) -> int:
        return self.components.scoring_block

    @property
    def scale(self) -> Float[Array, " d"]:
        """The size of the model's unit in each column."""
        return jax.lax.stop_gradient(self.units.scale)

    def _by_component(self, class_logs: Float[Array, " K"]) -> Float[Array, " C"]:
        if self.share_logits is None:
            return class_logs
        filled = self.members.filled
        shares = jax.nn.log_softmax(jnp.where(filled, self.share_logits, -jnp.inf))
        return (class_logs[..., None] + shares)[..., filled]

    def _with_component_logs(self, logs: Float[Array, " C"]) -> Self:
        table = self.members.table(logs, -jnp.inf)
        model = self.replace(logits=log_total(table.T), given_proportions=False)
        if self.sizes is None:
            return model
        shares = table - finite_or_zero(model.logits)[:, None]
        return model.replace(share_logits=jnp.maximum(shares, LOGIT_FLOOR))

    def _shown(self, name: str) -> Any:
        return self.components.shown(name, self.units.scale)

    def _joint(self) -> Joint:
        return Joint(self.components.density(self.scale), self.component_logs())

    @cached
    def _cached_joint(self) -> Joint:
        self.refuse_batch()
        return self._joint()


@jax.jit(static_argnums=2)
def _sample(model: Mixture, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    count, columns = math.prod(shape), model.schema.columns
    blocks = max(-(-count // model.components.collecting_block), 1)

    def draw(key: PRNGKeyArray) -> Array:
        class_key, cell_key = jax.random.split(key)
        classes = Categorical(model.component_logs()).sample(class_key, max(-(-count // blocks), 1))
        return model.units.restore(model.components.draw(cell_key, classes))

    rows = jax.lax.map(draw, jax.random.split(key, blocks)).reshape(-1, columns)
    return rows[:count].reshape(*shape, columns)
