"""Log densities of Gaussians, each in the fastest form that is accurate."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.classifier import Scorer, Scores
from jaxprob.numerics.groups import lookup
from jaxprob.numerics.linalg import einsum, matmul
from jaxprob.numerics.reductions import largest, total
from jaxprob.numerics.sparse import row_products
from jaxprob.numerics.tracing import any_in_batch, epsilon, is_traced

# Sums of terms up to this many times 1 / epsilon leave probabilities right to about 1e-4.
SAFE_SIZE = 4e-4


class Quadratic(Scorer):
    """Σ peaks - ‖Wₖ (x - μₖ)‖² / 2, subtracting first; if `relative`, up to a row's constant.

    With diagonal whitening, a missing cell is left out.
    """

    means: Float[Array, "K d"]
    whitening: Array
    peaks: Float[Array, "K d"]
    relative: bool = eqx.field(static=True)

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        distances = total(self._whiten(x) ** 2, 2)
        limit = SAFE_SIZE / epsilon() if self.relative else jnp.inf
        far = any_in_batch(~(-largest(-distances) < limit).all())
        return self._levels(x) - jax.lax.cond(far, lambda: self._far(x), lambda: distances) / 2

    def _whiten(self, x: Float[Array, "rows d"]) -> Float[Array, "K rows d"]:
        residuals = x - self.means[:, None]
        if self.whitening.ndim == 2:
            return jnp.where(jnp.isnan(x), 0, residuals) * self.whitening[:, None]
        return einsum("knj,kij->kni", residuals, self.whitening)

    def _levels(self, x: Float[Array, "rows d"]) -> Scores:
        complete = self.peaks.sum(1, keepdims=True)
        if self.whitening.ndim > 2:
            return complete
        return jax.lax.cond(
            any_in_batch(jnp.isnan(x.sum())),
            lambda: einsum("kd,nd->kn", self.peaks, 1.0 * ~jnp.isnan(x)),
            lambda: jnp.tile(complete, len(x)),
        )

    def _far(self, x: Float[Array, "rows d"]) -> Scores:
        whitened = self._whiten(x)
        distances = (whitened**2).sum(2)
        if self.relative:
            # A huge term that classes share, as in a column constant in training, cancels exactly.
            nearest = jnp.take_along_axis(whitened, distances.argmin(0)[None, :, None], 0)
            excess = ((whitened - nearest) * (whitened + nearest)).sum(2)
            distances = jnp.where(jnp.isinf(distances), jnp.inf, excess)
        return jnp.where(jnp.isinf(x).any(1), jnp.nan, distances)


class Discriminants(Scorer):
    """The linear functions that a shared covariance leaves, about the centre of the means."""

    centre: Float[Array, " d"]
    slopes: Float[Array, "K d"]
    levels: Float[Array, " K"]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        scores = row_products(self.slopes, x - self.centre) + self.levels[:, None]
        return jnp.where(jnp.isfinite(scores), scores, jnp.nan)


class LocalDiscriminants(Scorer):
    """The same functions about the mean nearest each row, which a distant class cannot blur."""

    means: Float[Array, "K d"]
    whitening: Float[Array, "d d"]
    distances: Float[Array, "K K"]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        nearest = ((x - self.means[:, None]) ** 2 * (self.whitening**2).sum(0)).sum(2).argmin(0)
        anchor = lookup(self.means, nearest)
        pull = matmul(matmul(x - anchor, self.whitening.T), self.whitening)
        slopes = ((self.means[:, None] - anchor) * pull).sum(2)
        scores = slopes - lookup(self.distances, nearest).T / 2
        return jnp.where(jnp.isfinite(scores), scores, jnp.nan)


class Either(Scorer):
    """The choice between two scorers, while it is still traced."""

    use_first: Bool[Array, ""]
    first: Scorer
    second: Scorer

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        needs_second = any_in_batch(~self.use_first)
        return jax.lax.cond(needs_second, lambda: self.second(x), lambda: self.first(x))


class Anchored(Scorer):
    """Tied log densities: relative scores, plus the exact density of each row's best class."""

    relative: Scorer
    means: Float[Array, "K d"]
    whitening: Float[Array, "d d"]
    peak: Float[Array, ""]

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        scores = self.relative(x)
        best = scores.argmax(0)
        whitened = matmul(x - lookup(self.means, best), self.whitening.T)
        scores -= jnp.take_along_axis(scores, best[None], 0)
        return scores + (self.peak - (whitened**2).sum(1) / 2)


def tied_scorer(means: Float[Array, "K d"], whitening: Float[Array, "d d"]) -> Scorer:
    linear, accurate = discriminants(means, whitening)
    if is_traced(accurate):
        return Either(accurate, linear, _local_discriminants(means, whitening))
    return linear if accurate else _local_discriminants(means, whitening)


@jax.jit
def discriminants(means: Array, whitening: Array) -> tuple[Discriminants, Bool[Array, ""]]:
    centre = jax.lax.stop_gradient(means[0] + (means - means[0]).mean(0))
    whitened = matmul(means - centre, whitening.T)
    slopes, sizes = matmul(whitened, whitening), (whitened**2).sum(1)
    terms = jnp.maximum(sizes, jnp.abs(slopes * (means - centre)).sum(1)).max()
    # Large terms do no harm either if every two classes lie about as far apart: rounding a row
    # between them would move its scores as much.
    apart = sizes[:, None] + sizes - 2 * matmul(whitened, whitened.T)
    closest = apart.min(where=~jnp.eye(len(means), dtype=bool), initial=jnp.inf)
    accurate = terms < jnp.maximum(SAFE_SIZE / epsilon(), 8 * closest)
    return Discriminants(centre, slopes, -sizes / 2), accurate


@jax.jit
def _local_discriminants(means: Array, whitening: Array) -> LocalDiscriminants:
    distances = jax.lax.map(lambda mean: (matmul(means - mean, whitening.T) ** 2).sum(1), means)
    return LocalDiscriminants(means, whitening, distances)
