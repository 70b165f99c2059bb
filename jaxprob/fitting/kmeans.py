"""Weighted k-means from greedy k-means++ seeds, with missing cells and rows tied to classes."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxprob.numerics.linalg import einsum, matmul
from jaxprob.numerics.safe import divide
from jaxprob.numerics.tracing import choose

_MAX_ROUNDS = 12
# Beyond this many coordinates, distances come from a matrix product, which is less exact.
_WIDE = 64
# The distance of a row from a centre that it may not join, and from one that is yet to be placed.
_BARRED, _UNPLACED = 1e12, 1e6


class KMeans(NamedTuple):
    """Each centre is seeded from the rows in its `pool`, in `order`, and takes `allowed` rows."""

    points: Float[Array, "e n"]
    weights: Float[Array, " n"]
    allowed: Bool[Array, "C n"]
    pool: Bool[Array, "C n"]
    order: Int[Array, " C"]

    def best_of(self, key: PRNGKeyArray, tries: Int[Array, ""]) -> Int[Array, " n"]:
        """Return each row's cluster in the tightest of some partitions."""

        def attempt(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            found = self._settle(self._seed(jax.random.fold_in(key, index)))
            # Rounding must not decide between one partition and the same in another order.
            return choose(found[0] < best[0] * (1 - 1e-4), found, best)

        nothing = jnp.array(jnp.inf), self.allowed.argmax(0)
        return jax.lax.fori_loop(0, tries, attempt, nothing)[1]

    def _seed(self, key: PRNGKeyArray) -> Float[Array, "C e"]:
        count = len(self.order)
        draws = jax.random.uniform(key, (count, 2 + int(math.log(count))))

        def place(nearest: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
            centre, draws = turn
            # The inverse CDF draws the same row from a weight as from its repeats.
            running = jnp.cumsum(self.weights * self.pool[centre] * (nearest + 1e-20))
            rows = (running <= draws[:, None] * running[-1]).sum(1).clip(max=len(running) - 1)
            candidates = jnp.nan_to_num(self.points[:, rows].T)
            distances = jnp.where(self.allowed[centre], self._distances(candidates), _BARRED)
            losses = matmul(jnp.minimum(nearest, distances) * self.allowed[centre], self.weights)
            best = (losses <= losses.min() * (1 + 1e-4)).argmax()
            return jnp.minimum(nearest, distances[best]), candidates[best]

        _, centres = jax.lax.scan(
            place, jnp.full_like(self.weights, _UNPLACED), (self.order, draws)
        )
        return centres[jnp.argsort(self.order)]

    def _settle(self, centres: Float[Array, "C e"]) -> tuple[Array, Int[Array, " n"]]:
        present = ~jnp.isnan(self.points)

        def improve(state: tuple) -> tuple:
            rounds, centres, _, loss, _ = state
            distances = jnp.where(self.allowed, self._distances(centres), _BARRED)
            clusters = distances.argmin(0)
            shares = jax.nn.one_hot(clusters, len(centres), axis=0) * self.weights
            sums, counts = (
                einsum("cn,en->ce", shares, jnp.where(present, each, 0.0))
                for each in (self.points, 1)
            )
            centres = jnp.where(counts > 0, divide(sums, counts), centres)
            return rounds + 1, centres, clusters, matmul(distances.min(0), self.weights), loss

        def improving(state: tuple) -> Array:
            return (state[0] < 2) | ((state[0] < _MAX_ROUNDS) & (state[3] < state[4] * (1 - 1e-3)))

        start = 0, centres, self.allowed.argmax(0), jnp.zeros(()), jnp.zeros(())
        _, _, clusters, loss, _ = jax.lax.while_loop(improving, improve, start)
        return loss, clusters

    def _distances(self, centres: Float[Array, "m e"]) -> Float[Array, "m n"]:
        present, points = ~jnp.isnan(self.points), jnp.nan_to_num(self.points)
        if len(points) <= _WIDE:
            return (jnp.where(present, points - centres[..., None], 0) ** 2).sum(1)
        squares = (points**2).sum(0) + matmul(centres**2, present.astype(points.dtype))
        return jnp.maximum(squares - 2 * matmul(centres, points), 0)
