"""The linear function."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.classifier import Scorer
from jaxprob.conditional.function import Function, Linked
from jaxprob.conditional.links import Link
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.safe import divide
from jaxprob.numerics.sparse import Sparse, class_sums, row_products
from jaxprob.numerics.sums import Sum
from jaxprob.priors import L2, Priors, refuse_unreached, select

# The default prior gives the linear predictor of independent columns this variance.
PRIOR_VARIANCE = 25.0
# A stronger penalty would pin a coefficient no better, and could overflow.
_LARGEST_PRECISION = 1e30


class Linear(Function):
    """weights @ x + bias, in a model's units. With no bias, it is 0 at the user's origin."""

    weights: Float[Array, "M d"]
    bias: Float[Array, " M"] | None

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "M rows"]:
        outputs = row_products(self.weights, x)
        return outputs if self.bias is None else outputs + self.bias[:, None]

    def scorer(self, link: Link, prior: Priors, units: Units) -> Scorer:
        return Linked(self.placed(units), link)

    def collect(self, rows: Rows, classes: int) -> Moments:
        return rows.fold(summarise, np.arange(classes), block=block_rows(self.weights.shape[1]))

    def with_default(self, prior: Priors, summary: Moments, units: Units) -> Priors:
        """With no prior, use N(0, 25 / d) on standardised coefficients."""
        if prior != ():
            return prior
        return L2(len(units.scale) / PRIOR_VARIANCE * summary.total_variance(), unit=units.scale)

    def log_prior(
        self, link: Link, prior: Priors, units: Units, class_weights: Array
    ) -> Float[Array, ""]:
        values = jnp.column_stack([self.weights, self.intercept(units)])
        return -(precisions(prior, units) * values * values).sum() / 2

    def check(self, prior: Priors, classes: int) -> None:
        refuse_unreached(prior, lambda each: isinstance(each, L2), "Linear models take L2 or Flat.")
        columns = self.weights.shape[1]
        for penalty in select(prior, L2):
            if penalty.precision.shape not in ((), (columns,)):
                raise ValueError(
                    f"L2 has {len(penalty.precision)} precisions, but there are {columns} columns. "
                    "Give one number, or one for each column."
                )

    def count_parameters(self, classes: int) -> int:
        outputs, columns = self.weights.shape
        return min(outputs, max(classes - 1, 1)) * (columns + (self.bias is not None))

    def placed(self, units: Units) -> "Linear":
        """Return the function of x in these units, for which an absent bias has to be supplied."""
        return Linear(self.weights, self._at_offset(units)) if self.bias is None else self

    def intercept(self, units: Units) -> Float[Array, " M"]:
        """Return the value at the user's origin."""
        if self.bias is None:
            return jnp.zeros_like(self.weights[..., 0])
        return self.bias - self._at_offset(units)

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> Self:
        weights = self.weights / stretch
        bias = None if self.bias is None else self.bias - (weights * shift).sum(1)
        return self.replace(weights=weights, bias=bias)

    def _at_offset(self, units: Units) -> Float[Array, " M"]:
        return (self.weights * units.offset[..., None, :]).sum(-1)


def precisions(prior: Priors, units: Units) -> Float[Array, " d+1"]:
    """Return the prior precision of each weight, in these units, and of the intercept."""
    scale = jax.lax.stop_gradient(units.scale)
    summed = jnp.zeros(len(scale) + 1)
    for penalty in select(prior, L2):
        ratio = (1 if penalty.unit is None else penalty.unit) / scale
        summed += jnp.append(penalty.precision * ratio * ratio, penalty.intercept)
    return jnp.minimum(summed, _LARGEST_PRECISION)


def summarise(classes: Array, block: Block) -> Moments:
    """Give every class the moments of all the rows, which is all that a linear model asks for."""
    weights = group_sums(block.weights, block.y, len(classes))[:, None]
    if isinstance(block.x, Sparse):
        pooled = _sparse_moments(block.x, block.weights)
    else:
        pooled = Moments.collect(block.x, block.y, block.weights, 1, "diag")
    shares = divide(weights, weights.sum())
    mean = jax.tree.map(lambda part: part.repeat(len(classes), 0), pooled.mean)
    return Moments(Sum.of(weights), mean, Sum.of(shares * pooled.scatter.total))


def _sparse_moments(x: Sparse, weights: Float[Array, " n"]) -> Moments:
    mean = divide(class_sums(x, weights, jnp.zeros(len(x), int), 1), weights.sum())
    scatter = jnp.maximum((x - mean[0]).squares(weights), 0)
    return Moments(*map(Sum.of, (weights.sum()[None, None], mean, scatter[None])))
