"""Every discriminative model: a function and a link."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprob.classifier import Classifier, Estimate, Scorer
from jaxprob.conditional.function import Function
from jaxprob.conditional.linear import Linear, precisions
from jaxprob.conditional.links import Link
from jaxprob.conditional.table import Table
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units


class Conditional(Classifier):
    """p(y | x) = link(function(x)).

    >>> model, _ = jp.fit(jp.logistic(), x, y)
    >>> model.coefficients.shape, model.intercept.shape
    ((3, 4), (3,))
    """

    function: Function
    link: Link

    @property
    @jax.jit
    def coefficients(self) -> Array:
        """In the user's units: (d,) for two classes, else (K, d) with 0 for a reference class."""
        return self._by_class(self.linear.weights / self.units.scale[..., None, :], axis=-2)

    @property
    @jax.jit
    def intercept(self) -> Array:
        """In the user's units: a scalar for two classes, else (K,). It is 0 if absent."""
        return self._by_class(self.linear.intercept(self.units), axis=-1)

    @property
    def linear(self) -> Linear:
        if not isinstance(self.function, Linear):
            raise AttributeError("This model is not linear, so it has no coefficients.")
        return self.function

    def table(self) -> Float[Array, "... K"]:
        """Return a table's p(y | x) for every pattern, with an axis for each column."""
        if not isinstance(self.function, Table):
            raise TypeError("Only full_bayes() and conditional_table() have a table.")
        rows = self.function.patterns.every_row(len(self.classes))
        return self.predict_proba(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)

    def scorer(self) -> Scorer:
        return self.function.scorer(self.link, self.prior, self.units)

    def collect(self, rows: Rows) -> Any:
        return self.function.collect(rows, len(self.classes))

    def with_default_prior(self, summary: Any) -> Self:
        return self.replace(prior=self.function.with_default(self.prior, summary, self.units))

    def estimate(self, summary: Any) -> tuple[Estimate, Float[Array, " K"]]:
        assert isinstance(self.function, Table)
        found = self.function.estimate(summary.total, self.link, self.prior)
        return found._replace(fitted=self.replace(function=found.fitted)), summary.total.sum(1)

    def neutral(self, summary: Any) -> Self:
        return self

    def precisions(self) -> Float[Array, " d+1"]:
        return precisions(self.prior, self.units)

    def log_prior(self, class_weights: Float[Array, " K"]) -> Float[Array, ""]:
        return self.function.log_prior(self.link, self.prior, self.units, class_weights)

    def in_units(self, units: Units) -> Self:
        return self.replace(function=self.function.mapped(*self.units.map_to(units)), units=units)

    def with_patterns(self, patterns: Patterns) -> Self:
        patterns.refuse_large(len(self.classes))
        logits = jnp.zeros((len(self.classes), len(patterns.keys) + 1))
        return self.replace(function=Table(self.link.outputs(logits), patterns))

    def movable(self) -> Self:
        return super().movable().replace(function=self.function.movable())

    def check(self) -> None:
        self.function.check(self.prior, len(self.classes))

    def _by_class(self, values: Array, axis: int) -> Array:
        if values.shape[axis] == 1:
            return values.squeeze(axis)
        return jnp.moveaxis(self.link.logits(jnp.moveaxis(values, axis, 0)), 0, axis)
