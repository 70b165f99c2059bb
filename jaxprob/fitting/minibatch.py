"""Any optax optimiser, on the gradients of small random batches."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt

from jaxprob.data.rows import DeviceRows
from jaxprob.distributions.base import positive_count
from jaxprob.fitting.descent import Descent, check_optimizer
from jaxprob.fitting.iterative import Iterative
from jaxprob.fitting.loop import Outcome
from jaxprob.fitting.problem import Frame, Position, Problem, Scalar
from jaxprob.fitting.progress import show_progress
from jaxprob.numerics.tracing import choose

# A loss that has not fallen by this many nats a row is on a plateau.
_PROGRESS = 1e-4
# Noise keeps a stochastic fit this far from a convex optimum, as a share of the loss.
_NEAR_OPTIMUM = 1e-4
_SAMPLE_ROWS_PER_COLUMN = 16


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
        self, problem: Problem, position: Position, key: PRNGKeyArray, progress: bool
    ) -> Outcome:
        period = round(1 / self.validation) if self.validation else 0
        deck = _Deck(
            problem.rows,
            jax.random.bits(key, (), jnp.uint32),
            min(self.batch_size, len(problem.rows.x)),
            period,
        )
        frame, origin = _frame(problem, position), problem.origin(position)
        descent = Descent(
            problem, self.optimizer or self._adam(problem, deck.batches), frame, origin
        )
        held_out = problem.on(deck.held_out()) if period else None
        stops_early = held_out is not None or not problem.convex

        def epoch(state: _State) -> _State:
            def step(batch: Array, carried: tuple) -> tuple:
                offset, memory, summed = carried
                own = descent._replace(problem=problem.on(deck.batch(state.epochs, batch)))
                value, gradient = own.evaluate(offset)
                move, memory = own.update(memory, offset, value, gradient)
                return offset + move, memory, summed + value

            start = state.offset, state.memory, jnp.zeros(())
            offset, memory, summed = jax.lax.fori_loop(0, deck.batches, step, start)
            loss = score = summed / deck.batches
            if held_out is not None:
                score = held_out.evaluate(descent.position(offset), False)[0] / problem.weight
            if progress:
                show_progress(state.epochs + 1, -loss * problem.weight, False)
            return state.after(offset, memory, loss * problem.weight, score, held_out is not None)

        def unfinished(state: _State) -> Bool[Array, ""]:
            waiting = (state.idle < self.patience) | (not stops_early)
            return (state.epochs < self.epochs) & state.finite & waiting

        offset = position - origin
        state = _State.first(offset, descent.initial_state(offset), self.epochs)
        state = jax.lax.while_loop(unfinished, epoch, state)
        position = descent.position(state.best)
        loss, gradient = problem.evaluate(position)
        converged = state.idle >= self.patience
        if held_out is not None:
            converged &= held_out.rows.whole().lenient_weights.sum() > 0
        elif problem.convex:
            gap = (_frame(problem, position).slope(gradient) ** 2).sum() / 2
            converged = gap <= (_NEAR_OPTIMUM if problem.smooth else 2e-3) * problem.scale(loss)
        if progress:
            show_progress(state.epochs, -loss, True)
        losses = jnp.where(jnp.arange(1, self.epochs + 1) < state.epochs, state.losses, loss)
        approach, certified = (
            position - descent.position(state.halfway),
            problem.certified_gap(gradient),
        )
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
        return cls(
            zero,
            offset,
            memory,
            offset,
            offset,
            unknown,
            unknown,
            zero,
            jnp.array(True),
            jnp.zeros(epochs),
        )

    def after(
        self, offset: Position, memory: Any, loss: Scalar, score: Scalar, selects: bool
    ) -> "_State":
        finite = jnp.isfinite(score) & jnp.isfinite(offset).all()
        kept, fell = (
            finite & ((score < self.least) | (not selects)),
            score < self.record - _PROGRESS,
        )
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


class _Deck(NamedTuple):
    """Rows dealt into batches that each stand for all. One in each run of `period` is held out."""

    rows: DeviceRows
    seed: UInt[Array, ""]
    size: int
    period: int

    @property
    def batches(self) -> Any:
        return -(-self._count // self.size)

    def batch(self, epoch: Array, batch: Array) -> DeviceRows:
        """Shuffle by a Feistel network on (batch, place), which needs no sort and no memory."""
        seed = _mix(self.seed, epoch.astype(jnp.uint32))
        batch, place = batch.astype(jnp.uint32), jnp.arange(self.size, dtype=jnp.uint32)
        batches = jnp.asarray(self.batches).astype(jnp.uint32)
        for turn in range(2):
            batch = (batch + _mix(seed + 2 * turn, place) % batches) % batches
            place = (place + _mix(seed + 2 * turn + 1, batch) % self.size) % self.size
        rows = (batch * self.size + place).astype(jnp.int32)
        if not self.period:
            return self.rows.take(rows, 1.0 * self.batches)
        trained = rows != self._held(rows // self.period)
        return self.rows.take(rows, trained * (self.batches * self.period / (self.period - 1)))

    def held_out(self) -> DeviceRows:
        rows = self.rows.take(
            self._held(jnp.arange(-(-len(self.rows.x) // self.period))), self.period
        )
        return (
            rows if self.rows.size is None else rows._replace(size=-(-self._count // self.period))
        )

    @property
    def _count(self) -> Any:
        return len(self.rows.x) if self.rows.size is None else self.rows.size

    def _held(self, runs: Int[Array, " n"]) -> Int[Array, " n"]:
        return runs * self.period + (
            _mix(~self.seed, runs.astype(jnp.uint32)) % self.period
        ).astype(runs.dtype)


def _mix(seed: UInt[Array, ""], values: UInt[Array, "..."]) -> UInt[Array, "..."]:
    for factor in (0x9E3779B1, 0x85EBCA77):
        values = (values + seed) * jnp.uint32(factor)
        values ^= values >> 15
    return values


def _frame(problem: Problem, position: Position) -> Frame:
    size = problem.size
    sample = problem.sample(size.sampled(_SAMPLE_ROWS_PER_COLUMN).rows)
    return problem.frame(sample, position, size.can_whiten())
