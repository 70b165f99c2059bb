"""K kernel density estimates: of the columns jointly, or of each alone."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block, block_rows, kernel_tile
from jaxprob.distributions.sampling import draw_from_segments
from jaxprob.generative.family import Family, Scale
from jaxprob.numerics.groups import Tiles, group_sums
from jaxprob.numerics.kernels import Kernel, Points, Smoother, kernel_noise, rule_bandwidths
from jaxprob.numerics.module import replace_all
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import Sum
from jaxprob.priors import AnyPrior, Priors


class Smoothing(NamedTuple):
    """How a recipe asks for kernels. With no `rule`, the bandwidths are given."""

    kernel: Kernel = "gaussian"
    rule: str | None = "scott"
    shared: bool = False


class _Scores(Scorer):
    family: "Kernels"
    scale: Scale
    ignored: Array
    leave_out: bool = eqx.field(static=True, default=False)

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        x = jnp.where(self.ignored & jnp.isfinite(x), jnp.nan, x)
        return self.family.factor_scores(x, self.scale, self.leave_out).sum(1)


class Kernels(Family):
    """Each component is a product of F estimates: one of all d columns, or d of one each.

    Factor f of component k uses the points and bandwidths of class `sources[k, f]`. That is its
    own class, unless that has no value there.
    """

    log_bandwidths: Float[Array, "#classes d"]
    points: Points
    sources: Float[Array, "K F"]
    classes: int = eqx.field(static=True)
    joint: bool = eqx.field(static=True)
    smoothing: Smoothing = eqx.field(static=True)

    @classmethod
    def blank(cls, count: int, columns: int, joint: bool, smoothing: Smoothing) -> Self:
        points: Any = None  # they come with the rows
        sources = jnp.tile(jnp.arange(count, dtype=float)[:, None], 1 if joint else columns)
        log_bandwidths = jnp.zeros((1 if smoothing.shared else count, columns))
        return cls(log_bandwidths, points, sources, count, joint, smoothing)

    def with_points(self, block: Block) -> Self:
        count = len(self.sources)
        tiles = Tiles.sort(block.y, count, kernel_tile())
        deal = jax.vmap(lambda x: Points.deal(x, block.weights, tiles, count))
        points = deal(self._by_factor(block.x))
        present = jax.vmap(lambda own: own.class_sums(own.weights.sum(1), count))(points).T > 0
        heaviest = (present * group_sums(block.weights, block.y, count)[:, None]).argmax(0)
        sources = jnp.where(present, jnp.arange(count)[:, None], heaviest).astype(float)
        own = (
            self.log_bandwidths if self.smoothing.shared else self._of_sources(self.log_bandwidths)
        )
        return self.replace(log_bandwidths=own, points=points, sources=sources, classes=count)

    def collect(self, block: Block) -> tuple[Moments, Sum]:
        count, weights = len(self.sources), block.weights
        moments = Moments.collect(block.x, block.y, weights, count, "diag", not self.joint)
        squares = weights[:, None] ** 2 * ~jnp.isnan(block.x)
        return moments, Sum.of(group_sums(squares, block.y, count))

    def estimate(self, summary: tuple[Moments, Sum], prior: Priors, scale: Scale) -> Estimate:
        kernel, rule, shared = self.smoothing
        family, (moments, squares) = self, summary
        if rule is not None:
            found = rule_bandwidths(moments, squares.total, rule, kernel, self._width, shared)
            family = self.replace(log_bandwidths=jnp.log(found))
        # The likelihood takes a pass of its own, over pairs of rows.
        return Estimate(family, jnp.zeros(()), Status.IMPRECISE.when(moments.blurred()))

    def scorer(self) -> Scorer:
        return self._relative()

    def density(self, scale: Scale) -> _Scores:
        return _Scores(self, scale, np.zeros(scale.shape, bool))  # pyright: ignore[reportArgumentType]

    def factor_scores(self, x: Array, scale: Scale, leave_out: bool) -> Float[Array, "K F n"]:
        def score(parts: tuple[Points, Array, Smoother, Array]) -> Scores:
            points, x, smoother, sources = parts
            return points.log_density(x, smoother, leave_out)[sources]

        parts = self.points, self._by_factor(x), self._smoothers(scale), self._sources.T
        return jax.lax.map(score, parts).swapaxes(0, 1)

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        if self.joint and x.shape[1] > 1:
            return super().column_scores(x)
        x = jnp.where(self._relative().ignored, jnp.nan, x)
        return self.factor_scores(x, jnp.ones(x.shape[1]), False).mT

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        def pick(points: Points, sources: Array, key: PRNGKeyArray) -> Array:
            size = points.weights.shape[1]
            firsts, ends = (jnp.searchsorted(points.owners, sources + past) for past in (0, 1))
            chosen = draw_from_segments(key, points.weights.ravel(), firsts * size, ends * size)
            return points.values[chosen // size, :, chosen % size]

        noise_key, *_ = keys = jax.random.split(key, self.sources.shape[1] + 1)
        centres = jax.vmap(pick)(self.points, self._sources[components].T, keys[1:])
        return self._blurred(
            noise_key, centres.swapaxes(0, 1).reshape(len(components), -1), components
        )

    def fill(self, x: Float[Array, "n d"], shares: Scores, gaps: int, key: Any) -> Array:
        if not self.joint:
            return super().fill(x, shares, gaps, key)
        keys = (None, None) if key is None else jax.random.split(key)
        points, smoother = self._only_factor()
        centres = points.centres(x, smoother, keys[0])[self._sources[:, 0]]
        filled = (shares[:, None] * centres).sum(0).T
        return filled if keys[1] is None else self._blurred(keys[1], filled, shares.argmax(0))

    def count_parameters(self) -> int:
        raise TypeError("A kernel estimate has no count of parameters. Use jp.cross_validate.")

    def keep(self, columns: np.ndarray) -> Self:
        kept = self.replace(log_bandwidths=self.log_bandwidths[:, columns])
        if self.joint:
            return kept.replace(
                points=self.points._replace(values=self.points.values[:, :, columns])
            )
        points = jax.tree.map(lambda leaf: leaf[columns], self.points)
        return kept.replace(points=points, sources=self.sources[:, columns])

    def given(self, row: Float[Array, " d"], columns: np.ndarray) -> Self:
        if not self.joint:
            return self.keep(columns)
        points, smoother = self._only_factor()
        weights = points.given(row, smoother).weights[None]
        return self.replace(points=self.points._replace(weights=weights)).keep(columns)

    def take(self, components: Int[Array, " K"]) -> Self:
        return self.replace(sources=self.sources[components])

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> Self:
        times, plus = (self._by_factor(each[None])[..., None] for each in (stretch, shift))
        points = self.points._replace(values=self.points.values * times + plus)
        return self.replace(log_bandwidths=self.log_bandwidths + jnp.log(stretch), points=points)

    def is_reached_by(self, prior: AnyPrior) -> bool:
        return False

    def with_default(self, prior: Priors, summary: Any, scale: Scale) -> Priors:
        return prior

    def movable(self) -> Self:
        return self.replace(log_bandwidths=True, points=False, sources=False)

    def shown(self, name: str, scale: Scale) -> Any:
        if name == "bandwidths":
            return jnp.exp(self._of_sources(self.log_bandwidths)) * scale
        if name != "means":
            return super().shown(name, scale)
        means = jax.vmap(lambda points: points.means(self.classes))(self.points)
        return self._of_sources(means.swapaxes(0, 1).reshape(self.classes, -1))

    @property
    def collecting_block(self) -> int:
        return block_rows(self.log_bandwidths.shape[-1])

    @property
    def scoring_block(self) -> int:
        count, factors = self.sources.shape[-2:]
        return block_rows(max(4 * self.points.weights.shape[-1], count * factors))

    @property
    def _sources(self) -> Int[Array, "K F"]:
        return self.sources.astype(jnp.int32)

    @property
    def _width(self) -> int:
        return self.log_bandwidths.shape[1] if self.joint else 1

    def _by_factor(self, values: Float[Array, "n d"]) -> Float[Array, "F n width"]:
        return values.reshape(len(values), -1, self._width).swapaxes(0, 1)

    def _of_sources(self, values: Float[Array, "#classes d"]) -> Float[Array, "K d"]:
        values = jnp.broadcast_to(values, (self.classes, values.shape[1]))
        return values[self._sources, jnp.arange(values.shape[1])]

    def _smoothers(self, scale: Scale) -> Smoother:
        bandwidths = jnp.broadcast_to(jnp.exp(self.log_bandwidths), (self.classes, len(scale)))
        scales = self._by_factor(scale[None])[:, 0]
        return Smoother(self._by_factor(bandwidths), scales, self.smoothing.kernel)

    def _only_factor(self) -> tuple[Points, Smoother]:
        both = self.points, self._smoothers(jnp.ones(self._width))
        return jax.tree.map(lambda leaf: leaf[0], both)

    def _blurred(self, key: PRNGKeyArray, centres: Array, components: Array) -> Array:
        bandwidths = self.shown("bandwidths", jnp.ones(centres.shape[1]))[components]
        return centres + bandwidths * kernel_noise(key, centres.shape, self.smoothing.kernel)

    @jax.jit
    def _relative(self) -> _Scores:
        """Ignore a column that is alike in all classes, where a far value would drown the rest."""
        values, used = self.points.values, self.points.weights[:, :, None] > 0
        low = values.min((1, 3), where=used, initial=jnp.inf).ravel()
        constant = low == values.max((1, 3), where=used, initial=-jnp.inf).ravel()
        own = self._of_sources(self.log_bandwidths)
        return _Scores(self, jnp.ones_like(low), constant & (own == own[0]).all(0))


def leaving_out(scorer: Scorer) -> Scorer:
    """Make a scorer's kernels leave out the points that equal a row."""
    return replace_all(scorer, _Scores, leave_out=True)
