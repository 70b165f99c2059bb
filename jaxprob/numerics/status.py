"""How a fit ended."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int


class Status(enum.IntEnum):
    """The values of `info.status`. Where several hold, the gravest is reported."""

    OK = 0
    NOT_CONVERGED = 1
    IMPRECISE = 2
    SEPARATED = 3
    SINGULAR = 4
    ONE_CLASS = 5
    TOO_FEW_ROWS = 6
    NO_MODE = 7
    BAD_INPUT = 8
    EMPTY = 9
    COLLAPSED = 10

    def when(self, found: ArrayLike) -> Int[Array, ""]:
        """Return this status if any of `found` is true, else `OK`."""
        return jnp.any(jnp.asarray(found)) * jnp.int32(self.value)


def worst(*statuses: Int[Array, ""]) -> Int[Array, ""]:
    """Return the status that outranks the others, among those up to `BAD_INPUT`."""
    return jnp.stack(statuses).max()


def data_status(class_weights: Float[Array, " K"], finite: Bool[Array, ""]) -> Int[Array, ""]:
    """Return what the weight of each class, and whether the sums were finite, say of the data."""
    present = (class_weights != 0).sum()
    return worst(
        Status.ONE_CLASS.when((present == 1) & (len(class_weights) > 1)),
        Status.TOO_FEW_ROWS.when(present == 0),
        Status.BAD_INPUT.when((present > 0) & ~finite),
    )


class FitWarning(UserWarning):
    """A result was returned, but it is not the one that was asked for."""
