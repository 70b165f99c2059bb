"""The convex loss that the fit of a linear model minimises."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import Link
from jaxprob.conditional.model import Conditional
from jaxprob.data.blocks import Block, block_rows
from jaxprob.data.rows import DeviceRows
from jaxprob.fitting.coordinates import Classes, Columns, Coordinates, Position
from jaxprob.fitting.costs import Size
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.safe import floored_log
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import epsilon

Scalar = Float[Array, ""]


class Problem(NamedTuple):
    """Minus the log posterior, as a function of a position in `coordinates`."""

    rows: DeviceRows
    link: Link
    precisions: Float[Array, " D"]
    coordinates: Coordinates
    class_weights: Float[Array, " K"]
    weight: Scalar
    null_position: Position
    null_loss: Scalar

    @classmethod
    def of(cls, model: Conditional, rows: DeviceRows, summary: Moments) -> "Problem":
        fixed, summary = jax.lax.stop_gradient((model, summary))
        weights = summary.weight.total[:, 0]
        free = (fixed.precisions()[-1] == 0) & (model.linear.bias is not None)
        columns = Columns.of(fixed, summary, weights.sum())
        classes = Classes.of(fixed, weights, free)
        # The null model ignores x. It has the class proportions, if the intercept is free.
        logs = floored_log(jnp.where(free, weights / weights.sum(), 1 / len(weights)))
        levels = classes.relative(logs) * classes.live[classes.others]
        null = levels[:, None] * columns.pivot, -(weights * logs).sum()
        coordinates = Coordinates(columns, classes)
        return cls(rows, model.link, model.precisions(), coordinates, weights, weights.sum(), *null)

    @property
    def size(self) -> Size:
        return Size(len(self.rows.x), len(self.precisions), len(self.class_weights))

    @property
    def block(self) -> int:
        return block_rows(self.size.columns + self.size.classes)

    @property
    def unpenalised(self) -> Bool[Array, " d"]:
        """Which columns no prior holds back."""
        return (self.precisions == 0)[:-1] & (self.coordinates.columns.scales != 0)[:-1]

    def evaluate(self, position: Position) -> tuple[Scalar, Position]:
        """Return the loss and its gradient, from one pass."""
        (function, coefficients), pull_back = jax.vjp(self.coordinates.centred, position)
        centre = self.coordinates.columns.centre
        loss, slopes = self.rows.fold(_evaluate, function, self.link, centre, block=self.block)
        pull = self.precisions * coefficients
        return loss.total + (pull * coefficients).sum() / 2, *pull_back((slopes, pull))

    def tolerances(self, loss: Scalar) -> tuple[Scalar, Scalar]:
        """Return the gap to aim for, and the gap to settle for where rounding forbids that.

        A gap of g nats can move a probability by √(g / 2), and rounding grows with the weight.
        """
        weight, scale = self.weight, jnp.maximum(loss, 1e-3 * self.null_loss)
        goal = jnp.minimum(epsilon() / 12 * scale, jnp.maximum(2e-6, 1e-12 * weight))
        return goal, jnp.minimum(100 * epsilon() * scale, jnp.maximum(5e-3, 1e-9 * weight))


def _evaluate(function: Linear, link: Link, centre: Array, block: Block) -> tuple[Sum, Linear]:
    def loss(function: Linear) -> Scalar:
        return -(block.weights * link.log_prob(function(block.x - centre), block.y)).sum()

    value, slopes = jax.value_and_grad(loss)(function)
    return Sum.of(value), slopes
