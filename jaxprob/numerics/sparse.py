"""A sparse matrix on the device, and products that take it or a dense one alike.

XLA gathers quickly and scatters slowly, so a product adds up a tile of entries before it scatters.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxprob.numerics.groups import Membership, group_sums, lookup
from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.module import Module
from jaxprob.numerics.reductions import total


class Tiling(Module):
    """The entries of a matrix's rows or columns, in tiles that each belong to one such line.

    No line has more than `longest` tiles. The owners are in order, and `lines` is no owner.
    """

    values: Float[Array, "tiles width"]
    places: Int[Array, "tiles width"]
    owners: Int[Array, " tiles"]
    lines: int = eqx.field(static=True)
    longest: int = eqx.field(static=True)

    def times(self, table: Float[Array, "places K"]) -> Float[Array, "lines K"]:
        # The idle update makes XLA store a transposed table, in place of gathering with a stride.
        table, slots = table.ravel().at[0].add(0).reshape(table.shape), range(self.values.shape[1])
        terms = (self.values[:, j, None] * lookup(table, self.places[:, j]) for j in slots)
        return _add_at((self.lines, table.shape[1]), self.owners, functools.reduce(jnp.add, terms))

    def of_owners(self, values: Array) -> Array:
        return values.at[self.owners].get(mode="clip", wrap_negative_indices=False)

    def take(self, lines: Int[Array, " m"]) -> "Tiling":
        """Keep some lines. If by rare chance they are far longer than most, the last are cut."""
        usual = -(-3 * len(lines) * len(self.owners) // self.lines)
        slots = jnp.arange(min(len(lines) * self.longest, usual + self.longest))
        firsts, ends = (jnp.searchsorted(self.owners, lines + past) for past in (0, 1))
        running = jnp.cumsum(jnp.where(lines < self.lines, ends - firsts, 0))
        owners = jnp.searchsorted(running, slots, "right").astype(jnp.int32)
        tiles = (slots + (ends - running).at[owners].get(mode="clip")).clip(0, len(self.owners) - 1)
        values = jnp.where((owners < len(lines))[:, None], self.values[tiles], 0)
        return Tiling(values, self.places[tiles], owners, len(lines), self.longest)


class Sparse(Module):
    """The matrix entries · stretch + shift, where `affine` holds those two for each column.

    `by_column` repeats the entries for a fit that needs many products with the transpose.
    """

    by_row: Tiling
    by_column: Tiling | None
    affine: tuple[Any, Any] | None
    columns: int = eqx.field(static=True)
    has_gaps: bool = eqx.field(static=True)

    def __len__(self) -> int:
        return self.by_row.lines

    def __sub__(self, centre: Float[Array, " d"]) -> Self:
        stretch, shift = self.affine or (1, 0)
        return self.replace(affine=(stretch, shift - centre))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.columns

    @property
    def size(self) -> int:
        return self.by_row.values.size

    def take(self, rows: Int[Array, " m"]) -> Self:
        return self.replace(by_row=self.by_row.take(rows), by_column=None)

    def squares(self, weights: Float[Array, " n"]) -> Float[Array, " d"]:
        """Return each column's weighted sum of squares."""
        stretch, shift = self.affine or (1, 0)
        plain = self.replace(affine=None)
        sums, squares = (
            _sums(each, weights[None])[0] for each in (plain, cellwise(jnp.square, plain))
        )
        return stretch * (stretch * squares + 2 * shift * sums) + shift**2 * weights.sum()

    def folded(self, width: int) -> Float[Array, "n width"]:
        """Add the columns up into a few, with signs that keep the rows' distances on average."""
        places, rows = self.by_row.places, self.by_row.owners[:, None]
        signs = 1 - 2 * (
            (places // width).astype(jnp.uint32) * jnp.uint32(0x9E3779B1) >> 31
        ).astype(int)
        empty = jnp.zeros((len(self), min(width, self.columns)))
        return empty.at[rows, places % width].add(signs * self.by_row.values, mode="drop")


Matrix = Float[Array, "n d"] | Sparse


def cellwise(function: Callable[[Array], Array], x: Any) -> Any:
    """Apply a function that keeps 0 to each cell."""
    if not isinstance(x, Sparse):
        return function(x)
    by_row, by_column = (
        tiling and tiling.replace(values=function(tiling.values))
        for tiling in (x.by_row, x.by_column)
    )
    return x.replace(by_row=by_row, by_column=by_column)


def row_products(weights: Float[Array, "K d"], x: Matrix) -> Float[Array, "K n"]:
    """Return weights @ xᵀ."""
    if not isinstance(x, Sparse):
        return einsum("kd,nd->kn", weights, x)
    table = (weights if x.affine is None else weights * x.affine[0]).T
    found = x.by_row.times(table) if x.by_column is None else _times(table, x.by_row, x.by_column)
    return found.T if x.affine is None else found.T + total(weights * x.affine[1], 1)[:, None]


def class_sums(x: Matrix, weights: Float[Array, " n"], labels: Membership, groups: int) -> Array:
    """Add up each label's weighted rows."""
    if not isinstance(x, Sparse):
        return group_sums(x * weights[:, None], labels, groups)
    if labels.ndim == 2 or groups == 1:
        sums = _sums(x, labels * weights if labels.ndim == 2 else weights[None])
    else:
        tiling = x.by_row
        cells = tiling.of_owners(labels)[:, None] * x.columns + tiling.places
        values = tiling.of_owners(weights)[:, None] * tiling.values
        sums = _add_at((groups * x.columns,), cells, values).reshape(groups, -1)
    if x.affine is None:
        return sums
    return sums * x.affine[0] + group_sums(weights, labels, groups)[:, None] * x.affine[1]


def _sums(x: Sparse, shares: Float[Array, "K n"]) -> Float[Array, "K d"]:
    if x.by_column is not None:
        return x.by_column.times(shares.T).T
    terms = x.by_row.values[..., None] * x.by_row.of_owners(shares.T)[:, None]
    return _add_at((x.columns, len(shares)), x.by_row.places, terms).T


def _add_at(shape: tuple[int, ...], places: Array, values: Array) -> Array:
    empty = jnp.zeros(shape, values.dtype)
    return empty.at[places].add(values, mode="drop", wrap_negative_indices=False)


@jax.custom_vjp
def _times(table: Array, by_row: Tiling, by_column: Tiling) -> Array:
    """A product whose gradient gathers too."""
    return by_row.times(table)


_times.defvjp(
    lambda table, by_row, by_column: (by_row.times(table), by_column),
    lambda by_column, slopes: (by_column.times(slopes), None, None),
)
