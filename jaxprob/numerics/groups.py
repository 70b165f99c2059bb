"""Sums and matrix products over the rows of each class, in time independent of their count."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.module import Module

# A scatter adds one row at a time, which drifts in float32 over longer runs.
_RUN = 256
_NARROWEST_PANEL = 256
# Each row's label, or each group's share of each row.
Membership = Int[Array, " n"] | Float[Array, "K n"]


def group_sums(values: Float[Array, "n ..."], labels: Membership, groups: int) -> Array:
    """Add up the values of each label."""
    if labels.ndim == 2:
        return einsum("kn,n...->k...", labels, values)
    if groups == 1:
        return values.sum(0, keepdims=True)
    runs = max(len(labels) // (_RUN * groups), 1)
    bins = labels + groups * (jnp.arange(len(labels), dtype=labels.dtype) % runs)
    sums = jax.ops.segment_sum(values, bins, runs * groups, mode="promise_in_bounds")
    return sums.reshape(runs, groups, *values.shape[1:]).sum(0)


def joint_counts(
    weights: Float[Array, " n"], labels: Membership, bins: Int[Array, " n"], groups: int, size: int
) -> Float[Array, "K size"]:
    """Add up the weights of each label in each of `size` bins."""
    if labels.ndim == 2:
        return group_sums((labels * weights).T, bins, size).T
    return group_sums(weights, labels * size + bins, groups * size).reshape(groups, size)


def lookup(table: Array, labels: Int[Array, "..."]) -> Array:
    """Return `table[labels]`, for labels known to be in range."""
    return table.at[labels].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Tiles(Module):
    """Rows dealt into equal tiles of one label each, so that classes share one batched product."""

    slots: Int[Array, " n"]
    rows: Int[Array, "tiles size"]
    filled: Bool[Array, "tiles size"]
    labels: Int[Array, " tiles"]

    @classmethod
    def sort(cls, labels: Int[Array, " n"], groups: int, columns: int) -> "Tiles":
        count = len(labels)
        # Padding adds at most half the rows; each tile's product takes columns² of memory.
        size = max(1, min(count // (2 * groups), max(128, columns)))
        tiles = min(count, (count + groups * (size - 1)) // size)
        ranks, counts = _rank_within_label(labels, groups)
        needed = (counts + size - 1) // size
        ends = jnp.cumsum(needed)
        slots = lookup(ends - needed, labels) * size + ranks
        rows = jnp.full(tiles * size, -1).at[slots].set(jnp.arange(count), unique_indices=True)
        rows = rows.reshape(tiles, size)
        rows, filled = jnp.maximum(rows, 0), rows >= 0
        return cls(slots, rows, filled, lookup(labels, rows[:, 0]))

    def deal(self, values: Float[Array, "n ..."]) -> Float[Array, "tiles size ..."]:
        return lookup(values, self.rows)


def group_products(
    x: Float[Array, "n d"], weights: Float[Array, " n"], labels: Int[Array, " n"], groups: int
) -> Float[Array, "K d d"]:
    """Add up weight · x xᵀ over the rows of each label."""
    if groups == 1:
        return _symmetric_product(x * weights[:, None], x)[None]
    tiles = Tiles.sort(labels, groups, x.shape[1])
    dealt = tiles.deal(x)
    weighted = dealt * (tiles.deal(weights) * tiles.filled)[..., None]
    products = einsum("tin,tnj->tij", weighted.mT, dealt)
    return group_sums(products, tiles.labels, groups)


def _symmetric_product(weighted: Float[Array, "n d"], x: Float[Array, "n d"]) -> Array:
    """Of a large product, compute little more than one triangle."""
    half = x.shape[1] // 2
    if half < _NARROWEST_PANEL:
        return einsum("ni,nj->ij", weighted, x)
    first, last = (_symmetric_product(weighted[:, own], x[:, own]) for own in np.s_[:half, half:])
    corner = einsum("ni,nj->ij", weighted[:, :half], x[:, half:])
    return jnp.block([[first, corner], [corner.T, last]])


def group_apply(
    matrices: Float[Array, "K d d"], x: Float[Array, "n d"], labels: Int[Array, " n"]
) -> Float[Array, "n d"]:
    """Multiply each row by its label's matrix, or by the only one."""
    if len(matrices) == 1:
        return einsum("ij,nj->ni", matrices[0], x)
    tiles = Tiles.sort(labels, len(matrices), x.shape[1])
    products = einsum("tij,tnj->tni", lookup(matrices, tiles.labels), tiles.deal(x))
    return lookup(products.reshape(-1, x.shape[1]), tiles.slots)


def order_by(labels: Int[Array, " n"], groups: int) -> Int[Array, " n"]:
    """Return the stable order of labels below `groups`, in time linear in their count."""
    ranks, counts = _rank_within_label(labels, groups)
    places = lookup(jnp.cumsum(counts) - counts, labels) + ranks
    return jnp.zeros_like(places).at[places].set(jnp.arange(len(labels)), unique_indices=True)


def _rank_within_label(labels: Int[Array, " n"], groups: int) -> tuple[Array, Array]:
    """Count the earlier rows with each row's label, and all the rows of each label.

    Comparing rows in small batches and adding up across batches beats XLA's sort threefold.
    """
    size = 32
    batches = jnp.pad(labels, (0, -len(labels) % size), constant_values=groups).reshape(-1, size)
    earlier = jnp.tri(size, k=-1, dtype=bool)
    in_batch = ((batches[:, :, None] == batches[:, None, :]) & earlier).sum(2)
    batch = jnp.arange(len(batches))[:, None]
    counts = jnp.zeros((len(batches), groups + 1), int).at[batch, batches].add(1)
    running = jnp.cumsum(counts, 0)
    ranks = (running - counts)[batch, batches] + in_batch
    return ranks.reshape(-1)[: len(labels)], running[-1, :groups]
