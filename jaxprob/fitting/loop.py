"""The one loop that drives every iterative method to its end."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.fitting.monitor import Monitor
from jaxprob.fitting.problem import Position, Problem, Scalar
from jaxprob.numerics.module import Module
from jaxprob.numerics.tracing import any_in_batch, epsilon


class Iterate(NamedTuple):
    """`gap` estimates the loss above its minimum. A `stale` iterate needs a refresh."""

    position: Position
    loss: Scalar
    gap: Scalar
    steps: Int[Array, ""]
    stale: Bool[Array, ""]
    memory: Any


class Stepper(Module):
    """Cheap steps, with a costly refresh of the curvature now and then."""

    problem: eqx.AbstractVar[Problem]

    @abc.abstractmethod
    def start(self, position: Position) -> Iterate: ...

    @abc.abstractmethod
    def step(self, now: Iterate) -> Iterate: ...

    @abc.abstractmethod
    def refresh(self, now: Iterate) -> Iterate: ...

    @abc.abstractmethod
    def gradient(self, now: Iterate) -> Position: ...

    @abc.abstractmethod
    def finish(self, now: Iterate, converged: Bool[Array, ""]) -> Iterate: ...


class Outcome(NamedTuple):
    """`approach` is the last of the way, from where the gap was a thousand times the goal.

    `certified` is a proven bound on the gap, or inf.
    """

    position: Position
    approach: Position
    converged: Bool[Array, ""]
    steps: Int[Array, ""]
    losses: Float[Array, " max_steps"]
    certified: Scalar


class _Record(NamedTuple):
    """The best loss and gap so far, and the step at which either last fell by much."""

    loss: Scalar
    gap: Scalar
    step: Int[Array, ""]

    def update(self, now: Iterate) -> "_Record":
        lower, closer = now.loss + 8 * epsilon() * abs(now.loss) < self.loss, now.gap < self.gap / 2
        return _Record(
            jnp.where(lower, now.loss, self.loss),
            jnp.where(closer, now.gap, self.gap),
            jnp.where(lower | closer, now.steps, self.step),
        )


class _State(NamedTuple):
    now: Iterate
    record: _Record
    far: Position
    losses: Float[Array, " max_steps"]
    converged: Bool[Array, ""]
    done: Bool[Array, ""]


def minimise(
    stepper: Stepper, position: Position, max_steps: int, monitor: Monitor, wanted: Scalar | None
) -> Outcome:
    """If a certified gap is `wanted`, that alone ends the fit, provided that there is one."""
    problem = stepper.problem
    certifiable = jnp.isfinite(problem.certified_gap(jnp.zeros_like(position)))

    def certify(now: Iterate) -> Scalar:
        return problem.certified_gap(stepper.gradient(now))

    def judge(state: _State, now: Iterate) -> _State:
        goal, enough = problem.tolerances(now.loss)
        record = state.record.update(now)
        idle = now.steps - record.step
        settled = (now.gap <= enough) & (idle > 15 + now.steps // 8)
        converged = ~now.stale & ((now.gap <= goal) | settled)
        if wanted is not None:
            converged = jnp.where(certifiable, certify(now) <= wanted, converged)
        stuck = (idle > 50 + now.steps // 2) | ~jnp.isfinite(now.loss)
        spent = (now.steps >= max_steps) & ~now.stale
        far = jnp.where(record.gap > 1e3 * goal, now.position, state.far)
        losses = state.losses.at[jnp.maximum(now.steps - 1, 0)].set(now.loss)
        return _State(now, record, far, losses, converged, converged | stuck | spent)

    def step(state: _State) -> _State:
        state = judge(state, stepper.step(state.now))
        monitor.show(state.now.steps, -state.now.loss, False)
        monitor.keep("steps", state)
        return state

    def refresh(state: _State) -> _State:
        return judge(state, stepper.refresh(state.now))

    # Under vmap a `cond` runs both branches, so the rare refresh gets an outer loop of its own.
    def run_round(state: _State) -> _State:
        state = jax.lax.while_loop(lambda state: ~state.done & ~state.now.stale, step, state)
        fresh = jax.lax.cond(any_in_batch(~state.done), refresh, lambda state: state, state)
        return jax.tree.map(lambda old, new: jnp.where(state.done, old, new), state, fresh)

    first, no = stepper.start(position), jnp.array(False)
    record = _Record(first.loss, first.gap, first.steps)
    state = monitor.resumed("steps", _State(first, record, position, jnp.zeros(max_steps), no, no))
    if monitor.saved:  # it may have more steps now
        state = state._replace(done=state.converged | (state.done & (state.now.steps >= max_steps)))
    state = jax.lax.while_loop(lambda state: ~state.done, run_round, state)
    certified = jax.lax.cond(
        any_in_batch(certifiable), certify, lambda _: jnp.array(jnp.inf), state.now
    )
    converged = state.converged & (wanted is None or certifiable)
    last = stepper.finish(state.now, converged & (wanted is None))
    monitor.show(last.steps, -last.loss, True)
    losses = jnp.where(jnp.arange(1, max_steps + 1) < last.steps, state.losses, last.loss)
    return Outcome(
        last.position, last.position - state.far, converged, last.steps, losses, certified
    )
