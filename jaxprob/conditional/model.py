"""Every discriminative model: a function and a link."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.classifier import Classifier, Estimate, Scorer, Scores
from jaxprob.conditional.feature_map import Checked, FeatureMap, Inputs
from jaxprob.conditional.function import Function, Linked
from jaxprob.conditional.linear import PRIOR_VARIANCE, Linear, precisions
from jaxprob.conditional.links import GaussianLink, Link
from jaxprob.conditional.networks import Network
from jaxprob.conditional.ordinal import OrdinalLink
from jaxprob.conditional.table import Table
from jaxprob.data.batches import streaming
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.parted_rows import Resident
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows, with_features
from jaxprob.data.units import Units
from jaxprob.distributions.gaussian import Gaussian
from jaxprob.numerics.module import replace_all
from jaxprob.numerics.tracing import is_traced, on_host
from jaxprob.priors import L2


class Conditional(Classifier):
    """p(y | x) = link(function(features(x))).

    >>> model, _ = jp.fit(jp.logistic(), x, y)
    >>> model.coefficients.shape, model.intercept.shape
    ((3, 4), (3,))
    """

    function: Function
    link: Link
    features: Checked | None = None

    @property
    @jax.jit
    def coefficients(self) -> Array:
        """In the user's units: (d,) for one output, else (K, d) with 0 for a reference class."""
        units = self.inner.units
        weights = self.linear.weights / units.scale[..., None, :]
        if units.target is not None:
            weights *= units.target.scale[..., None]
        return self._by_class(weights, axis=-2)

    @property
    @jax.jit
    def intercept(self) -> Array:
        """In the user's units: a scalar for one output, else (K,). It is 0 if absent."""
        intercept = self.linear.intercept(self.inner.units)
        if self.units.target is not None:
            intercept = self.units.target.restore(intercept[..., None])[..., 0]
        return self._by_class(intercept * (not isinstance(self.link, OrdinalLink)), axis=-1)

    @property
    @jax.jit
    def cutpoints(self) -> Float[Array, " K-1"]:
        """The increasing t of an ordinal model's P(y ≤ k) = F(t[k] - x · coefficients)."""
        if not isinstance(self.link, OrdinalLink):
            raise AttributeError("Only an ordinal model has cutpoints.")
        if not isinstance(self.function, Linear):
            return self.link.cutpoints
        return self.link.cutpoints - self.function.intercept(self.inner.units)

    @property
    def noise_scale(self) -> Float[Array, ""]:
        """The standard deviation of a real y about its prediction."""
        if not isinstance(self.link, GaussianLink):
            raise AttributeError("Only a model of a real y has a noise_scale.")
        return jnp.exp(self.link.log_scale) * self.link.unit

    @property
    def linear(self) -> Linear:
        if not isinstance(self.function, Linear):
            raise AttributeError("This model is not linear, so it has no coefficients.")
        return self.function

    @property
    def column_names(self) -> list[str]:
        """The name of each column or, if the model has them, feature."""
        names = list(map(str, self.schema.column_names))
        return names if self.features is None else self.features.names(names)

    @property
    def inner(self) -> Self:
        """The model of y given the features."""
        if self.features is None:
            return self
        width = self.features.width(self.schema.columns)
        units = Units.plain(width).replace(target=self.units.target)
        schema = dataclasses.replace(self.schema, columns=width, names=None, factors=())
        return self.replace(features=None, units=units, schema=schema)

    @streaming
    def predict(self, x: Any) -> Any:
        """Return each row's best label or, for a real y, its mean: NumPy unless it is traced."""
        if (target := self.units.target) is None:
            return super().predict(x)
        outputs = self.query_anywhere(_first, self.posterior(), x)
        if is_traced(outputs):
            return target.restore(outputs[:, None])[:, 0]
        return target.restore_on_host(on_host(outputs))

    @streaming
    def predictive(self, x: Any) -> Any:
        """Return p(y | x): a `Categorical` over positions in `classes`, or a `Gaussian`."""
        if self.units.target is None:
            return super().predictive(x)
        return Gaussian(self.predict(x), scale=self.noise_scale)

    @streaming
    def margins(self, x: Any) -> Array:
        """Return the function's outputs, before the link: (n,) if there is one, else (n, M)."""
        if self.units.target is not None or isinstance(self.function, Table):
            raise TypeError("This model has no margins. Use predict.")
        outputs = self.query(jnp.transpose, replace_all(self.posterior(), Linked, link=None), x)
        if isinstance(self.link, OrdinalLink) and isinstance(self.function, Linear):
            outputs -= self.function.intercept(self.inner.units)  # it belongs to the cut-points
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    @streaming
    def transform(self, x: Any) -> Float[Array, "n D"]:
        """Return the features of x."""
        if self.features is None:
            raise TypeError("This model has no features.")
        self.refuse_batch()
        return self.query(jnp.transpose, _Features(self.features), x)

    def table(self) -> Float[Array, "... K"]:
        """Return a table's p(y | x) for every pattern, with an axis for each column."""
        if not isinstance(self.function, Table):
            raise TypeError("Only full_bayes() and conditional_table() have a table.")
        rows = self.function.patterns.every_row(len(self.classes))
        found = self.on_codes().predict_proba(rows.reshape(-1, rows.shape[-1]))
        return found.reshape(*rows.shape[:-1], -1)

    def title(self) -> str:
        link = type(self.link).__name__.removesuffix("Link")
        link = f"ordinal {self.link.noise}" if isinstance(self.link, OrdinalLink) else link
        inputs = "" if self.features is None else f" of {self.inner.schema.columns:,} features"
        return f"Conditional: {type(self.function).__name__.lower()} function{inputs}, {link} link"

    def highlights(self) -> dict[str, Any]:
        names = ["coefficients", "intercept"] if isinstance(self.function, Linear) else []
        if isinstance(self.link, OrdinalLink):
            names = [*names[:1], "cutpoints"]
        names += ["noise_scale"] * isinstance(self.link, GaussianLink)
        return {name: getattr(self, name) for name in names}

    def scorer(self) -> Scorer:
        scorer = self.function.scorer(self.link, self.prior, self.inner.units)
        return scorer if self.features is None else _Mapped(self.features, scorer)

    def need_probabilities(self) -> None:
        if self.link.lacks_probabilities:
            raise TypeError(self.link.lacks_probabilities)

    @property
    def scoring_block(self) -> int:
        width = self.function.widest if isinstance(self.function, Network) else 1
        return min(super().scoring_block, block_rows(max(self.inner.schema.columns, 4 * width)))

    @property
    def takes_sparse(self) -> bool:
        return self.features is None and isinstance(self.function, Linear)

    @property
    def keeps_units(self) -> bool:
        return self.features is not None or self.units.target is not None

    def with_features(self, rows: Resident, key: PRNGKeyArray) -> Self:
        """Fit the feature map to the rows."""
        if self.features is None:
            return self
        return self.replace(features=self.features.fitted(Inputs(rows, self.units, key)))

    def feature_rows(self, rows: Any) -> Any:
        """Return the rows that `inner` models."""
        if self.features is None:
            return rows
        if isinstance(self.function, Network) and len(self.features.maps) == 1:
            return rows.resident().each(with_features, self.features)  # standardising is cheap
        return rows.resident().through(self.features, self.inner.schema.columns)

    def collect(self, rows: Rows) -> Any:
        return self.function.collect(self.feature_rows(rows), len(self.classes))

    def with_default_prior(self, summary: Any) -> Self:
        prior = self.function.with_default(self.prior, summary, self.inner.units)
        if self.prior == () and self.features is not None and isinstance(self.function, Linear):
            assert isinstance(prior, L2)
            pooled = self.features.pooled(prior.precision, self.schema.columns)
            # Features can follow the noise in a real y, so they get no more variance than it.
            prior = prior.replace(
                precision=pooled * (PRIOR_VARIANCE if self.schema.labels.real else 1)
            )
        return self.replace(prior=prior)

    def estimate(self, summary: Any) -> tuple[Estimate, Float[Array, " K"]]:
        assert isinstance(self.function, Table)
        found = self.function.estimate(summary.total, self.link, self.prior)
        return found._replace(fitted=self.replace(function=found.fitted)), summary.total.sum(1)

    def neutral(self, summary: Any, key: PRNGKeyArray) -> Self:
        if isinstance(self.function, Table):
            return self
        link, outputs = self.link.neutral(jax.lax.stop_gradient(summary.weight.total[:, 0]))
        return self.replace(function=self.function.started(outputs, key), link=link)

    def count_parameters(self) -> Any:
        if self.units.target is None:
            self.need_probabilities()
        return self.function.count_parameters(len(self.classes)) + self.link.count_parameters()

    def precisions(self) -> Float[Array, " d+1"]:
        return precisions(self.prior, self.inner.units)

    def log_prior(self, class_weights: Float[Array, " K"]) -> Float[Array, ""]:
        own = self.function.log_prior(self.link, self.prior, self.inner.units, class_weights)
        return own * self.link.prior_factor()

    def in_units(self, units: Units) -> Self:
        if self.keeps_units:
            return self
        return self.replace(function=self.function.mapped(*self.units.map_to(units)), units=units)

    def with_patterns(self, patterns: Patterns) -> Self:
        patterns.refuse_large(len(self.classes))
        logits = jnp.zeros((len(self.classes), len(patterns.keys) + 1))
        return self.replace(function=Table(self.link.outputs(logits), patterns))

    def movable(self) -> Self:
        features = None if self.features is None else False
        parts = {"function": self.function.movable(), "link": self.link.movable()}
        return super().movable().replace(features=features, **parts)

    def check(self) -> None:
        self.function.check(self.prior, len(self.classes))

    def _by_class(self, values: Array, axis: int) -> Array:
        if values.shape[axis] == 1:
            return values.squeeze(axis)
        return jnp.moveaxis(self.link.logits(jnp.moveaxis(values, axis, 0)), 0, axis)


class _Features(Scorer):
    features: FeatureMap

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "D rows"]:
        return self.features(x).T


class _Mapped(Scorer):
    features: FeatureMap
    inner: Scorer

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        return self.inner(self.features(x))

    def log_prob(self, block: Block) -> Float[Array, " rows"]:
        return self.inner.log_prob(block._replace(x=self.features(block.x)))


def _first(outputs: Scores) -> Float[Array, " rows"]:
    return outputs[0]
