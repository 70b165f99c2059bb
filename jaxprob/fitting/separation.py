"""Telling a loss that has no minimum from one whose minimum is far away."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxprob.data.blocks import Block
from jaxprob.fitting.loop import Outcome
from jaxprob.fitting.problem import Position, Problem
from jaxprob.numerics.tracing import any_in_batch


def is_separated(problem: Problem, outcome: Outcome) -> Bool[Array, ""]:
    """Tell whether the loss keeps falling in some direction that no prior opposes."""
    possible = problem.unpenalised.any()
    found = jax.lax.cond(
        any_in_batch(possible), _probe, lambda *_: jnp.array(False), problem, outcome
    )
    return possible & found


def _probe(problem: Problem, outcome: Outcome) -> Bool[Array, ""]:
    position, way = outcome.position, outcome.approach
    wrong, moved = problem.rows.fold(
        _count, problem.replace(rows=None), position, way, block=problem.block
    )

    def stays_flat() -> Bool[Array, ""]:
        """Past a minimum the loss rises about as steeply as it fell; under separation, not."""
        behind, ahead = jax.lax.map(
            lambda sign: (problem.evaluate(position + sign * way)[1] * way).sum(),
            jnp.array([-1, 1]),
        )
        return (behind < 0) & (ahead < -0.02 * behind)

    drifting = outcome.converged & (moved > 0)
    drifting &= jax.lax.cond(any_in_batch(drifting), stays_flat, lambda: jnp.array(False))
    return (problem.convex & drifting) | (problem.unopposed & (wrong == 0))


def _count(
    problem: Problem, position: Position, way: Position, block: Block
) -> tuple[Array, Array]:
    """Weigh the rows that are misclassified, and those whose odds the way changed by much."""
    logits, earlier = (problem.logits(place, block.x) for place in (position, position - way))
    own = block.y == jnp.arange(len(logits))[:, None]
    margins = jnp.where(own, logits, 0).sum(0) - jnp.where(own, -jnp.inf, logits).max(0)
    moved = jnp.ptp(logits - earlier, 0) > 1
    return (block.weights * (margins <= 1e-3)).sum(), (block.weights * moved).sum()
