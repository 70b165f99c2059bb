"""EM's pass for Gaussians: exact, or by two matrix products where those are accurate.

Both give the moments of x in the diagonal form, and of Wₖ (x - μₖ) in the others.
"""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxprob.classifier import Scores
from jaxprob.data.blocks import Block, block_rows
from jaxprob.generative.family import Collector, Expectation
from jaxprob.generative.gaussian_gaps import Whitened, gap_block
from jaxprob.generative.gaussian_scorers import SAFE_SIZE
from jaxprob.numerics.linalg import einsum, matmul, transform
from jaxprob.numerics.moments import Form, Moments, on_diagonal
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import epsilon

# With less work than this in a pass, a second way costs more to compile than it saves.
_WORTH_EXPANDING = 2**19


class _Pass(Expectation):
    means: Float[Array, "K d"]
    whitening: Array
    scale: Float[Array, " d"]
    form: Form = eqx.field(static=True)
    gaps: int = eqx.field(static=True)

    def suits(self, complete: Bool[Array, ""]) -> ArrayLike:
        return complete | (self.gaps > 0)

    def _log_peaks(self) -> Float[Array, "#K d"]:
        roots = self.whitening if self.form == "diag" else on_diagonal(self.whitening)
        return jnp.log(roots) - jnp.log(self.scale) - math.log(2 * math.pi) / 2


class _Subtracted(_Pass):
    """Subtract each mean first, which is exact however far apart the components lie."""

    def __call__(self, x: Float[Array, "rows d"]) -> tuple[Scores, Collector]:
        if self.form == "diag":
            return self._independent(x)
        view = Whitened.of(self.means, self.whitening, self.scale, x, self.gaps)
        return view.log_densities(), functools.partial(self._collect, view)

    @property
    def block(self) -> int:
        if self.gaps and self.form != "diag":
            return gap_block(self.means.size, self.gaps)
        return block_rows(2 * self.means.size)

    def _independent(self, x: Float[Array, "rows d"]) -> tuple[Scores, Collector]:
        residuals, present = x.T - self.means[..., None], jnp.ones((1, len(x)))
        peaks = self._log_peaks().sum(1, keepdims=True)
        if self.gaps:
            present = (~jnp.isnan(x.T)).astype(x.dtype)
            residuals, peaks = jnp.where(present, residuals, 0), matmul(self._log_peaks(), present)

        def collect(block: Block) -> Moments:
            moments = Moments.of_shares(
                residuals, (block.y * block.weights)[:, None] * present, "diag"
            )
            return moments.mapped(jnp.ones(()), self.means)

        return peaks - ((residuals * self.whitening[..., None]) ** 2).sum(1) / 2, collect

    def _collect(self, view: Whitened, block: Block) -> Moments:
        weights = block.y * block.weights
        moments = Moments.of_shares(view.residuals, weights[:, None], self.form)
        if self.gaps == 0:
            return moments
        hidden = view.hidden_scatter(weights.sum(0)[None] if self.form == "tied" else weights)
        return moments.replace(scatter=Sum.of(moments.scatter.total + hidden))


