"""Sums of product kernels over weighted points, in log space and a tile of points at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxprob.numerics.groups import Tiles, group_sums, lookup
from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.moments import RELATIVE_FLOOR, Moments
from jaxprob.numerics.safe import divide, finite_or_zero, safe_log
from jaxprob.numerics.tracing import any_in_batch

Kernel = Literal["gaussian", "epanechnikov"]
# The bandwidth at which each kernel has a standard deviation of 1, and its height at bandwidth 1.
UNIT_BANDWIDTH = {"gaussian": 1.0, "epanechnikov": math.sqrt(5)}
_HEIGHT = {"gaussian": (2 * math.pi) ** -0.5, "epanechnikov": 0.75}
# XLA is tens of times faster on a written-out sum over columns than on a reduction.
_UNROLLED = 8


class Points(NamedTuple):
    """Tiles of one class each, in order of class. A class's weights add up to 1."""

    values: Float[Array, "tiles d size"]
    weights: Float[Array, "tiles size"]
    classes: Float[Array, " tiles"]

    @classmethod
    def deal(cls, x: Float[Array, "n d"], weights: Array, tiles: Tiles, count: int) -> "Points":
        """Rows with a missing cell are left out."""
        complete = ~jnp.isnan(x).any(1)
        dealt = tiles.deal(weights * complete) * tiles.filled
        totals = group_sums(dealt.sum(1), tiles.labels, count)
        return cls(
            tiles.deal(jnp.where((complete & (weights != 0))[:, None], x, 0)).mT,
            divide(dealt, lookup(totals, tiles.labels)[:, None]),
            jax.lax.cummax(tiles.labels).astype(x.dtype),  # spare tiles join the last class
        )

    @property
    def owners(self) -> Int[Array, " tiles"]:
        return self.classes.astype(jnp.int32)

    def class_sums(self, values: Float[Array, "tiles ..."], count: int) -> Float[Array, "K ..."]:
        return group_sums(values, self.owners, count)

    def means(self, count: int) -> Float[Array, "K d"]:
        return self.class_sums(einsum("tds,ts->td", self.values, self.weights), count)

    def log_density(
        self, x: Float[Array, "n d"], smoother: "Smoother", leave_out: bool = False
    ) -> Float[Array, "K n"]:
        """Leave out the missing cells and, if asked, the points that equal the row."""

        def add(state: tuple[Array, Array], logs: Array, _: Array) -> tuple[Array, Array]:
            top, old, terms = _rescaled(state[0], logs)
            return top, state[1] * old + terms.sum(0)

        start = jnp.full(len(x), -jnp.inf), jnp.zeros(len(x))
        top, sums = self._scan(x, smoother, add, start, leave_out)
        logs = top + safe_log(sums) + smoother.log_heights(~jnp.isnan(x))
        return jnp.where(jnp.isinf(x).any(1), jnp.nan, logs)

    def centres(
        self, x: Float[Array, "n d"], smoother: "Smoother", key: PRNGKeyArray | None
    ) -> Float[Array, "K d n"]:
        """Return the mean of the points that could have given each row or, with a key, one."""

        def add(state: tuple, logs: Array, tile: Array) -> tuple[Array, Array, Array]:
            if key is not None:
                logs += jax.random.gumbel(jax.random.fold_in(key, tile), logs.shape)
            top, old, terms = _rescaled(state[0], logs)
            if key is not None:
                old, terms = top == state[0], jax.nn.one_hot(logs.argmax(0), len(logs), axis=0)
                terms *= ~old
            sums = einsum("ds,sn->dn", self.values[tile], terms)
            return top, state[1] * old + terms.sum(0), state[2] * old + sums

        start = jnp.full(len(x), -jnp.inf), jnp.zeros(len(x)), jnp.zeros(x.T.shape)
        _, weights, sums = self._scan(x, smoother, add, start, False)
        beyond = self.means(len(weights))[..., None]  # for a row that no kernel reaches
        return jnp.where(weights[:, None] > 0, divide(sums, weights[:, None]), beyond)

    def given(self, row: Float[Array, " d"], smoother: "Smoother") -> "Points":
        """Weigh each point by how well it explains a row's cells."""
        count, present = len(smoother.bandwidths), ~jnp.isnan(row)[:, None]

        def tile_logs(values: Array, owner: Array) -> Array:
            inverse = present / smoother.bandwidths[owner][:, None]
            return log_kernels(values, jnp.nan_to_num(row)[:, None], inverse, smoother.kernel)

        logs = jax.vmap(tile_logs)(self.values, self.owners)[..., 0] + safe_log(self.weights)
        top = jax.ops.segment_max(jax.lax.stop_gradient(logs).max(1), self.owners, count)
        top = top[self.owners, None]
        weights = jnp.where(jnp.isinf(top), self.weights, jnp.exp(logs - finite_or_zero(top)))
        totals = self.class_sums(weights.sum(1), count)
        return self._replace(weights=divide(weights, totals[self.owners, None]))

    def _scan(self, x: Array, smoother: "Smoother", add: Callable, start: Any, leave_out: bool):
        """Fold each class's tiles by `add(state, log terms, tile)`."""
        present, count = ~jnp.isnan(x.T), len(smoother.bandwidths)
        cells = jnp.where(present, x.T, 0)

        @jax.checkpoint
        def visit(states: Any, tile: Array) -> Any:
            owner = self.owners[tile]
            inverse = present / smoother.bandwidths[owner][:, None]
            logs = log_kernels(self.values[tile], cells, inverse, smoother.kernel)
            if leave_out:
                logs = jnp.where((logs == 0) & present.any(0), -jnp.inf, logs)
            logs += safe_log(self.weights[tile])[:, None]
            state = add(jax.tree.map(lambda each: each[owner], states), logs, tile)
            return jax.tree.map(lambda each, own: each.at[owner].set(own), states, state)

        def step(states: Any, tile: Array) -> tuple[Any, None]:
            used = any_in_batch((self.weights[tile] != 0).any())
            return jax.lax.cond(used, visit, lambda states, _: states, states, tile), None

        states = jax.tree.map(lambda each: jnp.broadcast_to(each, (count, *each.shape)), start)
        return jax.lax.scan(step, states, jnp.arange(len(self.weights)))[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Smoother:
    """A kernel with each class's bandwidths, for columns in units of size `scale`."""

    bandwidths: Float[Array, "K d"]
    scale: Float[Array, " d"]
    kernel: Kernel = dataclasses.field(metadata={"static": True})

    def log_heights(self, present: Bool[Array, "n d"]) -> Float[Array, "K n"]:
        logs = math.log(_HEIGHT[self.kernel]) - jnp.log(self.bandwidths) - jnp.log(self.scale)
        return einsum("kd,nd->kn", logs, present.astype(logs.dtype))


def kernel_noise(key: PRNGKeyArray, shape: tuple[int, ...], kernel: Kernel) -> Array:
    """Draw from a kernel of bandwidth 1."""
    if kernel == "gaussian":
        return jax.random.normal(key, shape)
    return 2 * jnp.sin(jnp.arcsin(jax.random.uniform(key, shape, minval=-1)) / 3)


def rule_bandwidths(
    moments: Moments, squared_weights: Array, rule: str, kernel: Kernel, width: int, shared: bool
) -> Float[Array, "#K d"]:
    """Return Silverman's bandwidths, or else Scott's, for estimates of `width` columns."""
    weights, scatter = moments.weight.total, moments.scatter.total
    # Weights too small to be counts give Kish's effective size.
    sizes = jnp.maximum(weights, divide(weights**2, squared_weights))
    freedom = weights - divide(weights, sizes)
    variances = pooled = divide(scatter.sum(0), freedom.sum(0))
    if shared:
        sizes = divide(sizes.sum(0, keepdims=True), (sizes > 0).sum(0))
    else:  # a class of one row has no variance of its own
        variances = jnp.where(sizes > 1 + 1e-3, divide(scatter, freedom), pooled)
    sizes = jnp.maximum(sizes, 1) * ((width + 2) / 4 if rule == "silverman" else 1)
    squares = variances * sizes ** (-2 / (width + 4))
    floor = RELATIVE_FLOOR * moments.typical_variance()
    return UNIT_BANDWIDTH[kernel] * jnp.sqrt(jnp.maximum(squares, floor))


def _rescaled(top: Array, logs: Float[Array, "size n"]) -> tuple[Array, Array, Array]:
    """Return the largest log so far, and the former largest and the terms as multiples of it."""
    largest = jnp.maximum(top, jax.lax.stop_gradient(logs).max(0))
    shift = finite_or_zero(largest)
    return largest, jnp.exp(top - shift), jnp.exp(logs - shift)


def log_kernels(
    points: Float[Array, "d size"], x: Float[Array, "d n"], inverse: Array, kernel: Kernel
) -> Float[Array, "size n"]:
    """Return the log of each product kernel, relative to its height."""

    def of_columns(points: Array, x: Array, inverse: Array) -> Array:
        columns = zip(points, x, inverse, strict=True)
        squares = [((cell - point[:, None]) * factor) ** 2 for point, cell, factor in columns]
        if kernel == "gaussian":
            return functools.reduce(jnp.add, squares) / -2
        return safe_log(
            math.prod((jnp.maximum(1 - each, 0) for each in squares), start=jnp.ones(()))
        )

    parts = points, x, inverse
    chunks, rest = divmod(len(x), _UNROLLED)
    logs = of_columns(*(part[: rest or _UNROLLED] for part in parts))
    if chunks == (rest == 0):
        return logs
    others = [part[rest or _UNROLLED :].reshape(-1, _UNROLLED, part.shape[1]) for part in parts]
    add = jax.checkpoint(lambda logs, chunk: (logs + of_columns(*chunk), None))
    return jax.lax.scan(add, logs, others)[0]
