"""Binary search on any condition."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


def bisect(
    holds: Callable[[Array], Bool[Array, "..."]], low: Array, high: Array, span: int
) -> Int[Array, "..."]:
    """Return the first index from `low` where `holds` fails, or `high`, within `span` of it."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = low + (high - low) // 2
        beyond = (low < high) & holds(middle)
        return jnp.where(beyond, middle + 1, low), jnp.where(beyond, high, middle)

    return jax.lax.fori_loop(0, span.bit_length(), halve, (low, high))[0]
