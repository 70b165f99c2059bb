"""A Gaussian mixture from a user's parameters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxprob.data.boundary import Data
from jaxprob.data.columns import SPHERICAL, Group
from jaxprob.data.labels import Labels
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.distributions.base import finite, floats, not_negative, positive
from jaxprob.distributions.gaussian import Gaussian
from jaxprob.generative.gaussians import Gaussians
from jaxprob.numerics.linalg import invert_lower, unit_lower
from jaxprob.numerics.safe import floored_log
from jaxprob.numerics.tracing import is_traced

# Each covariance's form, and the kind of its columns if they are independent.
COVARIANCES = {
    "full": ("full", None),
    "tied": ("tied", None),
    "diag": ("diag", "gaussian"),
    "spherical": ("diag", SPHERICAL),
}


def read_covariance(covariance: Any) -> tuple[Any, str | None]:
    if not isinstance(covariance, str) or covariance not in COVARIANCES:
        raise ValueError(f"covariance must be one of {list(COVARIANCES)}, not {covariance!r}.")
    return COVARIANCES[covariance]


def read_gaussians(
    means: Any, covariances: Any, proportions: Any, covariance: str
) -> tuple[Units, Schema, Array, Gaussians]:
    """Return a mixture's units, schema, logits and components."""
    form, kind = read_covariance(covariance)
    means = finite(means, "means")
    if means.ndim != 2 or means.size == 0:
        raise ValueError(f"means must have shape (components, columns), not {means.shape}.")
    count, columns = means.shape
    log_scales, shear = _read_spread(covariances, covariance, count, columns)
    shares = not_negative(np.ones(count) if proportions is None else proportions, "proportions")
    if shares.shape != (count,) or not (is_traced(shares) or shares.any()):
        raise ValueError(f"proportions must be {count} numbers, not all zero; got {proportions}.")

    groups = () if kind is None else (Group(kind, range(columns)),)
    schema = Schema(Labels.positions(count), columns, None, groups)
    xp = jnp if is_traced(means) or is_traced(log_scales) else np
    reach = xp.exp(xp.asarray(log_scales))
    units = Data(xp.vstack([means - reach, means + reach]), None, None, schema).choose_units()
    means = floats((means - xp.asarray(units.origin, float).sum(0)) / xp.asarray(units.scale))
    log_scales -= jnp.log(units.scale)[: log_scales.shape[1]]
    family = Gaussians(means, log_scales, shear, form, False, kind == SPHERICAL)
    return units, schema, floored_log(floats(shares / shares.sum())), family


def _read_spread(values: Any, covariance: str, count: int, columns: int) -> tuple[Array, Any]:
    shapes = {"full": (count, columns, columns), "tied": (columns, columns)}
    shape = (shapes | {"diag": (count, columns), "spherical": (count,)})[covariance]
    values = finite(values, "covariances")
    if values.ndim == 0:
        values = values * np.broadcast_to(np.eye(columns) if covariance in shapes else 1, shape)
    if values.shape != shape:
        raise ValueError(
            f"covariances has shape {values.shape}, but covariance={covariance!r} needs {shape}."
        )
    if covariance not in shapes:
        return jnp.log(positive(values**0.5, "the root of covariances")).reshape(count, -1), None
    lone = Gaussian(np.zeros(columns), covariance=values.reshape(-1, columns, columns))
    return lone.log_scales, _inverse_shear(lone.shear)


@jax.jit
def _inverse_shear(shear: Array) -> Array:
    return jnp.tril(invert_lower(unit_lower(shear)), -1)
