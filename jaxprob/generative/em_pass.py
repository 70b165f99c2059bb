"""One step of EM for any mixture: a pass that shares out the rows, and the best model for that."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxprob.classifier import Estimate
from jaxprob.data.blocks import Block
from jaxprob.data.parted_rows import Resident
from jaxprob.generative.family import Expectation
from jaxprob.generative.membership import Members
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import any_in_batch

# A component with a smaller share of the weight is dropped, before its estimate is mere rounding.
_DEAD = 1e-12


class Step(NamedTuple):
    """The objective and the summary of the rows under one model, and the next model."""

    objective: Float[Array, ""]
    tally: Tally
    found: Estimate

    @property
    def weights(self) -> Float[Array, " C"]:
        return self.tally.weights.total


def take_step(model: Mixture, rows: Resident, gaps: int, trust: ArrayLike = 1.0) -> Step:
    """Rows lack up to `gaps` cells. `trust` multiplies the weights of those with no label."""
    value, tally = expect(model, rows, gaps, trust)
    weights = tally.weights.total
    alive = jnp.where(weights < _DEAD * weights.sum(), 0, weights)
    found = model.components.maximise(tally.components, model.prior, model.scale)
    return Step(value + model.fixed_prior(weights), tally, model.with_estimate(found, alive))


def expect(model: Mixture, rows: Resident, gaps: int, trust: ArrayLike) -> tuple[Array, Tally]:
    levels = model.component_logs() + model.row_prior()
    *faster, surest = model.components.expectations(model.scale, gaps, rows.capacity)

    def attempt(way: Expectation) -> tuple[Any, Bool[Array, ""]]:
        value, tally = rows.fold(_share_out, way, model.members, levels, trust, block=way.block)
        summary, accurate = way.finish(tally.components)
        return (value.total, Tally(tally.weights, summary)), jnp.asarray(accurate)

    if not faster:
        return attempt(surest)[0]
    complete = jnp.array(gaps == 0) | (
        gaps > model.schema.columns and rows.fold(_count_gaps, block=model.scoring_block) == 0
    )
    state = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, surest))
    for way in (*faster, surest):
        wanted = any_in_batch(~state[1])
        if way is not surest:
            wanted &= ~any_in_batch(~jnp.asarray(way.suits(complete)))
        state = jax.lax.cond(wanted, functools.partial(attempt, way), lambda state=state: state)
    return state[0]


def _count_gaps(block: Block) -> Array:
    return jnp.isnan(block.x).any().astype(int)


def _share_out(
    way: Expectation, members: Members, levels: Array, trust: Array, block: Block
) -> tuple[Sum, Tally]:
    weights = block.lenient_weights * jnp.where(block.hidden, trust, 1)
    block = block._replace(weights=weights, lenient_weights=weights)
    scores, collect = way(block.x)
    value, shares = members.assign(scores, levels, block)
    tally = Tally(Sum.of((shares * weights).sum(1)), collect(block._replace(y=shares)))
    return Sum.of(value), tally
