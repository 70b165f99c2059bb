"""The cumulative link: P(y ≤ k) = F(cutpoints[k] - output)."""

from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr, logit, ndtri
from jaxtyping import Array, Bool, Float

from jaxprob.conditional.links import Link, log_sigmoid
from jaxprob.numerics.linalg import matmul
from jaxprob.numerics.safe import LOGIT_FLOOR
from jaxprob.numerics.tracing import epsilon


class _Interval(NamedTuple):
    """A level's stretch of the latent noise. An end that it lacks holds a harmless number.

    `log_share` is log(1 - exp(-width)), or 0 for a level with one end.
    """

    lower: Array
    upper: Array
    log_share: Array
    has_lower: Bool[Array, "..."]
    has_upper: Bool[Array, "..."]


class OrdinalLink(Link):
    """The first cut-point is 0, and the others follow at `exp(log_gaps)`, so any values are valid.

    A level whose entry in `present` is 0 had no rows, and has no width.
    """

    log_gaps: Float[Array, " K-2"]
    present: Float[Array, " K"]
    noise: str = eqx.field(static=True)
    convex: ClassVar[bool] = True

    @classmethod
    def even(cls, classes: int, noise: str) -> Self:
        return cls(jnp.zeros(max(classes - 2, 0)), jnp.ones(classes), noise)

    @property
    def cutpoints(self) -> Float[Array, " K-1"]:
        _, upper, _, has_lower, has_upper = self._levels()
        return jnp.where(
            has_lower[..., 1:], jnp.where(has_upper, upper, jnp.inf)[..., :-1], -jnp.inf
        )

    def width(self, classes: int) -> int:
        return 1

    def logits(self, outputs: Float[Array, "1 n"]) -> Float[Array, "K n"]:
        levels = _Interval(*(each[:, None] for each in self._levels()))
        logs = self._log_mass(levels, outputs)
        return jnp.where(self.present[:, None] > 0.5, logs, LOGIT_FLOOR + 0 * outputs)

    def log_prob(self, outputs: Float[Array, "1 n"], y: Array) -> Float[Array, " n"]:
        # A gather would do, but its gradient is a scatter, which is slower than a product.
        own = jax.nn.one_hot(y, len(self.present), axis=0)
        picked = matmul(jnp.stack([*self._levels(), self.present]), own)
        level = _Interval(*picked[:3], *(picked[3:5] > 0.5))
        return jnp.where(picked[5] > 0.5, self._log_mass(level, outputs[0]), LOGIT_FLOOR)

    def neutral(self, class_weights: Float[Array, " K"]) -> tuple[Self, Float[Array, " 1"]]:
        below = (jnp.cumsum(class_weights) / class_weights.sum())[:-1]
        cuts = _QUANTILES[self.noise](below.clip(1e-30, 1 - epsilon()))
        link = self.for_classes(class_weights)
        log_gaps = jnp.where(link._inner[1:-1], jnp.log(jnp.maximum(jnp.diff(cuts), 1e-6)), 0)
        return link.replace(log_gaps=log_gaps), -cuts[(below > 0).argmax(), None]

    def for_classes(self, class_weights: Float[Array, " K"]) -> Self:
        return self.replace(present=(class_weights != 0).astype(self.present.dtype))

    def movable(self) -> Self:
        return self.replace(log_gaps=True, present=False)

    def count_parameters(self) -> Array:
        return self._inner.sum()

    @property
    def _ends(self) -> tuple[Array, Array]:
        """Whether each level has another below it, and above it."""
        present = (self.present > 0.5).astype(int)
        running = jnp.cumsum(present, -1)
        return running > present, running < running[..., -1:]

    @property
    def _inner(self) -> Bool[Array, " K"]:
        has_lower, has_upper = self._ends
        return has_lower & has_upper & (self.present > 0.5)

    def _levels(self) -> _Interval:
        logs = jnp.pad(self.log_gaps, [(0, 0)] * (self.log_gaps.ndim - 1) + [(1, 1)])
        logs = jnp.where(self._inner, logs.clip(-30, 30), 0)
        widths = jnp.exp(logs) * self._inner
        upper = jnp.cumsum(widths, -1)
        shares = jnp.where(self._inner, _log_hazard_share(logs), 0)
        return _Interval(upper - widths, upper, shares, *self._ends)

    def _log_mass(self, level: _Interval, outputs: Array) -> Array:
        moved = level._replace(lower=level.lower - outputs, upper=level.upper - outputs)
        return _LOG_MASSES[self.noise](moved)


def _logistic_mass(level: _Interval) -> Array:
    above = jnp.where(level.has_lower, log_sigmoid(-level.lower), 0)
    return above + jnp.where(level.has_upper, log_sigmoid(level.upper), 0) + level.log_share


def _normal_mass(level: _Interval) -> Array:
    """Reflect an interval into the lower tail, where the two ends' masses do not cancel."""
    lower, upper, log_share, has_lower, has_upper = level
    flip = ~has_upper | (has_lower & (lower + upper > 0))
    near, far = jnp.where(flip, -lower, upper), jnp.where(flip, -upper, lower)
    head = log_ndtr(near)
    # The slope of log Φ is convex, so its value in the middle bounds a gap that rounding may hide.
    least = jnp.exp(log_share) * jnp.maximum(-(near + far) / 2, 0.5) * jnp.where(near < 1, 0.9, 0)
    gap = jnp.maximum(head - log_ndtr(far), jax.lax.stop_gradient(least) + 1e-12)
    rest = jnp.log(-jnp.expm1(-jnp.where(has_lower & has_upper, gap, 1e3)))
    return jnp.where(has_lower | has_upper, head, 0) + rest


def _gumbel_mass(level: _Interval) -> Array:
    lower, upper, log_share, has_lower, has_upper = level
    # Far out, a straight line stands in for an exponential that would overflow.
    capped = jnp.minimum(lower, 40)
    survives = -jnp.exp(capped) * (1 + (lower - capped))
    fails = _log_hazard_share(upper + log_share)
    return jnp.where(has_lower, survives, 0) + jnp.where(has_upper, fails, 0)


def _log_hazard_share(log_hazard: Array) -> Array:
    """Return log(1 - exp(-exp(log_hazard)))."""
    hazard = jnp.exp(log_hazard.clip(-36, 4))
    large = jnp.log1p(-jnp.exp(-jnp.maximum(hazard, 0.5)))
    return jnp.where(
        hazard > 1, large, jnp.log(-jnp.expm1(-hazard)) + jnp.minimum(log_hazard + 36, 0)
    )


_LOG_MASSES = {"logit": _logistic_mass, "probit": _normal_mass, "cloglog": _gumbel_mass}
_QUANTILES = {"logit": logit, "probit": ndtri, "cloglog": lambda p: jnp.log(-jnp.log1p(-p))}
NOISES = tuple(_LOG_MASSES)
