"""Losses whose derivatives all come from automatic differentiation."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.classifier import Classifier
from jaxprob.conditional.links import SquaresLink
from jaxprob.conditional.model import Conditional
from jaxprob.conditional.networks import Network
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.parted_rows import Resident
from jaxprob.fitting.charts import Chart, LinearChart, TreeChart
from jaxprob.fitting.coordinates import Columns
from jaxprob.fitting.costs import Size
from jaxprob.fitting.curvature import products_block, sample_rows
from jaxprob.fitting.problem import Frame, Position, Problem, Scalar
from jaxprob.numerics.linalg import absolute
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.sums import Sum
from jaxprob.priors import L2, select


class _Charted(Problem):
    chart: eqx.AbstractVar[Chart]

    def evaluate(self, position: Position, penalised: bool = True) -> tuple[Scalar, Position]:
        loss, gradient = self.rows.fold(_evaluate, self.chart, position, block=self.block)
        if not penalised:
            return loss.total, gradient
        penalty, pull = jax.value_and_grad(self.chart.penalty)(position, self.class_weights)
        return loss.total + penalty, gradient + pull

    def hessian(self, rows: Resident, position: Position) -> Float[Array, "P P"]:
        own = rows.fold(_hessian, self.chart, position, block=self.hessian_block)
        return absolute(own + jax.hessian(self.chart.penalty)(position, self.class_weights))

    @property
    def hessian_block(self) -> int:
        return min(self.block, block_rows(8 * self.null_position.size))

    def locate(self, model: Any) -> Position:
        return self.chart.locate(model)

    def fitted(self, model: Any, position: Position) -> Any:
        return self.chart.fitted(model, position)

    def logits(self, position: Position, x: Float[Array, "n d"]) -> Float[Array, "K n"]:
        return self.chart.logits(position, x)


class LinearProblem(_Charted):
    """A linear function with any link."""

    chart: LinearChart

    @classmethod
    def of(cls, model: Conditional, rows: Resident, summary: Moments) -> "LinearProblem":
        fixed, summary = jax.lax.stop_gradient((model, summary))
        weights = summary.weight.total[:, 0]
        columns = Columns.of(fixed, summary, weights.sum())
        link, outputs = fixed.link.neutral(weights)
        outputs *= (fixed.precisions()[-1] == 0) & (model.linear.bias is not None)
        chart = LinearChart(columns, model.link, model.precisions(), len(outputs))
        position = chart.join(outputs[:, None] * columns.pivot, link)
        return cls(rows, weights, position, _null_loss(fixed, link, outputs, weights), chart)

    @property
    def convex(self) -> bool:
        return self.chart.link.convex

    @property
    def smooth(self) -> bool:
        return self.chart.link.smooth

    @property
    def size(self) -> Size:
        return Size(
            self.rows.capacity, len(self.chart.precisions), self.chart.outputs + 1, self.rows.sparse
        )

    @property
    def hessian_block(self) -> int:
        return products_block(self.chart.outputs, self.size.columns)

    @property
    def unpenalised(self) -> Bool[Array, " d"]:
        return self.chart.columns.unpenalised(self.chart.precisions)

    @property
    def unopposed(self) -> Bool[Array, ""]:
        return (self.chart.precisions == 0).all()

    def sample(self, count: int) -> Resident:
        return sample_rows(self, self.chart.columns, count)

    def frame(self, rows: Resident, position: Position, dense: Any) -> Frame:
        return self.chart.frame(rows, position, dense, self.weight, self.block)

    def certified_gap(self, gradient: Position) -> Scalar:
        matrix = self.chart.matrix(gradient)
        real = isinstance(self.chart.link, SquaresLink)
        if matrix.size < gradient.size or real or not self.convex:  # a link's parameters are free
            return jnp.array(jnp.inf)
        return self.chart.columns.certified_gap(matrix, self.chart.precisions)


class TreeProblem(_Charted):
    """Any model, in its own parameters. It starts where the model is."""

    chart: TreeChart

    @classmethod
    def of(cls, chart: TreeChart, rows: Resident, class_weights: Array) -> "TreeProblem":
        model, weights = jax.lax.stop_gradient((chart.model, class_weights))
        null_loss = 1e3 * weights.sum()  # a log density can be 0, but its rounding is that of 1
        if isinstance(model, Conditional):
            null_loss = _null_loss(model, *model.link.neutral(weights), weights)
        return cls(rows, weights, chart.locate(model), null_loss, chart)

    @property
    def convex(self) -> bool:
        return False

    @property
    def smooth(self) -> bool:
        model = self.chart.model
        if not isinstance(model, Conditional):
            return True
        return model.link.smooth and (
            not isinstance(model.function, Network) or model.function.smooth
        )

    @property
    def size(self) -> Size:
        return Size(self.rows.capacity, self.null_position.size, 2)

    @property
    def block(self) -> int:
        return self.chart.model.scoring_block

    @property
    def unpenalised(self) -> Bool[Array, " 1"]:
        return jnp.array([sum(each.precision for each in select(self.chart.model.prior, L2)) == 0])

    @property
    def unopposed(self) -> Bool[Array, ""]:
        return self.unpenalised[0]

    def sample(self, count: int) -> Resident:
        return self.rows

    def frame(self, rows: Resident, position: Position, dense: Any) -> Frame:
        return Uniform(jax.lax.rsqrt(self.weight))

    def certified_gap(self, gradient: Position) -> Scalar:
        return jnp.array(jnp.inf)

    def arranged(self, position: Position) -> Any:
        return self.chart.arranged(position)

    def origin(self, position: Position) -> Position:
        return jnp.zeros_like(position)


class Uniform(NamedTuple):
    """The frame that only scales."""

    size: Scalar

    def step(self, whitened: Position) -> Position:
        return whitened * self.size

    def slope(self, gradient: Position) -> Position:
        return gradient * self.size


def _null_loss(model: Classifier, link: Any, outputs: Array, weights: Array) -> Scalar:
    # A real y is standardised, so one value of 1 has its mean square.
    y = jnp.ones(1) if model.schema.labels.real else jnp.arange(len(weights))
    return -(weights * link.log_prob(jnp.tile(outputs[:, None], len(weights)), y)).sum()


def _evaluate(chart: Chart, position: Position, block: Block) -> tuple[Sum, Position]:
    value, gradient = jax.value_and_grad(chart.row_loss)(position, block)
    return Sum.of(value), gradient


def _hessian(chart: Chart, position: Position, block: Block) -> Float[Array, "P P"]:
    return chart.row_hessian(position, block)
