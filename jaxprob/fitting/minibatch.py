"""Any optax optimiser, on the gradients of small random batches."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxprob.data.blocks import Block
from jaxprob.data.parted_rows import Resident
from jaxprob.data.rows import by_weight
from jaxprob.data.stream_rows import StreamRows
from jaxprob.distributions.base import positive_count
from jaxprob.fitting.deck import Deck
from jaxprob.fitting.descent import Descent, check_optimizer
from jaxprob.fitting.iterative import Iterative
from jaxprob.fitting.loop import Outcome
from jaxprob.fitting.monitor import Monitor
from jaxprob.fitting.problem import Frame, Position, Problem, Scalar
from jaxprob.numerics.tracing import choose

# A loss that has not fallen by this many nats a row is on a plateau.
_PROGRESS = 1e-4
# Noise keeps a stochastic fit this far from a convex optimum, as a share of the loss.
_NEAR_OPTIMUM = 1e-4
_KEPT_HELD_OUT = 2**15


class Minibatch(Iterative):
    """Step on batches of shuffled rows, each with its share of the prior.

    The default optimiser is Adam with a rate that decays to zero over the `epochs`. `validation`
    is the share of rows to hold out: the fit then returns the epoch with their least loss, and
    stops after `patience` epochs with none better. A network stops on its training loss otherwise.

    >>> method = jp.Minibatch(batch_size=32, validation=0.2)
    >>> jp.fit(jp.mlp(16), x, y, method=method)[0].predict_proba(x).shape
    (150, 3)
    """

    optimizer: Any = eqx.field(static=True, default=None)
    batch_size: int = eqx.field(static=True, default=200)
    epochs: int = eqx.field(static=True, default=500)
    validation: float = eqx.field(static=True, default=0.0, kw_only=True)
    patience: int = eqx.field(static=True, default=10, kw_only=True)

    def __check_init__(self) -> None:
        if self.optimizer is not None:
            check_optimizer(self.optimizer)
        for name in ("batch_size", "epochs", "patience"):
            positive_count(getattr(self, name), name)
        if not 0 <= self.validation <= 0.5:
            raise ValueError(f"validation must be a share from 0 to 0.5, not {self.validation}.")

    def reaches_optimum(self, problem: Problem) -> bool:
        return problem.convex and problem.smooth and not self.validation

    def solve(
        self, problem: Problem, position: Position, key: PRNGKeyArray, monitor: Monitor
    ) -> Outcome:
        rows, period = problem.rows, round(1 / self.validation) if self.validation else 0
        size = max(min(self.batch_size, rows.capacity) // rows.spread, 1)
        batches = _batches(rows, size)
        deck = Deck(jax.random.bits(key, (), jnp.uint32), 1.0 * batches, size, period)
        frame, origin = _frame(problem, position), problem.origin(position)
        descent = Descent(problem, self.optimizer or self._adam(problem, batches), frame, origin)
        held_out = problem.on(_held_out(rows, deck, problem.block)) if period else None
        stops_early = held_out is not None or not problem.convex

        def epoch(state: _State) -> _State:
            def visit(carried: tuple, part: Resident) -> tuple:
                def step(batch: Array, carried: tuple) -> tuple:
                    offset, memory, summed = carried
                    dealt = part.each(Deck.batch, deck, state.epochs, batch)
                    own = descent._replace(problem=problem.on(dealt))
                    value, gradient = own.evaluate(offset)
                    move, memory = own.update(memory, offset, value, gradient)
                    return offset + move, memory, summed + value

                return jax.lax.fori_loop(0, _batches(part, size), step, carried)

            offset, memory, summed = rows.scan(visit, (state.offset, state.memory, jnp.zeros(())))
            loss = score = summed / batches
            if held_out is not None:
                score = held_out.evaluate(descent.position(offset), False)[0] / problem.weight
            state = state.after(offset, memory, loss * problem.weight, score, held_out is not None)
            monitor.show(state.epochs, -loss * problem.weight, False)
            monitor.keep("epochs", state)
            return state

        def unfinished(state: _State) -> Bool[Array, ""]:
            waiting = (state.idle < self.patience) | (not stops_early)
            return (state.epochs < self.epochs) & state.finite & waiting

        offset = position - origin
        state = _State.first(offset, descent.initial_state(offset), self.epochs)
        state = jax.lax.while_loop(unfinished, epoch, monitor.resumed("epochs", state))
        position = descent.position(state.best)
        loss, gradient = problem.evaluate(position)
        converged = state.idle >= self.patience
        if held_out is not None:
            converged &= held_out.rows.fold(_weight, block=problem.block) > 0
        elif problem.convex:
            gap = (_frame(problem, position).slope(gradient) ** 2).sum() / 2
            converged = gap <= (_NEAR_OPTIMUM if problem.smooth else 2e-3) * problem.scale(loss)
        monitor.show(state.epochs, -loss, True)
        losses = jnp.where(jnp.arange(1, self.epochs + 1) < state.epochs, state.losses, loss)
        approach = position - descent.position(state.halfway)
        certified = problem.certified_gap(gradient)
        return Outcome(
            position, approach, converged & state.finite, state.epochs, losses, certified
        )

    def _adam(self, problem: Problem, batches: Any) -> Any:
        import optax  # only users of this method pay for the import

        peak, steps = 0.05 if problem.convex else 0.003, self.epochs * (1.0 * batches)
        return optax.adam(lambda step: peak * (1 + jnp.cos(jnp.pi * step / steps)) / 2)


class _State(NamedTuple):
    """`best` is the offset to return, and `record` the score that progress is measured from."""

    epochs: Int[Array, ""]
    offset: Position
    memory: Any
    best: Position
    halfway: Position
    least: Scalar
    record: Scalar
    idle: Int[Array, ""]
    finite: Bool[Array, ""]
    losses: Float[Array, " epochs"]

    @classmethod
    def first(cls, offset: Position, memory: Any, epochs: int) -> "_State":
        zero, unknown = jnp.int32(0), jnp.full((), jnp.inf, offset.dtype)
        scores, finite = (unknown, unknown), jnp.array(True)
        return cls(zero, offset, memory, offset, offset, *scores, zero, finite, jnp.zeros(epochs))

    def after(
        self, offset: Position, memory: Any, loss: Scalar, score: Scalar, selects: bool
    ) -> "_State":
        finite = jnp.isfinite(score) & jnp.isfinite(offset).all()
        kept = finite & ((score < self.least) | (not selects))
        fell = score < self.record - _PROGRESS
        best, least = choose(kept, (offset, score), (self.best, self.least))
        return _State(
            self.epochs + 1,
            offset,
            memory,
            best,
            jnp.where(2 * self.epochs < len(self.losses), best, self.halfway),
            least,
            jnp.where(fell, score, self.record),
            jnp.where(fell, 0, self.idle + 1),
            finite,
            self.losses.at[self.epochs].set(loss),
        )


def _batches(rows: Resident, size: int) -> Any:
    return -(-rows.total // (size * rows.spread))


def _held_out(rows: Resident, deck: Deck, block: int) -> Resident:
    """Of a stream keep a sample, or each epoch would take a second pass."""
    held = rows.each(Deck.held_out, deck)
    if not isinstance(held, StreamRows) or held.sparse:
        return held
    return held.thinned(by_weight, limit=0, count=_KEPT_HELD_OUT, block=block)


def _weight(block: Block) -> Scalar:
    return block.lenient_weights.sum()


def _frame(problem: Problem, position: Position) -> Frame:
    return problem.frame(problem.frame_sample(), position, problem.size.can_whiten())
