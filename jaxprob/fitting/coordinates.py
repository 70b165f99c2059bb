"""Coordinates for a linear model in which no column's offset or unit, and no class, is special."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.model import Conditional
from jaxprob.fitting.problem import Position
from jaxprob.numerics.linalg import matmul
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.safe import LOGIT_FLOOR, divide, inverse_root
from jaxprob.numerics.sparse import Sparse, class_sums, row_products


class Columns(NamedTuple):
    """Standardised columns, of which the intercept is the last.

    The pivot is the column nearest to a constant, so the intercept wherever that is free. Every
    other column gives up its mean to it, which keeps a large offset from tying them together.
    """

    centre: Float[Array, " d"]
    scales: Float[Array, " D"]
    pivot: Float[Array, " D"]
    pivot_mean: Float[Array, ""]
    mean_ratios: Float[Array, " D"]

    @classmethod
    def of(cls, model: Conditional, moments: Moments, weight: Array) -> "Columns":
        centre, has_intercept = moments.overall_mean(), model.linear.bias is not None
        spreads = moments.total_variance()
        # A mean this small next to the spread may be an outlier's doing, and far from other rows.
        centre = jnp.where(10 * centre**2 < spreads, 0, centre)
        means = jnp.append(centre + model.units.offset, float(has_intercept))
        # A row's curvature is at most 1/4; a penalty counts as that much more variance.
        variances = jnp.append(spreads, 0) + model.precisions() / (weight / 4)
        constancy = jnp.where(means == 0, 0, jnp.abs(means) / jnp.sqrt(variances))
        chosen = len(means) - 1 - constancy[::-1].argmax()
        pivot, mean = jnp.arange(len(means)) == chosen, means[chosen]
        scales = inverse_root(jnp.where(pivot, variances + mean**2, variances))
        scales = scales.at[-1].multiply(float(has_intercept))
        ratios = jnp.where(pivot, 0, divide(means, mean))
        return cls(centre, scales, pivot.astype(means.dtype), mean, ratios)

    def coefficients(self, position: Array) -> tuple[Float[Array, "M D"], Float[Array, " M"]]:
        """Return the weights with the intercept, and the outputs at the centre."""
        scaled = position * self.scales
        given_up = (scaled * self.mean_ratios).sum(1, keepdims=True)
        return scaled - self.pivot * given_up, (scaled * self.pivot).sum(1) * self.pivot_mean

    def locate(self, coefficients: Float[Array, "M D"], at_centre: Float[Array, " M"]) -> Array:
        """Invert `coefficients`."""
        summed = (coefficients * (self.pivot + self.mean_ratios)).sum(1)
        constant = jnp.abs(self.pivot_mean) * (self.pivot * self.scales).sum() > 0.5
        level = jnp.where(constant, divide(at_centre, self.pivot_mean), summed)
        return divide(jnp.where(self.pivot == 1, level[:, None], coefficients), self.scales)

    def uncentred(self, centred: Linear, like: Linear) -> Linear:
        """Turn a function of x - centre into one of x."""
        if like.bias is None:
            return Linear(centred.weights, None)
        return centred.mapped(jnp.ones(()), self.centre)

    def parts(self, model: Conditional) -> tuple[Float[Array, "M D"], Float[Array, " M"]]:
        """Return what `locate` takes, for a model's function."""
        function, units = model.linear, model.units
        coefficients = jnp.column_stack([function.weights, function.intercept(units)])
        return coefficients, function.placed(units)(self.centre[None])[:, 0]

    def unpenalised(self, precisions: Float[Array, " D"]) -> Bool[Array, " d"]:
        return ((precisions == 0) & (self.scales != 0))[:-1]

    def certified_gap(self, gradient: Float[Array, "M D"], precisions: Float[Array, " D"]) -> Array:
        """Return Σ slope² / (2 precision) over the coefficients; inf unless all are penalised."""
        scaled = divide(gradient, self.scales)
        on_pivot = (scaled * self.pivot).sum(1, keepdims=True)
        slopes = scaled + on_pivot * self.mean_ratios
        bound = divide(slopes**2, 2 * precisions).sum(where=self.scales != 0)
        return jnp.where(((precisions == 0) & (self.scales != 0)).any(), jnp.inf, bound)

    def design(self, x: Float[Array, "n d"]) -> Float[Array, "n D"]:
        """Return the derivative of each row's output in these coordinates."""
        centred = jnp.pad(x - self.centre, ((0, 0), (0, 1)))
        on_pivot = centred[:, self.pivot.argmax(), None]
        return (centred - on_pivot * self.mean_ratios + self.pivot * self.pivot_mean) * self.scales

    def squares(self, x: Any, weights: Float[Array, " n"]) -> Float[Array, " D"]:
        """Return the weighted sum of squares of each column of the design."""
        if not isinstance(x, Sparse):
            design = self.design(x)
            return (weights[:, None] * design * design).sum(0)
        centred, ratios = x - self.centre, self.mean_ratios
        on_pivot = row_products(self.pivot[None, :-1], centred)[0]
        crossed = jnp.append(class_sums(centred, weights, on_pivot[None], 1), 0)
        others = jnp.append(centred.squares(weights), 0) - 2 * ratios * crossed
        others += ratios**2 * (weights * on_pivot**2).sum()
        own = (weights * (on_pivot + self.pivot_mean) ** 2).sum()
        return jnp.where(self.pivot == 1, own, jnp.maximum(others, 0)) * self.scales**2

    def penalty(self, precisions: Float[Array, " D"]) -> tuple[Array, Array]:
        """Return a and b such that the penalty's Hessian is diag(a) + b bᵀ."""
        roots = jnp.sqrt(precisions)
        shared = (self.pivot - self.mean_ratios) * self.scales * (roots * self.pivot).sum()
        return ((1 - self.pivot) * roots * self.scales) ** 2, shared


