"""Rows of category codes as keys, and sorted tables of those keys."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxprob.data.blocks import Block, block_rows, chunk_rows, power_of_two
from jaxprob.data.boundary import Data
from jaxprob.data.columns import Group
from jaxprob.data.units import Units
from jaxprob.numerics.groups import joint_counts, lookup
from jaxprob.numerics.linalg import matmul
from jaxprob.numerics.module import Module
from jaxprob.numerics.search import bisect
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import is_traced

MAX_DENSE_CELLS = 2**24
MAX_STORED_CELLS = 2**27
# A key is words of 24 bits. As floats they are exact, and leave the whole model differentiable.
_WORD = 2**24
_SMALLEST_TABLE = 256


class Patterns(Module):
    """The distinct rows that were seen, as sorted keys. Spare slots hold a key that no row has."""

    keys: Float[Array, "slots words"]
    group: Group = eqx.field(static=True)

    @classmethod
    def find(cls, data: Data, units: Units, capacity: int | None) -> "Patterns":
        group, count = data.schema.groups[0], data.count
        packer, found = cls(jnp.zeros(0), group), []
        for part in data.parts():
            keys, _ = part.rows(units).map(
                _keys_with_weight, packer, block=block_rows(len(group.columns))
            )
            if is_traced(keys):
                return cls(_distinct_on_device(keys, capacity or min(count, packer.cells)), group)
            found = [_distinct_on_host(np.concatenate([*found, keys]))]
        pooled = [keys for own in data.pooled(found) for keys in own]
        found = pooled[0] if len(pooled) == 1 else _distinct_on_host(np.concatenate(pooled))
        if len(found) > (capacity or count):
            raise ValueError(
                f"x has {len(found)} distinct rows, but capacity is {capacity}. Raise it."
            )
        size = capacity or min(packer.cells, max(2 * power_of_two(len(found)), _SMALLEST_TABLE))
        padded: Any = np.pad(found, ((0, size - len(found)), (0, 0)), constant_values=_WORD)
        return cls(padded, group)

    @property
    def cells(self) -> int:
        """The count of possible patterns."""
        return math.prod(map(len, self.group.levels))

    @property
    def used(self) -> Bool[Array, " slots"]:
        return self.keys[:, 0] < _WORD

    @property
    def counting_block(self) -> int:
        # Merging costs the table's size for each block.
        return max(chunk_rows(len(self.group.columns)), power_of_two(len(self.keys)) // 8)

    def slots(self, x: Float[Array, "n d"]) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
        """Return each row's slot, or one past the last if unseen; and whether it holds codes."""
        table, keys = jax.lax.stop_gradient((self.keys, self.pack(x)))

        def earlier(slot: Array) -> Array:
            differences = lookup(table, slot) - keys
            before = jnp.zeros(len(x), bool)
            for word in differences.T[::-1]:
                before = (word < 0) | ((word == 0) & before)
            return before

        last = jnp.full(len(x), len(table) - 1)
        slot = bisect(earlier, 0 * last, last, len(table))
        found = (lookup(table, slot) == keys).all(1)
        return jnp.where(found, slot, len(table)), (x - jnp.floor(x) == 0).all(1)

    def count(self, block: Block, classes: int) -> Sum:
        """Return each class's weight in each slot; NaN if a row has none."""
        slots, size = self.slots(block.x)[0], len(self.keys)
        weights = jnp.where((slots == size) & (block.weights != 0), jnp.nan, block.weights)
        return Sum.of(joint_counts(weights, block.y, jnp.minimum(slots, size - 1), classes, size))

    def pack(self, x: Float[Array, "n d"]) -> Float[Array, "n words"]:
        """Return keys; -1 for a row with a value that is not a level."""
        codes = x - self.group.starts
        known = ((codes >= 0) & (codes < self.group.sizes) & (codes == jnp.floor(codes))).all(1)
        words, places = self._layout()
        matrix = np.eye(words[-1] + 1)[words] * places[:, None]
        return jnp.where(known[:, None], matmul(codes, matrix), -1)

    def codes(self, slots: Int[Array, " n"]) -> Int[Array, "n d"]:
        """Invert `pack`, up to the values of the levels."""
        words, places = self._layout()
        return self.keys[slots].astype(int)[:, words] // places % self.group.sizes

    def every_row(self, classes: int) -> np.ndarray:
        """Return all the possible patterns, with the last column changing fastest."""
        if classes * self.cells > MAX_DENSE_CELLS:
            raise ValueError(
                f"A dense table would have about 10^{math.log10(classes * self.cells):.0f} cells, "
                f"over the limit of {MAX_DENSE_CELLS:,}. Ask predict_proba for the rows you need."
            )
        axes = np.meshgrid(*self.group.levels, indexing="ij", copy=False)
        dtype = np.result_type(
            *(np.min_scalar_type(e[i]) for e in self.group.levels for i in (0, -1))
        )
        return np.stack(axes, -1, dtype=dtype, casting="unsafe")

    def refuse_large(self, classes: int) -> None:
        if classes * len(self.keys) > MAX_STORED_CELLS:
            raise ValueError(
                f"{classes} classes by {len(self.keys):,} patterns exceed the limit of "
                f"{MAX_STORED_CELLS:,} cells. Use fewer columns, or naive_bayes()."
            )

    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's word, and its place value in that word."""
        words, places, word, place = [], [], 0, 1
        for size in map(len, self.group.levels):
            if place * size > _WORD:
                word, place = word + 1, 1
            words.append(word)
            places.append(place)
            place *= size
        return np.array(words), np.array(places)


def _keys_with_weight(patterns: Patterns, block: Block) -> tuple[Array, None]:
    keys = patterns.pack(jax.lax.stop_gradient(block.x))
    return jnp.where((block.weights != 0)[:, None] & (keys >= 0), keys, _WORD), None


def _distinct_on_host(keys: np.ndarray) -> np.ndarray:
    keys = keys[keys[:, 0] < _WORD]
    ranks = np.zeros(len(keys), np.int64)
    first = ranks[:0]
    for word in keys.T:  # sorting plain integers is far faster than sorting rows
        _, first, ranks = np.unique(ranks * _WORD + word.astype(int), True, True)
    return keys[first]


@jax.jit(static_argnums=1)
def _distinct_on_device(keys: Array, capacity: int) -> Array:
    return jnp.unique(keys, axis=0, size=capacity, fill_value=_WORD)
