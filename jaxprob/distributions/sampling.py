"""Draws from a list of probabilities, with 64 random bits each so that tiny ones get their due."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.data.blocks import block_rows
from jaxprob.distributions.base import Shape
from jaxprob.numerics.search import bisect
from jaxprob.numerics.wide import Wide

# Probabilities are scaled to sum to just under this, whatever their rounding.
TOTAL = 2.0**31
MARGIN = 1 - 2.0**-18


def draw_in_blocks(key: PRNGKeyArray, shape: Shape, draw: Callable[[Wide], Array]) -> Array:
    """Apply `draw` to uniform 64-bit numbers, in blocks that stay in cache."""
    count, size = math.prod(shape), 4 * block_rows(32)
    if count <= size:
        return draw(_random_bits(key, count)).reshape(shape)

    def fill(block: Array, draws: Array) -> Array:
        part = draw(_random_bits(jax.random.fold_in(key, block), size)).astype(draws.dtype)
        return jax.lax.dynamic_update_slice(draws, part, (block * size,))  # the last steps back

    return jax.lax.fori_loop(0, -(-count // size), fill, jnp.empty(count, jnp.int32)).reshape(shape)


def invert_cdf(key: PRNGKeyArray, probs: Float[Array, " K"], shape: Shape) -> Int[Array, "..."]:
    """Draw positions in O(log K) each; K itself if the probabilities are NaN."""
    cumulative = Wide.of(probs * (TOTAL * MARGIN / probs.sum())).cumsum()
    total = cumulative.at(-1)
    shortfall = Wide.of(TOTAL).minus(total).to_float() / TOTAL
    last = cumulative.below(total).sum()

    def draw(bits: Wide) -> Array:
        uniform = bits._replace(whole=bits.whole >> 1)
        target = uniform.minus(Wide.of(uniform.to_float() * shortfall))
        ends = jnp.full(target.whole.shape, last)
        return bisect(lambda k: ~target.below(cumulative.at(k)), 0 * ends, ends, len(probs))

    return jnp.where(jnp.isnan(probs.sum()), len(probs), draw_in_blocks(key, shape, draw))


def draw_from_segments(
    key: PRNGKeyArray, probs: Float[Array, " n"], firsts: Int[Array, "..."], ends: Int[Array, "..."]
) -> Int[Array, "..."]:
    """Draw an index from each `firsts[i]:ends[i]`, in proportion to the probabilities there."""
    scaled = jax.lax.stop_gradient(probs * (TOTAL * MARGIN / probs.sum()))
    before = Wide.of(jnp.pad(scaled, (1, 0))).cumsum()
    width = before.at(ends).minus(before.at(firsts)).to_float()
    bits = _random_bits(key, firsts.size).to_float().reshape(firsts.shape)
    target = Wide.of(bits * ((1 - 2**-22) / 2**32) * width)

    def passed(index: Array) -> Array:
        return ~target.below(before.at(index + 1).minus(before.at(firsts)))

    return bisect(passed, firsts, ends - 1, len(probs))


def _random_bits(key: PRNGKeyArray, count: int) -> Wide:
    if jax.random.key_impl(key) == "threefry2x32":
        # One hash gives two words, of which `bits` would keep only the exclusive or.
        return Wide(*jax.random.key_data(jax.random.split(key, count)).T)
    return Wide(*jax.random.bits(key, (2, count), jnp.uint32))
