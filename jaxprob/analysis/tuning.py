"""Minimising a score over positive settings, by its gradient."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxprob.distributions.base import positive

# Each setting stays within e to this power of its start.
_REACH = 12
_STOPPING = {"maxfun": 60, "ftol": 1e-6, "gtol": 1e-3}


def descend(score: Callable[[dict], tuple], start: Mapping[str, Any]) -> tuple[list, list]:
    """Minimise over the settings' logarithms. Return those that were tried, and their results."""
    from scipy.optimize import minimize  # only users of this search pay for the import

    first, unravel = ravel_pytree({name: positive(value, name) for name, value in start.items()})
    evaluate = jax.jit(
        jax.value_and_grad(lambda logs: score(unravel(first * jnp.exp(logs))), has_aux=True)
    )
    tried, results = [], []

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        result, slope = evaluate(logs)
        tried.append(jax.tree.map(lambda leaf: leaf.tolist(), unravel(first * np.exp(logs))))
        results.append(result)
        # Relative to the first loss, the tolerances mean the same in any units.
        unit = abs(float(results[0][0])) / 10 or 1
        value = float(result[0]) / unit
        return value if np.isfinite(value) else 1e6, np.nan_to_num(np.asarray(slope, float)) / unit

    origin, bounds = np.zeros(first.size), [(-_REACH, _REACH)] * first.size
    minimize(objective, origin, jac=True, method="L-BFGS-B", bounds=bounds, options=_STOPPING)
    return tried, results
