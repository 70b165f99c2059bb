"""Exact 64-bit fixed-point arithmetic that needs no 64-bit types."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, UInt32

from jaxprob.numerics.tracing import float_type

_WORD = 2.0**32


class Wide(NamedTuple):
    """The number whole + fraction / 2³². Running sums of these lose no term, however small."""

    whole: UInt32[Array, "..."]
    fraction: UInt32[Array, "..."]

    @classmethod
    def of(cls, value: ArrayLike) -> "Wide":
        value = jnp.asarray(value)
        whole = jnp.floor(value)
        return cls(whole.astype(jnp.uint32), ((value - whole) * _WORD).astype(jnp.uint32))

    def to_float(self) -> Array:
        return self.whole.astype(float_type()) + self.fraction.astype(float_type()) / _WORD

    def at(self, index: ArrayLike) -> "Wide":
        return Wide(self.whole[index], self.fraction[index])

    def below(self, other: "Wide") -> Bool[Array, "..."]:
        tied = self.whole == other.whole
        return jnp.where(tied, self.fraction < other.fraction, self.whole < other.whole)

    def minus(self, other: "Wide") -> "Wide":
        """Subtract, giving 0 in place of a negative number."""
        borrow, negative = self.fraction < other.fraction, self.below(other)
        parts = self.whole - other.whole - borrow, self.fraction - other.fraction
        return Wide(*(jnp.where(negative, 0, part) for part in parts))

    def cumsum(self) -> "Wide":
        fraction = jnp.cumsum(self.fraction, dtype=jnp.uint32)
        carry = fraction < self.fraction  # the sum wrapped around at this term
        return Wide(jnp.cumsum(self.whole + carry, dtype=jnp.uint32), fraction)
