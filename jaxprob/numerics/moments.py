"""Weighted, centred first and second moments by class."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.numerics.groups import group_products, group_sums, lookup
from jaxprob.numerics.linalg import diagonal, einsum
from jaxprob.numerics.reductions import fenced_sum
from jaxprob.numerics.safe import divide, first_positive
from jaxprob.numerics.sums import Sum, Summary
from jaxprob.numerics.tracing import epsilon

Form = Literal["diag", "tied", "full"]
# The least that a fitted variance can be by default, as a share of `typical_variance`.
RELATIVE_FLOOR = 1e-6


class Moments(Summary):
    """Each class's weight, mean (K, d) and scatter about that mean.

    The weight is (K, 1), or (K, d) if there are `gaps`. The scatter is (K, d) in the
    diagonal form, (K, d, d) in the full one, and its sum over classes, (1, d, d), in the tied one.
    """

    weight: Sum
    mean: Sum
    scatter: Sum

    @classmethod
    def collect(
        cls,
        x: Float[Array, "n d"],
        labels: Int[Array, " n"],
        weights: Float[Array, " n"],
        classes: int,
        form: Form,
        gaps: bool = False,
    ) -> "Moments":
        def class_sums(values: Array) -> Array:
            return group_sums(values * weights[:, None], labels, classes)

        def present(values: Array) -> Array:
            return jnp.where(jnp.isnan(x), 0, values) if gaps else values

        if gaps:
            weight = class_sums(present(jnp.ones_like(x)))
        else:
            weight = group_sums(weights, labels, classes)[:, None]
        # Any centre near the mean will do, since its distance from the mean is taken out below.
        centre = jax.lax.stop_gradient(divide(class_sums(present(x)), weight))
        residuals = present(x - (centre if classes == 1 else lookup(centre, labels)))
        offset = divide(class_sums(residuals), weight)
        if form == "diag":
            squares = class_sums(residuals**2)
        else:
            squares = group_products(residuals, weights, labels, classes if form == "full" else 1)
        return cls._about(centre, weight, offset, squares)

    @classmethod
    def of_shares(
        cls, values: Float[Array, "K d n"], weights: Float[Array, "K #d n"], form: Form
    ) -> "Moments":
        """Summarise rows that every class sees in its own way, and with its own weights."""
        weight = weights.sum(2)
        centre = jax.lax.stop_gradient(divide(fenced_sum(weights * values, 2), weight))
        residuals = values - centre[..., None]
        weighted = weights * residuals
        if form == "diag":
            squares = (weighted * residuals).sum(2)
        else:
            squares = einsum("kin,kjn->kij", weighted, residuals)
        squares = squares.sum(0, keepdims=True) if form == "tied" else squares
        return cls._about(centre, weight, divide(weighted.sum(2), weight), squares)

    @classmethod
    def of_sums(cls, weight: Array, sums: Float[Array, "K d"], squares: Array) -> "Moments":
        """Centre raw sums, which loses digits unless the means are small beside the spread."""
        mean = divide(sums, weight)
        scatter = squares - _scatter_of(mean, weight, like=squares)
        return cls(Sum.of(weight), Sum.of(mean), Sum.of(scatter))

    @classmethod
    def _about(cls, centre: Array, weight: Array, offset: Array, squares: Array) -> "Moments":
        scatter = squares - _scatter_of(offset, weight, like=squares)
        # Where that cancels all but rounding, the column is constant.
        varies = ~(on_diagonal(scatter) <= 1e-4 * on_diagonal(squares))
        scatter *= varies if squares.ndim == 2 else varies[:, :, None] & varies[:, None, :]
        return cls(Sum.of(weight), Sum(centre, offset), Sum.of(scatter))

    def merge(self, other: "Moments") -> "Moments":
        weight = self.weight.merge(other.weight)
        mine, theirs = self.weight.total, other.weight.total
        gap = (other.mean.rounded - self.mean.rounded) + (other.mean.error - self.mean.error)
        # Stepping from the heavier mean keeps the step, and so its rounding error, small.
        heavier = mine >= theirs
        base = jax.tree.map(lambda a, b: jnp.where(heavier, a, b), self.mean, other.mean)
        share = divide(jnp.where(heavier, theirs, -mine), weight.total)
        between = _scatter_of(gap, mine * divide(theirs, weight.total), like=self.scatter.rounded)
        scatter = self.scatter.merge(Sum(other.scatter.rounded, other.scatter.error + between))
        return Moments(weight, base.merge(Sum.of(share * gap)), scatter)

    def faded(self, factor: Array) -> "Moments":
        return self.replace(weight=self.weight.faded(factor), scatter=self.scatter.faded(factor))

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> "Moments":
        """Return the moments of x · stretch + shift."""
        mean = jax.tree.map(lambda part: part * stretch, self.mean)
        across = stretch if self.scatter.rounded.ndim == 2 else stretch[:, None]
        scatter = jax.tree.map(lambda part: part * stretch * across, self.scatter)
        return Moments(self.weight, mean.merge(Sum.of(shift)), scatter)

    def overall_mean(self) -> Float[Array, " d"]:
        heaviest = self.weight.total.argmax(0, keepdims=True)
        base = jnp.take_along_axis(self.mean.total, heaviest, 0)[0]  # a constant's mean is exact
        return base + self._average(self.mean.total - base)

    def within_variance(self) -> Float[Array, " d"]:
        """Return each column's variance within classes, pooled; exactly 0 if it has none."""
        variance = divide(on_diagonal(self.scatter.total).sum(0), self.weight.total.sum(0))
        rounding = self._average((epsilon() / 16 * self.mean.total) ** 2)
        return jnp.where(variance <= rounding, 0, variance)

    def total_variance(self) -> Float[Array, " d"]:
        return self.within_variance() + self._average((self.mean.total - self.overall_mean()) ** 2)

    def typical_variance(self, spherical: bool = False) -> Float[Array, " d"]:
        """Return each column's variance within classes; failing that, overall; failing that, 1."""
        both = self.within_variance(), self.total_variance()
        if spherical:
            both = [jnp.full_like(each, each.mean()) for each in both]
        return first_positive(*both)

    def blurred(self) -> Bool[Array, " d"]:
        """Tell which columns vary too finely for the working precision."""
        size = jnp.where(self.weight.total > 0, jnp.abs(self.mean.total), 0).max(0)
        spread = jnp.sqrt(self.within_variance())
        underflows = (size > 0) & (size + spread < 1e4 * jnp.finfo(size.dtype).tiny ** 0.5)
        return underflows | ((spread > 0) & (spread < 20 * epsilon() * size))

    def _average(self, values: Float[Array, "K d"]) -> Float[Array, " d"]:
        return (divide(self.weight.total, self.weight.total.sum(0)) * values).sum(0)


def on_diagonal(scatter: Array) -> Float[Array, "K d"]:
    return scatter if scatter.ndim == 2 else diagonal(scatter)


def _scatter_of(points: Float[Array, "K d"], weights: Float[Array, "K #d"], like: Array) -> Array:
    """Return the scatter of one weighted point in each class, in the form of `like`."""
    weighted = points * weights
    if like.ndim == 2:
        return weighted * points
    if len(like) == 1:
        return einsum("ki,kj->ij", weighted, points)[None]
    return weighted[:, :, None] * points[:, None, :]
