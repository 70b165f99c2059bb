"""The loss of logistic regression, whose curvature has a closed form."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import Link
from jaxprob.conditional.model import Conditional
from jaxprob.data.blocks import Block
from jaxprob.data.parted_rows import Resident
from jaxprob.fitting import curvature
from jaxprob.fitting.coordinates import Classes, Columns, Coordinates
from jaxprob.fitting.costs import Size
from jaxprob.fitting.problem import Frame, Position, Problem, Scalar
from jaxprob.numerics.linalg import matmul
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.safe import floored_log
from jaxprob.numerics.sums import Sum


class LogisticProblem(Problem):
    """A position is (K - 1, D), in `coordinates`."""

    link: Link
    precisions: Float[Array, " D"]
    coordinates: Coordinates

    @classmethod
    def of(cls, model: Conditional, rows: Resident, summary: Moments) -> "LogisticProblem":
        fixed, summary = jax.lax.stop_gradient((model, summary))
        weights = summary.weight.total[:, 0]
        free = (fixed.precisions()[-1] == 0) & (model.linear.bias is not None)
        columns = Columns.of(fixed, summary, weights.sum())
        classes = Classes.of(fixed, weights, free)
        # The null model has the class proportions, if the intercept is free.
        logs = floored_log(jnp.where(free, weights / weights.sum(), 1 / len(weights)))
        levels = classes.relative(logs) * classes.live[classes.others]
        null = levels[:, None] * columns.pivot, -(weights * logs).sum()
        coordinates = Coordinates(columns, classes)
        return cls(rows, weights, *null, model.link, model.precisions(), coordinates)

    @property
    def size(self) -> Size:
        return Size(
            self.rows.capacity, len(self.precisions), len(self.class_weights), self.rows.sparse
        )

    @property
    def unpenalised(self) -> Bool[Array, " d"]:
        return self.coordinates.columns.unpenalised(self.precisions)

    @property
    def unopposed(self) -> Bool[Array, ""]:
        return (self.precisions == 0).all()

    def evaluate(self, position: Position, penalised: bool = True) -> tuple[Scalar, Position]:
        (function, coefficients), pull_back = jax.vjp(self.coordinates.centred, position)
        centre = self.coordinates.columns.centre
        loss, slopes = self.rows.fold(_evaluate, function, self.link, centre, block=self.block)
        pull = self.precisions * coefficients * penalised
        return loss.total + (pull * coefficients).sum() / 2, *pull_back((slopes, pull))

    def locate(self, model: Conditional) -> Position:
        return self.coordinates.locate(model)

    def fitted(self, model: Conditional, position: Position) -> Conditional:
        centred, _ = self.coordinates.centred(position)
        return model.replace(function=self.coordinates.columns.uncentred(centred, model.linear))

    def logits(self, position: Position, x: Float[Array, "n d"]) -> Float[Array, "K n"]:
        function, _ = self.coordinates.centred(position)
        return self.link.logits(function(x - self.coordinates.columns.centre))

    def sample(self, count: int) -> Resident:
        return curvature.sample_rows(self, self.coordinates.columns, count)

    def hessian(self, rows: Resident, position: Position) -> Float[Array, "P P"]:
        return curvature.hessian(self, rows, position)

    def frame(self, rows: Resident, position: Position, dense: Any) -> Frame:
        return curvature.frame(self, rows, position, dense)

    def certified_gap(self, gradient: Position) -> Scalar:
        columns, classes = self.coordinates
        to_relative = classes.relative(self.link.logits(jnp.eye(len(classes.gauge))))
        return columns.certified_gap(matmul(to_relative.T, gradient), self.precisions)


def _evaluate(function: Linear, link: Link, centre: Array, block: Block) -> tuple[Sum, Linear]:
    def loss(function: Linear) -> Scalar:
        return -(block.weights * link.log_prob(function(block.x - centre), block.y)).sum()

    value, slopes = jax.value_and_grad(loss)(function)
    return Sum.of(value), slopes
