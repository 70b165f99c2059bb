"""K Gaussian components with spherical, diagonal, tied or full covariances."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block, block_rows, scatter_rows
from jaxprob.generative import gaussian_estimates
from jaxprob.generative.family import Expectation, Family, Scale
from jaxprob.generative.gaussian_expectations import expectations
from jaxprob.generative.gaussian_gaps import Marginalised, Whitened, apply
from jaxprob.generative.gaussian_scorers import Anchored, Quadratic, discriminants, tied_scorer
from jaxprob.numerics.groups import group_apply, lookup
from jaxprob.numerics.linalg import (
    diagonal,
    invert_lower,
    lower_factor,
    matmul,
    transform,
    unit_lower,
)
from jaxprob.numerics.moments import RELATIVE_FLOOR, Form, Moments
from jaxprob.numerics.sums import Sum
from jaxprob.priors import AnyPrior, Floor, Priors, Shrinkage

MAX_COVARIANCE_ENTRIES = 2**27


class Gaussians(Family):
    """Component k is N(means[k], Σₖ), where Σₖ⁻¹ = WₖᵀWₖ and Wₖ = (I + shear) / exp(log_scales).

    Only the shear's strict lower triangle counts, so any values are valid. A tied family has
    one Wₖ, a diagonal one no shear, and a spherical one also a single scale for all columns.
    """

    means: Float[Array, "K d"]
    log_scales: Float[Array, "#K #d"]
    shear: Float[Array, "#K d d"] | None
    form: Form = eqx.field(static=True)
    unbiased: bool = eqx.field(static=True)
    spherical: bool = eqx.field(static=True, default=False)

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
            own = whitening[:, : self.log_scales.shape[1]]
            return self.replace(means=means, log_scales=-jnp.log(own))
        precisions = diagonal(whitening)
        shear = jnp.tril(whitening / precisions[:, None, :], -1)
        return self.replace(means=means, log_scales=-jnp.log(precisions), shear=shear)

    def whitening(self) -> Array:
        """Return each Wₖ, or its diagonal in the diagonal form."""
        precisions = jnp.exp(-self.log_scales)
        if self.shear is None:
            return jnp.broadcast_to(precisions, self.means.shape)
        return unit_lower(self.shear) * precisions[..., None, :]

    def covariances(self, scale: Float[Array, " d"]) -> Array:
        """Return the covariances of x · scale."""
        deviations = jnp.exp(self.log_scales) * scale[..., None, :]
        if self.shear is None:
            return deviations[..., 0] ** 2 if self.spherical else deviations**2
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
        """Estimate from the moments of x or, if `whitened`, from those of Wₖ (x - μₖ)."""
        frame = self.whitening() if whitened else None
        found = gaussian_estimates.estimate(
            summary, self.form, self.unbiased, self.spherical, prior, scale, frame
        )
        means = found.means
        if frame is not None:
            means = self.means + matmul(invert_lower(frame), means[..., None])[..., 0]
        family = self.with_whitening(means, found.whitening)
        value = (summary.weight.total * family.log_peaks(scale)).sum() - found.distances / 2
        rounding = None if self.form == "diag" else found.rounding
        return Estimate(family, value, found.status, found.singular, rounding)

    def maximise(self, summary: Moments, prior: Priors, scale: Scale) -> Estimate:
        return self.estimate(summary, prior, scale, whitened=self.form != "diag")

    def unframed(self, summary: Moments) -> Moments:
        if self.form == "diag":
            return summary
        colouring = invert_lower(self.whitening())
        means = Sum(self.means, matmul(colouring, summary.mean.total[..., None])[..., 0])
        return summary.replace(
            mean=means, scatter=Sum.of(transform(colouring, summary.scatter.total))
        )

    def survey(self, block: Block) -> Moments:
        return Moments.collect(block.x, block.y, block.weights, len(self.means), "diag", True)

    def expectations(self, scale: Scale, gaps: int, rows: int) -> list[Expectation]:
        return expectations(self.means, self.whitening(), scale, self.form, gaps, rows)

    def started(self, block: Block, prior: Priors, scale: Scale) -> Self:
        # A rough cluster's own covariance could be singular, so all start with pooled variances.
        moments = self.survey(block)
        variances = moments.typical_variance(self.spherical)
        means = jnp.where(moments.weight.total > 0, moments.mean.total, moments.overall_mean())
        constant = moments.total_variance() == 0
        variances *= jnp.where(constant & (not self.spherical), RELATIVE_FLOOR, 1)
        blank = jax.tree.map(jnp.zeros_like, self)
        return blank.mapped(jnp.sqrt(variances), 0 * variances).replace(means=means)

    def sensitivity(self) -> Self:
        shear = None if self.shear is None else jnp.ones_like(self.shear)
        columns = self.means.shape[1] / self.log_scales.shape[1]
        log_scales = jnp.full_like(self.log_scales, math.sqrt(2 * columns))
        return self.replace(means=jnp.sqrt(self.precisions()), log_scales=log_scales, shear=shear)

    def excess_floor(self, prior: Priors, scale: Scale, shares: Float[Array, " K"]) -> Array:
        return self._pooled(shares).row_prior(prior, scale) * 2 - self.row_prior(prior, scale) * 2

    def marginalised(self, complete: Scorer, scale: Scale, gaps: int, relative: bool) -> Scorer:
        """Extend a scorer of correlated components to rows that lack up to `gaps` cells."""
        return Marginalised(
            complete, self.means, jax.jit(Gaussians.whitening)(self), scale, gaps, relative
        )

    def count_parameters(self) -> int:
        columns = self.means.shape[1]
        shear = 0 if self.shear is None else len(self.shear) * math.comb(columns, 2)
        return self.means.size + self.log_scales.size + shear

    def keep(self, columns: np.ndarray) -> Self:
        means = self.means[:, columns]
        if self.shear is None:
            log_scales = self.log_scales if self.spherical else self.log_scales[:, columns]
            return self.replace(means=means, log_scales=log_scales)
        colouring = lower_factor(invert_lower(self.whitening())[:, columns])
        return self.with_whitening(means, invert_lower(colouring))

    def given(self, row: Float[Array, " d"], columns: np.ndarray) -> Self:
        if self.shear is None:
            return self.keep(columns)
        # The precision of these columns is a block of the whole's. Reversal keeps W lower.
        whitening = lower_factor(self.whitening()[..., columns[::-1]].mT).mT[:, ::-1, ::-1]
        means = self._completed(row[None], len(row), None)[:, columns, 0]
        return self.with_whitening(means, whitening)

    def fill(self, x: Float[Array, "n d"], shares: Scores, gaps: int, key: Any) -> Array:
        if self.shear is None:
            return super().fill(x, shares, gaps, key)
        completed = jnp.where(shares[:, None] > 0, self._completed(x, gaps, key), 0)
        return (shares[:, None] * completed).sum(0).T

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        if self.shear is not None:
            return super().column_scores(x)
        whitened = (jnp.nan_to_num(x) - self.means[:, None]) * self.whitening()[:, None]
        squares = (whitened - whitened[0]) * (whitened + whitened[0])
        return jnp.where(jnp.isnan(x), 0, -self.log_scales[:, None] - squares / 2)

    def is_reached_by(self, prior: AnyPrior) -> bool:
        if not isinstance(prior, Shrinkage):
            return isinstance(prior, Floor)
        toward = gaussian_estimates.shrinkage_target(self.form, prior)
        if self.spherical:
            return toward == "pooled"
        return (self.form, toward) not in (("tied", "pooled"), ("diag", "diagonal"))

    def with_default(self, prior: Priors, summary: Moments, scale: Scale) -> Priors:
        return gaussian_estimates.with_floor(prior, summary, scale, self.spherical)

    def row_prior(self, prior: Priors, scale: Scale) -> Float[Array, "#K"]:
        return -(gaussian_estimates.floor_in(scale, prior) * self.precisions()).sum(1) / 2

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
        """Collect the moments of Wₖ (x - μₖ)."""
        residuals = group_apply(self.whitening(), block.x - lookup(self.means, block.y), block.y)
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
        log_scales = self.log_scales + jnp.log(stretch)[: self.log_scales.shape[1]]
        return self.replace(means=self.means * stretch + shift, log_scales=log_scales)

    @property
    def collecting_block(self) -> int:
        count, columns = self.means.shape
        return scatter_rows({"diag": 0, "tied": 1, "full": count}[self.form], columns)

    @property
    def scoring_block(self) -> int:
        count, columns = self.means.shape[-2:]
        return block_rows(max(4 * count, columns) if self.form == "tied" else count * columns)

    def _completed(self, x: Float[Array, "n d"], gaps: int, key: Any) -> Float[Array, "K d n"]:
        """Return each component's mean of each row given its cells or, with a key, a draw."""
        whitening = self.whitening()
        view = Whitened.of(self.means, whitening, jnp.ones(x.shape[1]), x, gaps)
        residuals = view.residuals
        if key is not None and view.basis is not None:
            residuals += (view.basis * jax.random.normal(key, (gaps, 1, 1, len(x)))).sum(0)
        return self.means[..., None] + apply(invert_lower(whitening), residuals)

    def _pooled(self, shares: Float[Array, " K"]) -> Self:
        """Return the one Gaussian with the mean and covariance of the whole mixture."""
        offsets = self.means - self.means[shares.argmax()]
        offsets = (offsets - matmul(shares, offsets)) * jnp.sqrt(shares)[:, None]
        if self.shear is None:
            variances = matmul(shares, self.whitening() ** -2) + (offsets**2).sum(0)
            variances = variances.mean(keepdims=True) if self.spherical else variances
            return self.with_whitening(offsets[:1], jax.lax.rsqrt(variances)[None])
        colouring = invert_lower(self.whitening())
        if self.form == "full":
            colouring *= jnp.sqrt(shares)[:, None, None]
        sides = jnp.vstack([colouring.mT.reshape(-1, offsets.shape[1]), offsets])
        return self.with_whitening(offsets[:1], invert_lower(lower_factor(sides.T))[None])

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
        peaks = jnp.broadcast_to(peaks, self.means.shape)
        return Quadratic(self.means, self.whitening(), peaks, relative=scale is None)
