"""Information criteria."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.classifier import Classifier
from jaxprob.numerics.tracing import is_traced
from jaxprob.objectives import log_likelihood


def aic(model: Classifier, x: Any, y: Any = None, *, weights: Any = None) -> Float[Array, ""]:
    """Return -2 log-likelihood + 2 · free parameters. Lower is better."""
    return _deviance(model, x, y, weights) + 2 * model.count_parameters()


def bic(model: Classifier, x: Any, y: Any = None, *, weights: Any = None) -> Float[Array, ""]:
    """Return -2 log-likelihood + log(n) · free parameters, where n is the total weight.

    >>> [round(float(jp.bic(jp.fit(jp.gmm(k), x)[0], x))) for k in (1, 2)]
    [830, 574]
    """
    deviance = _deviance(model, x, y, weights)
    if weights is None:
        return (
            deviance
            + np.log(x.shape[0] if hasattr(x, "shape") else len(x)) * model.count_parameters()
        )
    total = weights.sum() if is_traced(weights) else np.asarray(weights, float).sum()
    return deviance + jnp.log(total) * model.count_parameters()


def _deviance(model: Classifier, x: Any, y: Any, weights: Any) -> Float[Array, ""]:
    if not isinstance(model, Classifier):
        raise TypeError(f"model must be a fitted model, not {type(model).__name__}.")
    return -2 * log_likelihood(model, x, y, weights=weights)
