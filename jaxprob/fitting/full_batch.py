"""Any optax optimiser, on the gradient of all the rows."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.data.rows import DeviceRows
from jaxprob.fitting.coordinates import Position
from jaxprob.fitting.curvature import Frame, frame, sample_rows
from jaxprob.fitting.iterative import Iterative
from jaxprob.fitting.loop import Iterate, Stepper
from jaxprob.fitting.problem import Problem, Scalar
from jaxprob.numerics.tracing import any_in_batch

MAX_WHITENED_COLUMNS = 4096
_SAMPLE_ROWS_PER_COLUMN = 16
_FIRST_RESTART = 16


class FullBatch(Iterative):
    """Step with an optax optimiser; by default `optax.lbfgs()`, restarted as the curvature changes.

    The optimiser sees the mean loss in whitened coordinates, where its curvature starts near 1
    whatever the data's units. Reuse an optimiser to avoid compiling again.

    >>> model, info = jp.fit(jp.logistic(), x, y, method=jp.FullBatch())
    """

    optimizer: Any = eqx.field(static=True, default=None)
    max_steps: int = eqx.field(static=True, default=5000, kw_only=True)

    def __check_init__(self) -> None:
        if self.optimizer is not None and not hasattr(self.optimizer, "init"):
            raise TypeError(
                f"optimizer must be an optax transformation such as optax.adam(0.1), "
                f"not {self.optimizer!r}."
            )

    def stepper(self, problem: Problem) -> Stepper:
        import optax  # only users of this method pay for the import

        chosen = optax.with_extra_args_support(self.optimizer or optax.lbfgs())
        sample = sample_rows(problem, problem.size.sampled(_SAMPLE_ROWS_PER_COLUMN).rows)
        return _FullBatch(problem, sample, chosen, self.optimizer is None, self.max_steps)


class _Memory(NamedTuple):
    """The optimiser moves `offset`, which is measured from `origin` in `frame`."""

    frame: Frame
    origin: Position
    offset: Position
    gradient: Position
    state: Any
    gains: Float[Array, " max_steps"]
    due: Int[Array, ""]


class _FullBatch(Stepper):
    problem: Problem
    sample: DeviceRows
    optimizer: Any = eqx.field(static=True)
    restarts: bool = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def start(self, position: Position) -> Iterate:
        zero, steps = jnp.zeros_like(position), jnp.int32(0)
        unset = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._frame, position, steps))
        state, gains = self._initial_state(zero), jnp.zeros(self.max_steps)
        memory = _Memory(unset, position, zero, zero, state, gains, steps)
        unknown = jnp.full((), jnp.inf, position.dtype)
        return Iterate(position, unknown, unknown, steps, jnp.array(True), memory)

    def step(self, now: Iterate) -> Iterate:
        old, weight = now.memory, self.problem.weight
        move, state = self.optimizer.update(
            old.gradient,
            old.state,
            old.offset,
            value=now.loss / weight,
            grad=old.gradient,
            value_fn=functools.partial(self._differentiable, old),
        )
        offset = old.offset + move
        value, gradient = _line_search_result(state) or self._evaluate(old, offset)
        # Slopes measure a gain that rounding would hide in the loss itself.
        gains = old.gains.at[now.steps].set(jnp.abs(((old.gradient + gradient) * move).sum()) / 2)
        memory = old._replace(offset=offset, gradient=gradient, state=state, gains=gains)
        return self._iterate(memory, value, now.steps + 1)

    def refresh(self, now: Iterate) -> Iterate:
        zero = jnp.zeros_like(now.position)
        due = jnp.maximum(3 * now.steps, _FIRST_RESTART) if self.restarts else self.max_steps + 1
        memory = now.memory._replace(
            frame=self._frame(now.position, now.steps),
            origin=now.position,
            offset=zero,
            state=self._initial_state(zero),
            due=jnp.int32(due),
        )
        value, gradient = self._evaluate(memory, zero)
        return self._iterate(memory._replace(gradient=gradient), value, now.steps)

    def finish(self, now: Iterate, converged: Bool[Array, ""]) -> Iterate:
        return now

    def _iterate(self, memory: _Memory, value: Scalar, steps: Int[Array, ""]) -> Iterate:
        # The frame can overstate the curvature, so recent gains must be as small as it promises.
        promised = (memory.gradient**2).sum() / 2
        recent = jnp.arange(self.max_steps) >= steps - 1 - steps // 8
        gained = jnp.where(steps == 0, jnp.inf, memory.gains.sum(where=recent))
        gap = jnp.clip(gained, promised, 1e6 * promised)
        position = memory.origin + memory.frame.step(memory.offset)
        weight = self.problem.weight
        return Iterate(position, weight * value, weight * gap, steps, steps >= memory.due, memory)

    def _frame(self, position: Position, steps: Int[Array, ""]) -> Frame:
        size = self.problem.size
        passes = size._replace(rows=len(self.sample.x)).covariance / size.gradient
        dense: Any = size.columns <= min(size.rows, MAX_WHITENED_COLUMNS)
        if dense and self.restarts and passes > _FIRST_RESTART:
            dense = any_in_batch(steps >= passes / 3)  # the diagonal may finish the job sooner
        found = frame(self.problem, self.sample, position, dense)
        return found._replace(classes=found.classes * jnp.sqrt(self.problem.weight))

    def _initial_state(self, offset: Position) -> Any:
        # A loop's state must keep its types, and optax starts some fields as Python numbers.
        state = self.optimizer.init(offset)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)

    def _evaluate(self, memory: _Memory, offset: Position) -> tuple[Scalar, Position]:
        loss, gradient = self.problem.evaluate(memory.origin + memory.frame.step(offset))
        weight = self.problem.weight
        return loss / weight, memory.frame.slope(gradient) / weight

    def _differentiable(self, memory: _Memory, offset: Position) -> Scalar:
        """Give a line search the loss, with the gradient that came from the same pass."""
        fixed = jax.lax.stop_gradient(offset)
        value, gradient = self._evaluate(memory, fixed)
        return value + (gradient * (offset - fixed)).sum()


def _line_search_result(state: Any) -> tuple[Scalar, Position] | None:
    import optax

    value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
    return None if value is None or gradient is None else (value, gradient)
