"""The kernel density estimate."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.data.blocks import Block, block_rows, kernel_tile
from jaxprob.data.boundary import Data, read
from jaxprob.data.labels import Labels
from jaxprob.data.matrix import read_table
from jaxprob.data.rows import DeviceRows
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.distributions.base import Distribution, Shape, checked
from jaxprob.distributions.sampling import invert_cdf
from jaxprob.numerics.groups import Tiles
from jaxprob.numerics.kernels import (
    UNIT_BANDWIDTH,
    Kernel,
    Points,
    Smoother,
    kernel_noise,
    rule_bandwidths,
)
from jaxprob.numerics.moments import Moments
from jaxprob.numerics.tracing import is_traced


class KDE(Distribution):
    """A mixture of product kernels, one on each of the `points`: numbers (n,) or vectors (n, d).

    `bandwidth` is "scott", "silverman", a number, or one for each column. The recipe `kde` gives
    the same density as a model, which can also choose its bandwidths, and take missing cells.

    >>> jp.KDE(x[:, 0], 0.2).log_prob([5.0, 6.0]).shape
    (2,)
    """

    points: Points
    log_bandwidths: Float[Array, "1 d"]
    units: Units
    kernel: Kernel = eqx.field(static=True)
    scalar: bool = eqx.field(static=True)

    def __init__(
        self,
        points: Any,
        bandwidth: Any = "scott",
        kernel: Kernel = "gaussian",
        *,
        weights: Any = None,
    ) -> None:
        rule, given = read_bandwidth(bandwidth, kernel, ("scott", "silverman"))
        self.kernel, self.scalar = kernel, np.ndim(points) == 1
        data = _read(_as_array(points)[:, None] if self.scalar else points, weights)
        if len(data.x) == 0 or (data.known_weights is not None and not data.weights.any()):
            raise ValueError("A KDE needs at least one point with weight.")
        if given is not None and given.shape not in ((), (data.schema.columns,)):
            raise ValueError(f"bandwidth must be a number, or {data.schema.columns} of them.")
        data.check_values()
        self.units = data.choose_units()
        self.points, self.log_bandwidths = _place(
            data.rows(self.units).resident(), self.units, given, rule, kernel
        )

    @property
    def batch_shape(self) -> Shape:
        return ()

    @property
    def event_shape(self) -> Shape:
        return () if self.scalar else self.log_bandwidths.shape[-1:]

    @property
    def bandwidth(self) -> Array:
        return (jnp.exp(self.log_bandwidths) * self.units.scale).reshape(self.event_shape)

    @property
    def mean(self) -> Array:
        return self.units.restore(self.points.means(1)).reshape(self.event_shape)

    @property
    def mode(self) -> Array:
        raise TypeError("The mode of a KDE has no closed form.")

    def log_prob(self, x: Any) -> Float[Array, "..."]:
        """Return log p(x), converting x before it is narrowed."""
        x = _as_array(x)
        batch = x.shape[: x.ndim - len(self.event_shape)]
        if x.shape != batch + self.event_shape:
            raise ValueError(f"x has shape {x.shape}, which must end in {self.event_shape}.")
        data = _read(x.reshape(-1, math.prod(self.event_shape)), None)
        block = block_rows(4 * self.points.weights.shape[1])
        logs, _ = data.unchecked_rows(self.units).map(_score, self, block=block)
        return jax.device_put(logs.reshape(batch))

    def _log_prob(self, x: Array) -> Array:
        return self.log_prob(x)

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        point_key, noise_key = jax.random.split(key)
        size = self.points.weights.shape[1]
        chosen = invert_cdf(point_key, self.points.weights.ravel(), (math.prod(shape),))
        centres = self.points.values[chosen // size, :, chosen % size]
        noise = kernel_noise(noise_key, centres.shape, self.kernel) * jnp.exp(self.log_bandwidths)
        return self.units.restore(centres + noise).reshape(shape + self.event_shape)


def read_bandwidth(bandwidth: Any, kernel: Any, rules: tuple[str, ...]) -> tuple[str | None, Any]:
    """Return the rule that is asked for, or else the bandwidths that are given."""
    if not isinstance(kernel, str) or kernel not in UNIT_BANDWIDTH:
        raise ValueError(f"kernel must be one of {list(UNIT_BANDWIDTH)}, not {kernel!r}.")
    if bandwidth is not None and not isinstance(bandwidth, str):
        return None, checked(
            bandwidth, "bandwidth", lambda h: (h > 0) & (h < np.inf), "finite and positive"
        )
    if bandwidth not in rules:
        raise ValueError(
            f"bandwidth must be positive numbers or one of {rules}, not {bandwidth!r}."
        )
    return bandwidth, None


def _as_array(values: Any) -> Any:
    return values if is_traced(values) else np.asarray(values)


def _read(x: Any, weights: Any) -> Data:
    table = read_table(x)
    schema = Schema(Labels.positions(1), table.cells.shape[1], None)
    return read(table, None, weights, schema)


@jax.jit(static_argnums=(3, 4))
def _place(rows: DeviceRows, units: Units, given: Any, rule: str | None, kernel: Kernel) -> tuple:
    x, y, weights, *_ = rows.whole()
    points = Points.deal(x, weights, Tiles.sort(y, 1, kernel_tile()), 1)
    if rule is None:
        return points, jnp.log(given / units.scale)[None]
    moments = Moments.collect(x, y, weights, 1, "diag")
    found = rule_bandwidths(moments, (weights**2).sum(), rule, kernel, x.shape[1], False)
    return points, jnp.log(found)


def _score(density: KDE, block: Block) -> tuple[Array, None]:
    smoother = Smoother(jnp.exp(density.log_bandwidths), density.units.scale, density.kernel)
    logs = density.points.log_density(block.x, smoother)[0]
    logs = jnp.where(jnp.isinf(block.x).any(1), -jnp.inf, logs)
    return jnp.where(jnp.isnan(block.x).any(1), jnp.nan, logs), None
