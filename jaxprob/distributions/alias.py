"""Walker's alias method."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxprob.distributions.base import Shape, as_shape, floats
from jaxprob.distributions.counted import read_probs
from jaxprob.distributions.sampling import MARGIN, TOTAL, draw_in_blocks
from jaxprob.numerics.groups import lookup
from jaxprob.numerics.module import Module
from jaxprob.numerics.search import bisect
from jaxprob.numerics.wide import Wide

_STEPS_PER_LANE = 32


class AliasTable(Module):
    """A sampler of positions 0..K-1, with O(K) set-up and O(1) draws.

    A draw picks a bucket i, and gives i with probability `thresholds[i]`, else `aliases[i]`.
    The count of buckets is a power of two, so that random bits pick each equally often.

    >>> jp.AliasTable.from_probs([0, 3, 0]).sample(jax.random.key(0), (4,)).tolist()
    [1, 1, 1, 1]
    """

    thresholds: Float[Array, "... buckets"]
    aliases: Int[Array, "... buckets"]
    size: int = eqx.field(static=True)

    @classmethod
    def from_probs(cls, probs: Any) -> Self:
        """Build from probabilities or any multiple of them. Leading axes are a batch."""
        probs = floats(read_probs(probs))
        thresholds, aliases = _build(jax.lax.stop_gradient(probs))
        return cls(thresholds, aliases, probs.shape[-1])

    @property
    @jax.jit
    def probs(self) -> Float[Array, "... K"]:
        """The probability with which the table gives each position."""
        implied = jnp.vectorize(_implied, signature="(b),(b)->(b)")
        return implied(self.thresholds, self.aliases)[..., : self.size]

    def sample(self, key: PRNGKeyArray, shape: int | Shape = ()) -> Int[Array, "..."]:
        """Draw positions, of shape `shape + batch`."""
        return _sample(self, key, as_shape(shape))


@jax.jit(static_argnums=2)
def _sample(table: AliasTable, key: PRNGKeyArray, shape: Shape) -> Array:
    if table.aliases.ndim > 1:
        keys = jax.random.split(key, len(table.aliases))
        return jax.vmap(lambda *args: _sample(*args, shape), out_axes=len(shape))(table, keys)
    spare = 33 - len(table.aliases).bit_length()

    def draw(bits: Wide) -> Array:
        bucket = (bits.whole >> spare).astype(jnp.int32)
        uniform = bits._replace(whole=bits.whole & jnp.uint32(2**spare - 1)).to_float() / 2.0**spare
        keep = uniform < lookup(table.thresholds, bucket)
        return jnp.where(keep, bucket, lookup(table.aliases, bucket))

    return draw_in_blocks(key, shape, draw)


@jax.jit
def _build(probs: Float[Array, "... K"]) -> tuple[Array, Array]:
    if probs.ndim > 1:
        return jax.vmap(_build)(probs)
    buckets = max(2, 1 << (len(probs) - 1).bit_length())
    mass = Wide.of(jnp.pad(probs, (0, buckets - len(probs))) * (TOTAL * MARGIN / probs.sum()))
    shortfall = Wide.of(TOTAL).minus(mass.cumsum().at(-1)).to_float()
    capacity = Wide.of(TOTAL / buckets).minus(Wide.of(shortfall / buckets))
    light = mass.below(capacity).at[probs.argmax()].set(False)
    debts, aliases = _sweep(light, capacity.minus(mass), mass.minus(capacity))
    thresholds = (
        jnp.where(light, mass.to_float(), capacity.to_float() - debts) / capacity.to_float()
    )
    invalid = jnp.isnan(probs.sum())
    thresholds = jnp.where(invalid, jnp.nan, thresholds.clip(0, 1))
    return thresholds, jnp.where(invalid, len(probs), aliases)


def _sweep(light: Bool[Array, " n"], lack: Wide, surplus: Wide) -> tuple[Array, Array]:
    """Fill light buckets from heavy ones; return what each heavy one owes, and every alias.

    This is Vose's sweep, in which a heavy bucket that runs out is filled from the next. It merges
    two running sums, so a search finds its state at any step, and lanes of steps run together.
    """
    count, lights = len(light), light.sum()
    light_items, heavy_items = (
        jnp.nonzero(kind, size=count, fill_value=count)[0] for kind in (light, ~light)
    )
    needed = Wide(*(jnp.pad(part, (1, 0))[light_items] for part in lack.cumsum()))
    offered, last = surplus.cumsum().at(heavy_items), count - lights - 1

    def fills_light(i: Array, j: Array) -> Array:
        return (i < lights) & ((j >= last) | needed.at(i).below(offered.at(j)))

    def advance(state: tuple[Array, Array], _: None) -> tuple:
        i, j = state
        fills = fills_light(i, j)
        item = jnp.where(i + j >= count, count, jnp.where(fills, light_items[i], heavy_items[j]))
        alias = heavy_items[jnp.minimum(j + ~fills, last)]
        return (i + fills, j + ~fills), (item, needed.at(i).minus(offered.at(j)).to_float(), alias)

    steps = jnp.arange(0, count, _STEPS_PER_LANE)
    ends = jnp.maximum(steps - last - 1, 0), jnp.minimum(steps, lights)
    filled = bisect(lambda i: fills_light(i, steps - 1 - i), *ends, count)
    _, (items, debts, aliases) = jax.lax.scan(
        advance, (filled, steps - filled), length=_STEPS_PER_LANE
    )
    by_item = jnp.zeros(count).at[items].set(debts, mode="drop")
    aliases = jnp.zeros(count, jnp.int32).at[items].set(aliases.astype(jnp.int32), mode="drop")
    return by_item, aliases


def _implied(thresholds: Float[Array, " b"], aliases: Int[Array, " b"]) -> Float[Array, " b"]:
    # In three parts of 8 bits, the gifts of millions of buckets add up exactly.
    gifts, received = 1 - thresholds, 0
    for scale in (2.0**7, 2.0**15, 2.0**23):
        part = jnp.floor(gifts * scale)
        received += jax.ops.segment_sum(part.astype(jnp.uint32), aliases, len(aliases)) / scale
        gifts -= part / scale
    rest = jax.ops.segment_sum(gifts, aliases, len(aliases))
    return (thresholds + received + rest) / len(aliases)
