"""Every discriminative model: a function and a link."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.classifier import Classifier, Scorer, Scores
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import Link
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.numerics.moments import Moments
from jaxprob.priors import L2, refuse_others, select

# The default prior gives the linear predictor of independent columns this variance.
PRIOR_VARIANCE = 25.0
# A stronger penalty would pin a coefficient no better, and could overflow.
_LARGEST_PRECISION = 1e30


class Logits(Scorer):
    function: Linear
    link: Link

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        outputs = self.function(x)
        return self.link.logits(jnp.where(jnp.isfinite(outputs), outputs, jnp.nan))


class Conditional(Classifier):
    """p(y | x) = link(function(x)).

    >>> model, _ = jp.fit(jp.logistic(), x, y)
    >>> model.coefficients.shape, model.intercept.shape
    ((3, 4), (3,))
    """

    function: Linear
    link: Link

    @property
    @jax.jit
    def coefficients(self) -> Array:
        """In the user's units: (d,) for two classes, else (K, d) with 0 for a reference class."""
        return self._by_class(self.function.weights / self.units.scale[..., None, :], axis=-2)

    @property
    @jax.jit
    def intercept(self) -> Array:
        """In the user's units: a scalar for two classes, else (K,). It is 0 if absent."""
        return self._by_class(self.function.intercept(self.units), axis=-1)

    def scorer(self) -> Scorer:
        return Logits(self.function.placed(self.units), self.link)

    def collect(self, rows: Rows) -> Moments:
        classes = np.arange(len(self.schema.labels))
        return rows.fold(_summarise, classes, block=block_rows(self.schema.columns))

    def with_default_prior(self, summary: Moments) -> Self:
        """Give a model with no prior N(0, 25 / d) on its standardised coefficients."""
        if self.prior != ():
            return self
        precision = self.schema.columns / PRIOR_VARIANCE * summary.total_variance()
        return self.replace(prior=L2(precision, unit=self.units.scale))

    def neutral(self, summary: Moments) -> Self:
        return self

    def precisions(self) -> Float[Array, " d+1"]:
        """Return the prior precision of each weight, in the model's units, and of the intercept."""
        scale = jax.lax.stop_gradient(self.units.scale)
        total = jnp.zeros(len(scale) + 1)
        for penalty in select(self.prior, L2):
            ratio = (1 if penalty.unit is None else penalty.unit) / scale
            total += jnp.append(penalty.precision * ratio * ratio, penalty.intercept)
        return jnp.minimum(total, _LARGEST_PRECISION)

    def log_prior(self, class_weights: Float[Array, " K"]) -> Float[Array, ""]:
        values = jnp.column_stack([self.function.weights, self.function.intercept(self.units)])
        return -(self.precisions() * values * values).sum() / 2

    def in_units(self, units: Units) -> Self:
        return self.replace(function=self.function.mapped(*self.units.map_to(units)), units=units)

    def check(self) -> None:
        refuse_others(self.prior, L2, remedy="Linear models take L2 or Flat.")
        for penalty in select(self.prior, L2):
            if penalty.precision.shape not in ((), (self.schema.columns,)):
                raise ValueError(
                    f"L2 has {len(penalty.precision)} precisions, but x has {self.schema.columns} "
                    "columns. Give one number, or one for each column."
                )

    def _by_class(self, values: Array, axis: int) -> Array:
        if values.shape[axis] == 1:
            return values.squeeze(axis)
        return jnp.moveaxis(self.link.logits(jnp.moveaxis(values, axis, 0)), 0, axis)


def _summarise(classes: Array, block: Block) -> Moments:
    return Moments.collect(*block, len(classes), "diag")
