"""Special functions, arranged so that large terms cancel in algebra and not in float32."""

import math

import jax.numpy as jnp
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array

from jaxprob.numerics.safe import safe_log

# From here up, the asymptotic series below are right to float64's precision.
_LARGE = 16


def weighted_log(weights: Array, logs: Array) -> Array:
    """Return weights · logs, with 0 · log 0 = 0 in both the value and the gradient."""
    return weights * jnp.where((weights == 0) & jnp.isinf(logs), 0, logs)


def log_gamma_density(shape: Array, x: Array, log_x: Array) -> Array:
    """Return (shape - 1) log x - x - log Γ(shape), by Stirling's series for a large shape."""
    large = (shape >= _LARGE) & (log_x > -jnp.inf)
    direct = weighted_log(shape - 1, log_x) - x - gammaln(shape)
    shape, log_x = jnp.where(large, shape, _LARGE), jnp.where(large, log_x, 0)
    excess = (x - shape) / shape
    near = jnp.abs(excess) < 0.5
    log_ratio = jnp.where(near, jnp.log1p(jnp.where(near, excess, 0)), log_x - jnp.log(shape))
    peak = jnp.log(shape / (2 * math.pi)) / 2 - _stirling_error(shape)
    return jnp.where(large, peak - log_x - shape * (excess - log_ratio), direct)


def log_poisson(count: Array, rate: Array) -> Array:
    return log_gamma_density(count + 1, rate, safe_log(rate))


def log_multinomial(counts: Array, log_probs: Array) -> Array:
    """Return the log probability of counts on the last axis, given their total."""
    total = counts.sum(-1)
    scale = jnp.maximum(total, 1)
    rates, log_rates = scale[..., None] * jnp.exp(log_probs), jnp.log(scale)[..., None] + log_probs
    return log_gamma_density(counts + 1, rates, log_rates).sum(-1) - log_poisson(total, scale)


def log_poisson_peak(count: Array) -> Array:
    """Return `log_poisson(count, count)` for whole numbers, with no call to `gammaln`."""
    large = jnp.maximum(count, _LARGE)
    result = -jnp.log(2 * math.pi * large) / 2 - _stirling_error(large)
    for small in range(_LARGE):
        exact = small * math.log(max(small, 1)) - small - math.lgamma(small + 1)
        result = jnp.where(count == small, exact, result)
    return result


def poisson_divergence(ours: Array, theirs: Array) -> Array:
    """Return the KL divergence between Poissons of these rates."""
    base = jnp.where(ours == 0, 1, ours)
    near = jnp.abs(theirs - ours) < ours / 2
    close = jnp.log1p(jnp.where(near, (theirs - ours) / base, 0))
    return (theirs - ours) - weighted_log(ours, jnp.where(near, close, safe_log(theirs / base)))


def digamma_minus_log(value: Array) -> Array:
    inverse = 1 / jnp.maximum(value, _LARGE)
    coefficients = jnp.array([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0])
    series = -inverse / 2 - jnp.polyval(coefficients, inverse**2)
    return jnp.where(value > _LARGE, series, digamma(value) - jnp.log(value))


def _stirling_error(value: Array) -> Array:
    square = 1 / value**2
    tail = 1 / 1260 - square * (1 / 1680 - square / 1188)
    return (1 / 12 - square * (1 / 360 - square * tail)) / value
