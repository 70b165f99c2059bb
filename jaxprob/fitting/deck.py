"""Dealing rows into shuffled batches, and holding some out."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt

from jaxprob.data.rows import DeviceRows
from jaxprob.numerics.module import Module


class Deck(Module):
    """Batches of `size` rows that each stand for all, of which there are `factor` batches' worth.

    One row in each run of `period` is held out.
    """

    seed: UInt[Array, ""]
    factor: Float[Array, ""]
    size: int = eqx.field(static=True)
    period: int = eqx.field(static=True)

    def batch(self, epoch: Array, batch: Array, rows: DeviceRows) -> DeviceRows:
        """Shuffle by a Feistel network on (batch, place), which needs no sort and no memory."""
        seed = _mix(self.seed, epoch.astype(jnp.uint32))
        batch, place = batch.astype(jnp.uint32), jnp.arange(self.size, dtype=jnp.uint32)
        batches = jnp.asarray(-(-rows.total // self.size)).astype(jnp.uint32)
        for turn in range(2):
            batch = (batch + _mix(seed + 2 * turn, place) % batches) % batches
            place = (place + _mix(seed + 2 * turn + 1, batch) % self.size) % self.size
        chosen = (batch * self.size + place).astype(jnp.int32)
        if not self.period:
            return rows.take(chosen, self.factor)
        trained = chosen != self._held(chosen // self.period)
        return rows.take(chosen, trained * (self.factor * self.period / (self.period - 1)))

    def held_out(self, rows: DeviceRows) -> DeviceRows:
        held = rows.take(self._held(jnp.arange(-(-rows.capacity // self.period))), self.period)
        return held if rows.size is None else held._replace(size=-(-rows.size // self.period))

    def _held(self, runs: Int[Array, " n"]) -> Int[Array, " n"]:
        places = _mix(~self.seed, runs.astype(jnp.uint32)) % self.period
        return runs * self.period + places.astype(runs.dtype)


def _mix(seed: UInt[Array, ""], values: UInt[Array, "..."]) -> UInt[Array, "..."]:
    for factor in (0x9E3779B1, 0x85EBCA77):
        values = (values + seed) * jnp.uint32(factor)
        values ^= values >> 15
    return values
