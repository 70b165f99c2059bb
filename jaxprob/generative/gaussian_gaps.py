"""Correlated Gaussians on rows with missing cells.

Whitened, the values that a row's missing cells could take are a flat through the columns of W
that belong to them. Its point nearest the origin is the conditional mean, that point's length
is the marginal distance, and an orthonormal basis of the flat is the conditional covariance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprob.classifier import Scorer, Scores
from jaxprob.data.blocks import block_rows
from jaxprob.numerics.groups import order_by
from jaxprob.numerics.linalg import diagonal, einsum
from jaxprob.numerics.reductions import fenced_sum
from jaxprob.numerics.tracing import any_in_batch, with_short_loops


class Whitened(NamedTuple):
    """Each component's view of each row: Wₖ (x - μₖ), with missing cells at their expectation."""

    residuals: Float[Array, "K d n"]
    peaks: Float[Array, "#K #n"]
    basis: Float[Array, "gaps #K d n"] | None = None
    most_missing: Int[Array, ""] | None = None

    @classmethod
    def of(cls, means: Array, whitening: Array, scale: Array, x: Array, gaps: int) -> "Whitened":
        """Whiten rows that lack up to `gaps` cells. `whitening` is (#K, d, d)."""
        widths = jnp.log(scale) + math.log(2 * math.pi) / 2
        peaks = (jnp.log(diagonal(whitening)) - widths).sum(1, keepdims=True)
        residuals, missing = x.T - means[..., None], jnp.isnan(x.T)
        if gaps == 0:
            return cls(apply(whitening, residuals), peaks)
        ranks = einsum("ij,jn->in", jnp.tri(len(missing)), missing.astype(x.dtype)) * missing
        chosen = (ranks == jnp.arange(1, gaps + 1)[:, None, None]).astype(x.dtype)
        most = jnp.minimum(ranks.max().astype(int), gaps)
        residuals = apply(whitening, jnp.where(missing, 0, residuals))
        residuals, volumes, basis = _project(whitening, residuals, chosen, most)
        peaks += einsum("d,dn->n", widths, missing.astype(x.dtype)) - volumes
        return cls(residuals, peaks, basis, most)

    def log_densities(self) -> Scores:
        return self.peaks - _dot(self.residuals, self.residuals) / 2

    def hidden_scatter(self, weights: Float[Array, "#K n"]) -> Float[Array, "#K d d"]:
        """Add up the rows' conditional covariances."""
        return _scatter(self.basis, weights, self.most_missing)


class Marginalised(Scorer):
    """Another scorer's scores for complete rows, and marginal log densities for the rest."""

    complete: Scorer
    means: Float[Array, "K d"]
    whitening: Float[Array, "#K d d"]
    scale: Float[Array, " d"]
    gaps: int = eqx.field(static=True)
    relative: bool = eqx.field(static=True)

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        @jax.checkpoint  # or a gradient would set aside memory for it, used or not
        def with_gaps(x: Array) -> Scores:
            order = by_gaps(x, self.gaps)
            size = min(gap_block(self.means.size, self.gaps), len(x))
            batches = jnp.pad(x[order], ((0, -len(x) % size), (0, 0))).reshape(-1, size, x.shape[1])
            scores = jax.lax.map(self._marginal, batches).mT.reshape(-1, len(self.means))
            return jnp.zeros((len(x), len(self.means))).at[order].set(scores[: len(x)]).T

        lacking = any_in_batch(jnp.isnan(x).any())
        return jax.lax.cond(lacking, with_gaps, lambda x: self.complete(x), x)

    def _marginal(self, x: Float[Array, "n d"]) -> Scores:
        view = Whitened.of(self.means, self.whitening, self.scale, x, self.gaps)
        scores = view.log_densities()
        if self.relative:  # a huge term that the classes share cancels exactly
            own = view.residuals
            best = jnp.take_along_axis(own, scores.argmax(0)[None, None], 0)
            scores = jnp.where(
                scores == -jnp.inf, scores, view.peaks - _dot(own - best, own + best) / 2
            )
        return jnp.where(jnp.isinf(x).any(1), jnp.nan, scores)


def by_gaps(x: Float[Array, "n d"], gaps: int) -> Int[Array, " n"]:
    """Order rows from the emptiest, since a block's work follows the most that a row lacks."""
    return order_by(jnp.maximum(gaps - jnp.isnan(x).sum(1), 0), gaps + 1)


def gap_block(means: int, gaps: int) -> int:
    return block_rows(means * (4 + gaps))


def apply(matrices: Float[Array, "#K d d"], vectors: Float[Array, "K d n"]) -> Array:
    matrices = jnp.broadcast_to(matrices, (len(vectors), *matrices.shape[1:]))
    return einsum("kij,kjn->kin", matrices, vectors)


@with_short_loops
def _project(
    loop: Callable, whitening: Array, residuals: Array, chosen: Array, most: Array
) -> tuple:
    """Take each missing cell's direction out of the residuals, by modified Gram-Schmidt."""

    def without(direction: Array, vectors: Array) -> Array:
        return vectors - direction * _dot(direction, vectors)[:, None]

    def add(slot: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        residuals, volumes, basis = state
        column = einsum("kij,jn->kin", whitening, chosen[slot])
        column = loop(slot, len(chosen), lambda i, column: without(basis[i], column), column)
        spare: Bool[Array, " n"] = chosen[slot].sum(0) == 0
        square = _dot(column, column) + spare
        direction = column * jax.lax.rsqrt(square)[:, None]
        volumes += jnp.log(square) / 2
        return without(direction, residuals), volumes, basis.at[slot].set(direction)

    basis = jnp.zeros((len(chosen), len(whitening), *residuals.shape[1:]))
    return loop(most, len(chosen), add, (residuals, basis[0, :, 0], basis))


@with_short_loops
def _scatter(loop: Callable, basis: Array, weights: Array, most: Array) -> Array:
    def add(slot: Array, scatter: Array) -> Array:
        return scatter + einsum("kin,kjn->kij", basis[slot] * weights[:, None], basis[slot])

    columns = basis.shape[2]
    return loop(most, len(basis), add, jnp.zeros((len(weights), columns, columns)))


def _dot(first: Float[Array, "#K d n"], second: Float[Array, "K d n"]) -> Scores:
    return fenced_sum(first * second, 1)
