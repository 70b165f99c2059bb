"""K components of independent categorical columns."""

import dataclasses
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block, block_rows, chunk_rows
from jaxprob.data.columns import Group
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.distributions.sampling import draw_from_segments
from jaxprob.generative.discrete import Discrete
from jaxprob.generative.family import Scale
from jaxprob.numerics.groups import joint_counts, lookup
from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.safe import floored_log, unfloored
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import float_type
from jaxprob.priors import Priors
from jaxprob.smoothing import most_probable, pseudocounts

# Up to this many levels a column, a product with their indicators beats a scatter.
_FEW_LEVELS = 16


class _Scores(Scorer):
    """A row of `table` for each level, then one of zeros for a missing cell and one of NaN."""

    table: Float[Array, "levels+2 K"]
    group: Group = eqx.field(static=True)

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        places, known = _places(x, self.group)
        whole = (x - jnp.floor(x) == 0) | jnp.isnan(x)
        places = jnp.where(known, places, len(self.table) - 1 - whole)

        def add_column(scores: Array, column: Array) -> tuple[Array, None]:
            return scores + lookup(self.table, column), None

        nothing = jnp.zeros((len(x), self.table.shape[1]))
        return jax.lax.scan(add_column, nothing, places.T, unroll=8)[0].T


class Categoricals(Discrete):
    """The logits of all columns' levels, end to end.

    A level whose entry in `known` is 0 was neither seen nor declared, and counts as missing.
    """

    known: Float[Array, " levels"]
    group: Group = eqx.field(static=True)
    conjugate: ClassVar[type | None] = Dirichlet

    def collect(self, block: Block) -> Sum:
        classes, size = self.logits.shape
        places, known = _places(block.x, self.group)
        weights = block.weights[:, None]
        weights = jnp.where(
            known, weights, jnp.where(jnp.isnan(block.x) | (weights == 0), 0, jnp.nan)
        )
        if block.y.ndim == 1:
            labels = block.y.repeat(places.shape[1])
            return Sum.of(joint_counts(weights.ravel(), labels, places.ravel(), classes, size))
        if size <= _FEW_LEVELS * places.shape[1]:
            hits = places.T[self._columns] == jnp.arange(size)[:, None]
            return Sum.of(einsum("kn,ln->kl", block.y, hits * weights.T[self._columns]))

        def add_column(counts: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
            return counts + joint_counts(column[0], block.y, column[1], classes, size), None

        return Sum.of(jax.lax.scan(add_column, 0 * self.logits, (weights.T, places.T))[0])

    def estimate(self, summary: Sum, prior: Priors, scale: Scale) -> Estimate:
        family, counts = self.neutral(summary), summary.total
        logs, status = most_probable(
            counts, self._pseudocounts(prior), family._by_column, family._known
        )
        return Estimate(family.replace(logits=logs), (counts * logs).sum(), status)

    def prepare(self, relative: bool) -> Scorer:
        return self._scores()

    @jax.jit
    def _scores(self) -> Scorer:
        logs = jnp.where(self._known, self._logs(unfloored(self.logits)), 0)
        ends = jnp.broadcast_to(jnp.array([0, jnp.nan]), (len(logs), 2))
        return _Scores(jnp.concatenate([logs, ends], 1).T, self.group)

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        size, sizes = self.logits.shape[1], self.group.sizes
        firsts = components[:, None] * size + self.group.offsets
        probs = self._known * jnp.exp(self._logs(unfloored(self.logits)))
        chosen = draw_from_segments(key, probs.ravel(), firsts, firsts + sizes)
        return level_values(self.group, chosen - firsts)

    def log_prior(self, prior: Priors, class_weights: Array, scale: Scale) -> Array:
        terms = weighted_log(self._pseudocounts(prior) * self._known, self._logs(self.logits))
        return terms.sum(1).sum(where=class_weights > 0)

    def neutral(self, summary: Sum) -> Self:
        known = (summary.total.sum(0) != 0) | self.group.declared
        return self.replace(known=known.astype(self.logits.dtype))

    def outcome_variances(self) -> Float[Array, "K levels"]:
        return jnp.exp(self._logs(self.logits))

    def embed(self, x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "n e"]:
        return indicators(self.group, x)

    def count_parameters(self) -> Array:
        return len(self.logits) * (self._known.sum() - len(self.group.levels))

    def keep(self, columns: np.ndarray) -> Self:
        places = np.concatenate([np.flatnonzero(self._columns == column) for column in columns])
        levels = tuple(self.group.levels[column] for column in columns)
        group = dataclasses.replace(self.group, columns=range(len(columns)), levels=levels)
        return self.replace(logits=self.logits[:, places], known=self.known[places], group=group)

    def fill(self, x: Float[Array, "n d"], shares: Scores, gaps: int, key: Any) -> Array:
        """A mean of codes would be no level, so expect the most probable one."""
        if key is not None:
            return super().fill(x, shares, gaps, key)
        probs = einsum("kn,kl->nl", shares, self._known * self.outcome_variances())
        likeliest = probs == self._by_column(probs, jax.ops.segment_max)
        places = jnp.where(likeliest, jnp.arange(probs.shape[1]), probs.shape[1])
        first = jax.ops.segment_min(places.T, self._columns, x.shape[1]).T
        return level_values(self.group, first - self.group.offsets)

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        places, known = _places(x, self.group)
        return jnp.where(known & self._known[places], self._logs(self.logits)[:, places], 0)

    def movable(self) -> Self:
        return super().movable().replace(known=False)

    def shown(self, name: str, scale: Scale) -> Any:
        if name not in ("probs", "levels"):
            return super().shown(name, scale)
        known = np.split(np.asarray(self._known), self.group.offsets[1:])
        if name == "levels":
            return [
                np.array(each)[kept] for each, kept in zip(self.group.levels, known, strict=True)
            ]
        probs = np.asarray(jnp.exp(self._logs(self.logits)))[:, np.concatenate(known)]
        return np.split(probs, np.cumsum([kept.sum() for kept in known])[:-1], 1)

    @property
    def collecting_block(self) -> int:
        columns = len(self.group.columns)
        return chunk_rows(columns) if self.logits.size > 2**16 else block_rows(4 * columns)

    @property
    def scoring_block(self) -> int:
        return block_rows(len(self.group.columns) + 4 * self.logits.shape[-2])

    @property
    def _known(self) -> Array:
        return self.known > 0.5

    @property
    def _columns(self) -> np.ndarray:
        """The column of each level."""
        return np.repeat(np.arange(len(self.group.levels)), self.group.sizes)

    def _by_column(self, values: Array, combine: Any = jax.ops.segment_sum) -> Array:
        """Give each level the sum, or another reduction, of its column's."""
        column = self._columns
        return combine(values.T, column, len(self.group.levels), indices_are_sorted=True)[column].T

    def _logs(self, logits: Array) -> Array:
        logits = jnp.where(self._known, logits, -jnp.inf)
        top = jax.lax.stop_gradient(self._by_column(logits, jax.ops.segment_max))
        logits -= jnp.where(jnp.isinf(top), 0, top)
        return logits - floored_log(self._by_column(jnp.exp(logits)))

    def _pseudocounts(self, prior: Priors) -> Array:
        each = {
            size: pseudocounts(prior, Dirichlet, size) for size in set(map(len, self.group.levels))
        }
        return jnp.concatenate([each[len(levels)] for levels in self.group.levels])


def level_values(group: Group, codes: Int[Array, "n d"]) -> Float[Array, "n d"]:
    values = np.concatenate([np.array(levels) for levels in group.levels])
    if (values.astype(float_type()).astype(values.dtype) != values).any():
        raise ValueError(
            f"Samples are {float_type()}, which cannot hold these levels. Recode them."
        )
    return jnp.asarray(values, float_type())[codes + group.offsets]


def indicators(group: Group, x: Float[Array, "n d"]) -> Float[Array, "n e"]:
    """Mark each cell's level, or give NaN if it is missing. Many levels share a few marks."""
    widths = np.minimum(group.sizes, 2 * _FEW_LEVELS)
    column = np.repeat(np.arange(len(widths)), widths)
    cells = ((x - group.starts.astype(x.dtype)) % widths)[:, column]
    marks = np.concatenate([np.arange(width) for width in widths])
    return jnp.where(jnp.isnan(cells), jnp.nan, cells == marks)


def _places(x: Float[Array, "n d"], group: Group) -> tuple[Int[Array, "n d"], Array]:
    """Return each cell's place among all the levels, and whether it is a level at all."""
    sizes = group.sizes.astype(np.int32)
    codes = x - group.starts.astype(x.dtype)
    clipped = jnp.clip(codes.astype(jnp.int32), 0, sizes - 1)
    return clipped + group.offsets.astype(np.int32), clipped == codes