class _Expanded(_Pass):
    """Scores and moments are both linear in 1, x and the products of x's cells."""

    def __call__(self, x: Float[Array, "rows d"]) -> tuple[Scores, Collector]:
        cells, ones = (x - self._centre).T, jnp.ones((1, len(x)))
        if self.gaps:
            cells, ones = jnp.where(jnp.isnan(x.T), 0, cells), (~jnp.isnan(x.T)).astype(x.dtype)
        if self.form == "tied":
            cells = matmul(self.whitening[0], cells)
        elif self.form == "full":  # or XLA would transpose x again for each product
            cells = matmul(jnp.eye(len(cells)), cells)
        shifts = range({"tied": 0, "diag": 1, "full": len(cells) // 2 + 1}[self.form])
        features = jnp.concatenate([ones, cells, *(cells * jnp.roll(cells, s, 0) for s in shifts)])
        scores = matmul(self._coefficients(), features)

        def collect(block: Block) -> tuple[Sum, Sum | None]:
            sums = Sum.of(einsum("kn,fn->kf", block.y * block.weights, features))
            if self.form != "tied":
                return sums, None
            return sums, Sum.of(einsum("in,jn->ij", cells * block.weights, cells)[None])

        return scores - (cells**2).sum(0) / 2 if self.form == "tied" else scores, collect

    def suits(self, complete: Bool[Array, ""]) -> ArrayLike:
        offsets = jnp.abs(self.means - self._centre)
        sizes = self._whiten(offsets, jnp.abs(self.whitening)) ** 2
        if self.form == "tied":
            sizes = self._whiten(self.means - self._centre, self.whitening) ** 2
        elif self.form == "full":  # nearly collinear columns make large terms that cancel
            sizes += ((self.whitening / on_diagonal(self.whitening)[:, None]) ** 2).sum(2)
        return (sizes.sum(1).max() < SAFE_SIZE / epsilon()) & super().suits(complete)

    def finish(self, summary: tuple[Sum, Sum | None]) -> tuple[Moments, ArrayLike]:
        columns = self.means.shape[1]
        edges = np.cumsum([columns if self.gaps else 1, columns])
        weight, sums, squares = jnp.split(summary[0].total, edges, 1)
        if summary[1] is not None:
            squares = summary[1].total
        elif self.form == "full":
            squares = squares[:, _product_places(columns)]
        moments = Moments.of_sums(weight, sums, squares)
        spread = on_diagonal(moments.scatter.total)
        accurate = (epsilon() * on_diagonal(squares) <= SAFE_SIZE * spread).all()
        if self.form == "diag":
            return moments.mapped(jnp.ones(()), self._centre), accurate
        offsets, scatter = self.means - self._centre, moments.scatter.total
        if self.form == "tied":
            steps = moments.mean.total - self._whiten(offsets, self.whitening)
        else:
            steps = self._whiten(moments.mean.total - offsets, self.whitening)
            scatter = transform(self.whitening, scatter)
        return Moments(moments.weight, Sum.of(steps), Sum.of(scatter)), accurate

    @property
    def block(self) -> int:
        count, columns = self.means.shape
        return block_rows(4 * count + columns * (columns if self.form == "full" else 6))

    @property
    def _centre(self) -> Float[Array, " d"]:
        """The midrange of the means, which is exact in a constant column."""
        low, high = jax.lax.stop_gradient((self.means.min(0), self.means.max(0)))
        return low + (high - low) / 2

    def _whiten(self, vectors: Float[Array, "K d"], by: Array) -> Float[Array, "K d"]:
        return vectors * by if self.form == "diag" else matmul(by, vectors[..., None])[..., 0]

    def _coefficients(self) -> Float[Array, "K features"]:
        whitened = self._whiten(self.means - self._centre, self.whitening)
        levels = self._log_peaks() - whitened**2 / 2
        levels = levels if self.gaps else levels.sum(1, keepdims=True)
        if self.form == "tied":
            return jnp.hstack([levels, whitened])
        if self.form == "diag":
            return jnp.hstack([levels, whitened * self.whitening, self.whitening**2 / -2])
        count, columns = self.means.shape
        precisions = matmul(self.whitening.mT, self.whitening)
        products = jnp.zeros((count, (columns // 2 + 1) * columns))
        products = products.at[:, _product_places(columns)].add(precisions / -2)
        return jnp.hstack([levels, self._whiten(whitened, self.whitening.mT), products])


def expectations(
    means: Array, whitening: Array, scale: Array, form: Form, gaps: int, rows: int
) -> list[Expectation]:
    count, columns = means.shape

    def way(kind: type[_Pass], gaps: int) -> Expectation:
        return kind(means, whitening, scale, form, gaps)

    if form == "diag":
        ways = [way(_Expanded, min(gaps, 1)), way(_Subtracted, min(gaps, 1))]
    elif 0 < gaps <= columns:
        return [way(_Subtracted, gaps)]
    else:  # if nothing is known of the gaps, there may be none
        ways = [way(_Expanded, 0), *(way(_Subtracted, each) for each in sorted({0, gaps}))]
    pays = rows * means.size >= _WORTH_EXPANDING and (
        form != "full" or columns <= min(8 * count, 64)
    )
    return ways if pays else ways[1:]


def _product_places(columns: int) -> np.ndarray:
    """Return where xᵢ xⱼ lies among the products of x with its rotations."""
    i, j = np.indices((columns, columns))
    places = (i - j) % columns * columns + i
    return np.minimum(places, places.T)
