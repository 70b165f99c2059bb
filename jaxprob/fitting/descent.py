"""An optax optimiser at work on a problem."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxprob.fitting.problem import Frame, Position, Problem, Scalar


class Descent(NamedTuple):
    """The optimiser sees the mean loss of an offset, which is measured from `origin` in `frame`."""

    problem: Problem
    optimizer: Any
    frame: Frame
    origin: Position

    def position(self, offset: Position) -> Position:
        return self.origin + self.frame.step(offset) * jnp.sqrt(self.problem.weight)

    def evaluate(self, offset: Position) -> tuple[Scalar, Position]:
        loss, gradient = self.problem.evaluate(self.position(offset))
        weight = self.problem.weight
        return loss / weight, self.frame.slope(gradient) / jnp.sqrt(weight)

    def initial_state(self, offset: Position) -> Any:
        # A loop's state must keep its types, and optax starts some fields as Python numbers.
        state = self.optimizer.init(self.problem.arranged(offset))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    def update(self, state: Any, offset: Position, value: Scalar, gradient: Position) -> tuple:
        """Return the optimiser's move and its next state."""
        import optax  # only users of optimisers pay for the import

        point, slope = map(self.problem.arranged, (offset, gradient))
        value_fn = functools.partial(self._differentiable, offset.shape)
        move, state = optax.with_extra_args_support(self.optimizer).update(
            slope, state, point, value=value, grad=slope, value_fn=value_fn
        )
        return _flat(move, offset.shape), state

    def evaluate_after(self, state: Any, offset: Position) -> tuple[Scalar, Position]:
        """Like `evaluate`, but take the result from a line search that has just found it."""
        import optax

        value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        if value is None or gradient is None:
            return self.evaluate(offset)
        return value, _flat(gradient, offset.shape)

    def _differentiable(self, shape: tuple[int, ...], point: Any) -> Scalar:
        """Give a line search the loss, with the gradient that came from the same pass."""
        offset = _flat(point, shape)
        fixed = jax.lax.stop_gradient(offset)
        value, gradient = self.evaluate(fixed)
        return value + (gradient * (offset - fixed)).sum()


def check_optimizer(optimizer: Any) -> None:
    if not hasattr(optimizer, "init"):
        raise TypeError(
            f"optimizer must be an optax transformation such as optax.adam(0.1), not {optimizer!r}."
        )


def _flat(tree: Any, shape: tuple[int, ...]) -> Array:
    return ravel_pytree(tree)[0].reshape(shape)