class Classes(NamedTuple):
    """Logits relative to the heaviest class, and the `gauge` that turns them into outputs.

    Of all the outputs that give those logits, it picks the least penalised. A class with no rows
    and a free intercept is not `live`: it has no coordinates, and gets the floor as its logit.
    """

    anchor: Int[Array, ""]
    others: Int[Array, " K-1"]
    live: Bool[Array, " K"]
    gauge: Float[Array, "M K-1"]
    floors: Float[Array, " M"]

    @classmethod
    def of(cls, model: Conditional, weights: Float[Array, " K"], free: Array) -> "Classes":
        anchor, positions = weights.argmax(), jnp.arange(len(weights))
        others = positions[:-1] + (positions[:-1] >= anchor)
        live = (weights > 0) | ~free
        logits = ((positions[:, None] == others) & live[:, None]).astype(weights.dtype)
        zero = logits.sum(0) / live.sum()
        if (reference := model.link.reference) is not None:
            zero = jnp.where(live[reference], logits[reference], zero)
        gauge = model.link.outputs(jnp.where(live[:, None], logits - zero, 0))
        return cls(anchor, others, live, gauge, model.link.outputs(LOGIT_FLOOR * ~live))

    def relative(self, logits: Float[Array, "K ..."]) -> Float[Array, "K-1 ..."]:
        return logits[self.others] - logits[self.anchor]


class Coordinates(NamedTuple):
    columns: Columns
    classes: Classes

    def centred(self, position: Position) -> tuple[Linear, Float[Array, "M D"]]:
        """Return the function of x - centre, and the coefficients that the prior sees."""
        gauge = self.classes.gauge
        outputs = gauge * position if gauge.size == 1 else matmul(gauge, position)
        coefficients, at_centre = self.columns.coefficients(outputs)
        return Linear(coefficients[:, :-1], at_centre + self.classes.floors), coefficients

    def locate(self, model: Conditional) -> Position:
        parts = jax.tree.map(model.link.logits, self.columns.parts(model))
        live = self.classes.live[self.classes.others]
        return self.columns.locate(*map(self.classes.relative, parts)) * live[:, None]
