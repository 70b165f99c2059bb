"""EM from one start to its fixed point, with SQUAREM's safeguarded extrapolation.

A cycle takes two plain steps, leaps along the curve through them, and takes a third step from
there if the objective has not fallen (Varadhan and Roland, 2008). Each turn of the loop is one
pass, so that the pass is compiled once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.fitting.em_map import EMMap, Point
from jaxprob.fitting.monitor import Monitor
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.safe import divide
from jaxprob.numerics.tracing import choose, epsilon
from jaxprob.priors import Floor

Scalar = Float[Array, ""]
_FIRST, _SECOND, _LEAP = range(3)
# Steps in which labelled rows place the components, before unlabelled ones get their full weight.
_PLACING_STEPS = 2
# The way that is left is taken to be at least this many times the last step.
_LEAST_SLOWNESS = 10.0
_MOST_SLOWNESS = 1e5
# A logit that leaps far down can take any number of steps to come back.
_LOGIT_REACH = 3.0
_NOISY_CYCLES = 6


class Settings(NamedTuple):
    """`floor` tells when a covariance with none of its own is on its way to zero."""

    tol: Scalar
    accelerate: Bool[Array, ""]
    trust: Scalar
    floor: Floor | None


class Run(NamedTuple):
    """The last point that was accepted, with what its pass found."""

    point: Point
    objective: Scalar
    tally: Tally
    status: Int[Array, ""]
    singular: Bool[Array, ""]
    converged: Bool[Array, ""]


class _Cycle(NamedTuple):
    """`slowness` estimates 1 / (1 - rate of convergence), and `reach` limits a leap."""

    phase: Int[Array, ""]
    point: Point
    first_move: Point
    fallback: Point
    slowness: Scalar
    reach: Scalar
    noisy: Int[Array, ""]


class _State(NamedTuple):
    run: Run
    cycle: _Cycle
    steps: Int[Array, ""]
    history: Float[Array, " max_steps"]
    done: Bool[Array, ""]


def default_tol() -> float:
    return 1e-9 if epsilon() > 1e-10 else 1e-14


def climb(
    em: EMMap, start: Point, settings: Settings, max_steps: int, monitor: Monitor, index: Array
) -> tuple[Run, Int[Array, ""], Float[Array, " max_steps"]]:
    """Return the run with this index, its count of steps, and its objective after each."""

    def turn(state: _State) -> _State:
        placing, cycle = state.steps < 0, state.cycle
        moved, step = em(cycle.point, jnp.where(placing, settings.trust, zero + 1))
        sizes = em.sensitivity(cycle.point)
        # A parameter that moves in its last digit has nowhere closer to go.
        move = jnp.abs(moved - cycle.point) - 2 * epsilon() * jnp.abs(moved)
        gain = ((sizes * jnp.maximum(move, 0)) ** 2).sum() / 2

        slack = 4 * epsilon() * (jnp.abs(state.run.objective) + step.weights.sum())
        holds = (step.objective >= state.run.objective - slack) & jnp.isfinite(moved).all()
        accepted = jnp.where(cycle.phase == _LEAP, holds, ~jnp.isnan(step.objective))
        following = _advance(em, cycle, moved, sizes, accepted, gain, settings)
        following = choose(placing, cycle._replace(point=moved), following)

        settled = (following.noisy >= _NOISY_CYCLES) & (settings.tol > 0)
        converged = ~placing & ((following.slowness * gain < settings.tol) | settled)
        singular = jnp.asarray(step.found.singular) | _is_vanishing(em, cycle.point, settings.floor)
        found = Run(cycle.point, step.objective, step.tally, step.found.status, singular, converged)
        run = choose(accepted | (state.steps <= 0), found, state.run)
        failed = (cycle.phase != _LEAP) & ~(accepted & jnp.isfinite(moved).all())
        done = run.converged | failed | _is_vanishing(em, run.point, settings.floor)
        history = state.history.at[jnp.maximum(state.steps - 1, 0)].set(run.objective)
        monitor.show(state.steps, run.objective, False)
        state = _State(run, following, state.steps + 1, history, done | (state.steps >= max_steps))
        monitor.keep("steps", (index, state))
        return state

    zero, no = jnp.zeros(()), jnp.array(False)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(em.__call__, start, zero + 1)[1].tally)
    state = _State(
        Run(start, zero, nothing, jnp.int32(0), no, no),
        _Cycle(
            jnp.int32(_FIRST), start, start, start, zero + _LEAST_SLOWNESS, zero + 1, jnp.int32(0)
        ),
        jnp.int32(-_PLACING_STEPS) * (settings.trust < 1),
        jnp.zeros(max_steps),
        no,
    )
    kept_index, kept = monitor.resumed("steps", (index, state))
    if monitor.saved:  # it may have more steps now
        kept = kept._replace(done=kept.run.converged | (kept.steps > max_steps))
        state = choose(kept_index == index, kept, state)
    run, _, passes, history, _ = jax.lax.while_loop(lambda state: ~state.done, turn, state)
    steps = jnp.maximum(passes - 1, 0)
    monitor.show(steps, run.objective, True)
    return run, steps, jnp.where(jnp.arange(max_steps) < steps - 1, history, run.objective)


def _advance(
    em: EMMap,
    cycle: _Cycle,
    moved: Point,
    sizes: Point,
    accepted: Array,
    gain: Scalar,
    settings: Settings,
) -> _Cycle:
    """Choose where the next pass looks, given where this one `moved`."""
    move = moved - cycle.point
    after_first = cycle._replace(phase=jnp.int32(_SECOND), point=moved, first_move=move)

    bend = move - cycle.first_move
    lengths = [jnp.linalg.norm(sizes * each) for each in (cycle.first_move, bend)]
    ratio = divide(lengths[0], jnp.maximum(lengths[1], lengths[0] / _MOST_SLOWNESS))
    stride = jnp.where(settings.accelerate, ratio.clip(1, cycle.reach), 1)
    leap = 2 * (stride - 1) * cycle.first_move + (stride**2 - 1) * bend
    leap = jnp.where(em.logit_mask(), leap.clip(-_LOGIT_REACH, _LOGIT_REACH), leap)
    # Real progress keeps its direction or dies out fast. Rounding does neither.
    noisy = (ratio < 2) & (gain < 1e3 * default_tol())
    after_second = cycle._replace(
        phase=jnp.where(stride > 1, jnp.int32(_LEAP), _FIRST),
        point=moved + leap,
        fallback=moved,
        slowness=jnp.maximum(jnp.maximum(ratio, 0.9 * cycle.slowness), _LEAST_SLOWNESS),
        reach=jnp.where(ratio >= cycle.reach, 4 * cycle.reach, cycle.reach).clip(
            max=_MOST_SLOWNESS
        ),
        noisy=(cycle.noisy + 1) * noisy,
    )

    after_leap = cycle._replace(
        phase=jnp.int32(_FIRST),
        point=jnp.where(accepted, moved, cycle.fallback),
        reach=jnp.where(accepted, cycle.reach, jnp.maximum(cycle.reach / 8, 2)),
    )
    later = choose(cycle.phase == _SECOND, after_second, after_leap)
    return choose(cycle.phase == _FIRST, after_first, later)


def _is_vanishing(em: EMMap, point: Point, floor: Floor | None) -> Bool[Array, ""]:
    if floor is None:
        return jnp.array(False)
    model = em.model_at(point)
    return (model.replace(prior=floor).row_prior() < -10 * model.schema.columns).any()
