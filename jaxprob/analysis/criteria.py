"""Information criteria."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprob.classifier import Classifier
from jaxprob.objectives import likelihood_of, read_scored


def aic(model: Classifier, x: Any, y: Any = None, *, weights: Any = None) -> Float[Array, ""]:
    """Return -2 log-likelihood + 2 · free parameters. Lower is better."""
    return _deviance(model, x, y, weights)[0] + 2 * model.count_parameters()


def bic(model: Classifier, x: Any, y: Any = None, *, weights: Any = None) -> Float[Array, ""]:
    """Return -2 log-likelihood + log(n) · free parameters, where n is the total weight.

    >>> [round(float(jp.bic(jp.fit(jp.gmm(k), x)[0], x))) for k in (1, 2)]
    [830, 574]
    """
    deviance, weight = _deviance(model, x, y, weights)
    return deviance + jnp.log(1.0 * weight) * model.count_parameters()


def _deviance(model: Classifier, x: Any, y: Any, weights: Any) -> tuple[Float[Array, ""], Any]:
    """Return -2 log-likelihood, and the total weight."""
    data = read_scored(model, x, y, weights, conditional=False)
    return -2 * likelihood_of(model, data), data.total_weight()
