"""Any optax optimiser, on the gradient of all the rows."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.data.parted_rows import Resident
from jaxprob.fitting.descent import Descent, check_optimizer
from jaxprob.fitting.iterative import Converging, read_gap
from jaxprob.fitting.loop import Iterate, Stepper
from jaxprob.fitting.problem import Frame, Position, Problem, Scalar
from jaxprob.numerics.tracing import any_in_batch

_FIRST_RESTART = 16


class FullBatch(Converging):
    """Step with an optax optimiser; by default `optax.lbfgs()`, restarted as the curvature changes.

    The optimiser sees the mean loss. A linear model's is in whitened coordinates, where its
    curvature starts near 1 whatever the data's units. Reuse an optimiser to avoid compiling again.
    `gap` is as for `Newton`. With `conditional`, a generative model is fitted to p(y | x).

    >>> model, info = jp.fit(jp.logistic(), x, y, method=jp.FullBatch())
    """

    optimizer: Any = eqx.field(static=True, default=None)
    max_steps: int = eqx.field(static=True, default=5000, kw_only=True)
    gap: Any = eqx.field(default=None, kw_only=True, converter=read_gap)

    def __check_init__(self) -> None:
        if self.optimizer is not None:
            check_optimizer(self.optimizer)

    def stepper(self, problem: Problem) -> Stepper:
        import optax  # only users of this method pay for the import

        sample = problem.frame_sample()
        restarts = self.optimizer is None and problem.convex
        return _FullBatch(
            problem, sample, self.optimizer or optax.lbfgs(), restarts, self.max_steps
        )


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
    sample: Resident
    optimizer: Any = eqx.field(static=True)
    restarts: bool = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def start(self, position: Position) -> Iterate:
        zero, steps = jnp.zeros_like(position), jnp.int32(0)
        unset = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._frame, position, steps))
        state = Descent(self.problem, self.optimizer, unset, position).initial_state(zero)
        memory = _Memory(unset, position, zero, zero, state, jnp.zeros(self.max_steps), steps)
        unknown = jnp.full((), jnp.inf, position.dtype)
        return Iterate(position, unknown, unknown, steps, jnp.array(True), memory)

    def step(self, now: Iterate) -> Iterate:
        old, descent = now.memory, self._descent(now.memory)
        move, state = descent.update(
            old.state, old.offset, now.loss / self.problem.weight, old.gradient
        )
        offset = old.offset + move
        value, gradient = descent.evaluate_after(state, offset)
        # Slopes measure a gain that rounding would hide in the loss itself, but not across a kink.
        gain = ((old.gradient + gradient) * move).sum() / 2
        gain = gain if self.problem.smooth else value - now.loss / self.problem.weight
        gains = old.gains.at[now.steps].set(jnp.abs(gain))
        memory = old._replace(offset=offset, gradient=gradient, state=state, gains=gains)
        return self._iterate(memory, value, now.steps + 1)

    def refresh(self, now: Iterate) -> Iterate:
        due = jnp.maximum(3 * now.steps, _FIRST_RESTART) if self.restarts else self.max_steps + 1
        origin = self.problem.origin(now.position)
        memory = now.memory._replace(
            frame=self._frame(now.position, now.steps),
            origin=origin,
            offset=now.position - origin,
            due=jnp.int32(due),
        )
        descent = self._descent(memory)
        value, gradient = descent.evaluate(memory.offset)
        state = descent.initial_state(memory.offset)
        return self._iterate(memory._replace(gradient=gradient, state=state), value, now.steps)

    def gradient(self, now: Iterate) -> Position:
        return self.problem.evaluate(now.position)[1]

    def finish(self, now: Iterate, converged: Bool[Array, ""]) -> Iterate:
        return now

    def _iterate(self, memory: _Memory, value: Scalar, steps: Int[Array, ""]) -> Iterate:
        # The frame can overstate the curvature, so recent gains must be as small as it promises.
        promised = (memory.gradient**2).sum() / 2
        recent = jnp.arange(self.max_steps) >= steps - 1 - steps // 8
        gained = jnp.where(steps == 0, jnp.inf, memory.gains.sum(where=recent))
        gap = jnp.clip(gained, promised, 1e6 * promised)
        if not self.problem.smooth:  # at a kink the gradient stays, and only the gains tell
            gap = jnp.where(steps < _FIRST_RESTART, gap, gained)
        position = self._descent(memory).position(memory.offset)
        weight = self.problem.weight
        return Iterate(position, weight * value, weight * gap, steps, steps >= memory.due, memory)

    def _frame(self, position: Position, steps: Int[Array, ""]) -> Frame:
        size = self.problem.size
        passes = size._replace(rows=self.sample.capacity).covariance / size.gradient
        dense: Any = size.can_whiten()
        if dense and self.restarts and passes > _FIRST_RESTART:
            dense = any_in_batch(steps >= passes / 3)  # the diagonal may finish the job sooner
        return self.problem.frame(self.sample, position, dense)

    def _descent(self, memory: _Memory) -> Descent:
        return Descent(self.problem, self.optimizer, memory.frame, memory.origin)
