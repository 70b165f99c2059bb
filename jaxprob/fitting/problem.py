"""The loss that an iterative method minimises."""

import abc
from typing import Any, Protocol, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.data.blocks import block_rows
from jaxprob.data.parted_rows import Resident
from jaxprob.fitting.costs import Size
from jaxprob.numerics.module import Module
from jaxprob.numerics.tracing import epsilon

Scalar = Float[Array, ""]
Position = Float[Array, "..."]
_FRAME_ROWS_PER_COLUMN = 16


class Frame(Protocol):
    """A linear change of coordinates under which the Hessian is near I."""

    def step(self, whitened: Position) -> Position: ...

    def slope(self, gradient: Position) -> Position: ...


class Problem(Module):
    """Minus the log posterior, as a function of a position. The null model ignores x."""

    rows: Resident
    class_weights: Float[Array, " K"]
    null_position: Position
    null_loss: Scalar

    @property
    def convex(self) -> bool:
        return True

    @property
    def smooth(self) -> bool:
        return True

    @property
    @abc.abstractmethod
    def size(self) -> Size: ...

    @abc.abstractmethod
    def evaluate(self, position: Position, penalised: bool = True) -> tuple[Scalar, Position]:
        """Return the loss and its gradient, from one pass."""

    @abc.abstractmethod
    def locate(self, model: Any) -> Position: ...

    @abc.abstractmethod
    def fitted(self, model: Any, position: Position) -> Any:
        """Return the model with the parameters of a position."""

    @abc.abstractmethod
    def logits(self, position: Position, x: Float[Array, "n d"]) -> Float[Array, "K n"]: ...

    @abc.abstractmethod
    def sample(self, count: int) -> Resident:
        """Return `count` weighted rows that stand for all, or else all."""

    @abc.abstractmethod
    def hessian(self, rows: Resident, position: Position) -> Float[Array, "P P"]:
        """Return the Hessian over some rows, with any negative curvature made positive."""

    @abc.abstractmethod
    def frame(self, rows: Resident, position: Position, dense: Bool[Array, ""] | bool) -> Frame:
        """Return a cheap whitening: a matrix for the columns if `dense`, else its diagonal."""

    @abc.abstractmethod
    def certified_gap(self, gradient: Position) -> Scalar:
        """Return a proven bound on the loss above its minimum, or inf if there is none."""

    @property
    @abc.abstractmethod
    def unpenalised(self) -> Bool[Array, " d"]:
        """Which columns no prior holds back."""

    @property
    @abc.abstractmethod
    def unopposed(self) -> Bool[Array, ""]:
        """Whether no prior holds anything back."""

    @property
    def weight(self) -> Scalar:
        return self.class_weights.sum()

    @property
    def block(self) -> int:
        return block_rows(self.size.columns + self.size.classes)

    def frame_sample(self) -> Resident:
        """Return enough rows for a `frame`, which needs fewer than a Hessian."""
        return self.sample(self.size.sampled(_FRAME_ROWS_PER_COLUMN).rows)

    def on(self, rows: Resident) -> Self:
        return self.replace(rows=rows)

    def arranged(self, position: Position) -> Any:
        """Return a position as the pytree that an optimiser sees."""
        return position

    def origin(self, position: Position) -> Position:
        """Return what an optimiser that starts at a position measures its parameters from."""
        return position

    def scale(self, loss: Scalar) -> Scalar:
        """Return the size of a loss, against which its rounding and its gaps are judged."""
        return jnp.maximum(jnp.abs(loss), 1e-3 * self.null_loss)

    def tolerances(self, loss: Scalar) -> tuple[Scalar, Scalar]:
        """Return the gap to aim for, and the gap to settle for where rounding forbids that.

        A gap of g nats can move a probability by √(g / 2), and rounding grows with the weight.
        """
        weight, scale = self.weight, self.scale(loss)
        if not self.smooth:  # at a kink the gradient never vanishes
            return 1e-5 * scale, 2e-3 * scale
        if not self.convex:
            return epsilon() * scale, epsilon() ** 0.5 * scale
        goal = jnp.minimum(epsilon() / 12 * scale, jnp.maximum(2e-6, 1e-12 * weight))
        return goal, jnp.minimum(100 * epsilon() * scale, jnp.maximum(5e-3, 1e-9 * weight))
