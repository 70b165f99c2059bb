"""K Gaussian components with diagonal, tied or full covariances."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer
from jaxprob.data.blocks import Block, block_rows, chunk_rows
from jaxprob.generative import gaussian_estimates
from jaxprob.generative.family import Family, Scale
from jaxprob.generative.gaussian_scorers import Anchored, Quadratic, discriminants, tied_scorer
from jaxprob.numerics.groups import group_apply, lookup
from jaxprob.numerics.linalg import diagonal, invert_lower, matmul, unit_lower
from jaxprob.numerics.moments import Form, Moments
from jaxprob.priors import AnyPrior, Floor, Priors, Shrinkage

MAX_COVARIANCE_ENTRIES = 2**27


class Gaussians(Family):
    """Component k is N(means[k], Σₖ), where Σₖ⁻¹ = WₖᵀWₖ and Wₖ = (I + shear) / exp(log_scales).

    Only the shear's strict lower triangle counts, so any values are valid. A tied family has
    one Wₖ, and a diagonal one no shear.
    """

    means: Float[Array, "K d"]
    log_scales: Float[Array, "#K d"]
    shear: Float[Array, "#K d d"] | None
    form: Form = eqx.field(static=True)
    unbiased: bool = eqx.field(static=True)

    @classmethod
    def standard(cls, count: int, columns: int, form: Form, unbiased: bool) -> Self:
        matrices = 1 if form == "tied" else count
        if form != "diag" and matrices * columns**2 > MAX_COVARIANCE_ENTRIES:
            raise ValueError(
                f"{matrices} covariance matrices of {columns} columns exceed the limit of "
                f"{MAX_COVARIANCE_ENTRIES:,} entries. Use fewer columns, or naive_bayes()."
            )
        shear = None if form == "diag" else jnp.zeros((matrices, columns, columns))
        return cls(
            jnp.zeros((count, columns)), jnp.zeros((matrices, columns)), shear, form, unbiased
        )

    def with_whitening(self, means: Float[Array, "K d"], whitening: Array) -> Self:
        if self.shear is None:
            return self.replace(means=means, log_scales=-jnp.log(whitening))
        precisions = diagonal(whitening)
        shear = jnp.tril(whitening / precisions[:, None, :], -1)
        return self.replace(means=means, log_scales=-jnp.log(precisions), shear=shear)

    def whitening(self) -> Array:
        """Return each Wₖ, or its diagonal in the diagonal form."""
        precisions = jnp.exp(-self.log_scales)
        if self.shear is None:
            return precisions
        return unit_lower(self.shear) * precisions[..., None, :]

    def covariances(self, scale: Float[Array, " d"]) -> Array:
        """Return the covariances of x · scale."""
        deviations = jnp.exp(self.log_scales) * scale[..., None, :]
        if self.shear is None:
            return deviations**2
        colouring = deviations[..., None] * invert_lower(unit_lower(self.shear))
        covariances = matmul(colouring, colouring.mT)
        return covariances[..., 0, :, :] if self.form == "tied" else covariances

    def precisions(self) -> Float[Array, "#K d"]:
        """Return the diagonal of each Σₖ⁻¹."""
        squares = self.whitening() ** 2
        return squares if self.shear is None else squares.sum(1)

    def log_peaks(self, scale: Scale) -> Float[Array, "#K d"]:
        """Return each column's term in the log density at the mean, in the user's units."""
        return -(self.log_scales + jnp.log(scale) + math.log(2 * math.pi) / 2)

    def scorer(self) -> Scorer:
        return tied_scorer(*self._tied_parts()) if self.form == "tied" else self._quadratic(None)

    def density(self, scale: Scale) -> Scorer:
        if self.form == "tied":
            means, whitening = self._tied_parts()
            return Anchored(self.scorer(), means, whitening, self._first_peak(scale))
        return self._quadratic(scale)

    def collect(self, block: Block) -> Moments:
        gaps = self.form == "diag" and not block.complete
        return Moments.collect(block.x, block.y, block.weights, len(self.means), self.form, gaps)

    def estimate(
        self, summary: Moments, prior: Priors, scale: Scale, whitened: bool = False
    ) -> Estimate:
        """Estimate from `collect`'s moments or, if `whitened`, refine from `collect_whitened`'s."""
        frame = jax.lax.stop_gradient(self.whitening()) if whitened else None
        found = gaussian_estimates.estimate(summary, self.form, self.unbiased, prior, scale, frame)
        family = self.with_whitening(self.means if whitened else found.means, found.whitening)
        value = (summary.weight.total * family.log_peaks(scale)).sum() - found.distances / 2
        rounding = None if self.form == "diag" else found.rounding
        return Estimate(family, value, found.status, found.singular, rounding)

    def is_reached_by(self, prior: AnyPrior) -> bool:
        if not isinstance(prior, Shrinkage):
            return isinstance(prior, Floor)
        toward = gaussian_estimates.shrinkage_target(self.form, prior)
        return (self.form, toward) not in (("tied", "pooled"), ("diag", "diagonal"))

    def with_default(self, prior: Priors, summary: Moments, scale: Scale) -> Priors:
        return gaussian_estimates.with_floor(prior, summary, scale)

    def log_prior(self, prior: Priors, class_weights: Array, scale: Scale) -> Array:
        floor = gaussian_estimates.floor_in(scale, prior)
        return -(class_weights * (floor * self.precisions()).sum(1)).sum() / 2

    def neutral(self, summary: Moments) -> Self:
        variances = summary.total_variance()
        return self.mapped(jnp.sqrt(jnp.where(variances > 0, variances, 1)), summary.overall_mean())

    def linear(self) -> tuple[Float[Array, "K d"], Float[Array, " K"]]:
        if self.form != "tied":
            return super().linear()
        found, _ = discriminants(*self._tied_parts())
        return found.slopes, found.levels - matmul(found.slopes, found.centre)

    def shown(self, name: str, scale: Scale) -> Any:
        if name == "covariances":
            return self.covariances(scale)
        return self.means if name == "means" else super().shown(name, scale)

    def collect_whitened(self, block: Block) -> Moments:
        """Collect the moments of Wₖ (x - mean), through which no gradient reaches the family."""
        means, whitening = jax.lax.stop_gradient((self.means, self.whitening()))
        residuals = group_apply(whitening, block.x - lookup(means, block.y), block.y)
        return self.collect(block._replace(x=residuals))

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        noise = jax.random.normal(key, (len(components), self.means.shape[1]))
        if self.shear is not None:
            noise = group_apply(invert_lower(unit_lower(self.shear)), noise, components)
        deviations = jnp.broadcast_to(jnp.exp(self.log_scales), self.means.shape)
        return lookup(self.means, components) + lookup(deviations, components) * noise

    def take(self, components: Int[Array, " K"]) -> Self:
        if self.form == "tied":
            return self.replace(means=self.means[components])
        return jax.tree.map(lambda leaf: leaf[components], self)

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> Self:
        """Return the family of x · stretch + shift."""
        log_scales = self.log_scales + jnp.log(stretch)
        return self.replace(means=self.means * stretch + shift, log_scales=log_scales)

    @property
    def collecting_block(self) -> int:
        count, columns = self.means.shape
        # Merging costs K d² a block, so many or large covariances need larger blocks.
        large = self.form == "full" and count * columns > block_rows(columns) // 4
        return chunk_rows(columns) if large else block_rows(columns)

    @property
    def scoring_block(self) -> int:
        count, columns = self.means.shape[-2:]
        return block_rows(max(4 * count, columns) if self.form == "tied" else count * columns)

    @jax.jit
    def _tied_parts(self) -> tuple[Float[Array, "K d"], Float[Array, "d d"]]:
        return self.means, self.whitening()[0]

    @jax.jit
    def _first_peak(self, scale: Scale) -> Float[Array, ""]:
        return self.log_peaks(scale).sum()

    @jax.jit
    def _quadratic(self, scale: Scale | None) -> Quadratic:
        # Differences between classes, column by column, keep digits that their sums would lose.
        peaks = self.log_scales[0] - self.log_scales if scale is None else self.log_peaks(scale)
        return Quadratic(self.means, self.whitening(), peaks, relative=scale is None)
