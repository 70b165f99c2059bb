"""The origin and scale in which a model sees each column."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.numerics.module import Module, cached
from jaxprob.numerics.tracing import float_type, is_traced

# Multiples of the golden ratio spread a sample evenly, whatever period the rows have.
_SAMPLE_POSITIONS = (np.arange(32) * (np.sqrt(5) - 1) / 2) % 1
_SAMPLE_GROUPS = 4
# A column is left as it is unless its offset would cost 6 bits, or its squares could overflow.
_LARGE_OFFSET = 64
_LARGE_EXPONENT = 20


class Units(Module):
    """The map from a user's x to a model's: (x - origin) / scale.

    It is applied before float64 or int64 input is narrowed, so no column loses its spread. The
    origin is the sum of two floats, to hold a float64; the scale is a power of two, to be exact.
    A real y has `target` units, which standardise it.
    """

    origin: Float[Array, "2 d"]
    scale: Float[Array, " d"]
    target: "Units | None" = None

    @classmethod
    def plain(cls, columns: int) -> "Units":
        return _plain(columns, float_type())

    def only(self, columns: Any) -> "Units":
        """Leave all other columns as they are."""
        xp = jnp if is_traced(self.scale) else np
        kept = np.isin(np.arange(len(self.scale)), columns)
        parts: Any = xp.where(kept, self.origin, 0), xp.where(kept, self.scale, 1)
        return Units(*parts)

    def alike(self) -> "Units":
        """Give every column the largest scale."""
        return Units(self.origin, 0 * self.scale + self.scale.max())

    def keep(self, columns: Any) -> "Units":
        return Units(self.origin[:, columns], self.scale[columns])

    @classmethod
    def choose(cls, x: Any, weights: Any) -> "Units":
        """Choose units from a few of the rows that have weight. A handful may be wild."""
        dtype = float_type()
        if len(x) == 0:
            return _plain(x.shape[1], dtype)
        with _IGNORE_ERRORS():
            if not isinstance(x, np.ndarray):
                return _device_units(x, weights)
            if is_traced(weights):
                return _device_units(x.astype(dtype, copy=False), weights)
            origin, scale = _locate(np, _host_sample(x, weights))
            if not origin.any() and (scale == 1).all():
                return _plain(x.shape[1], dtype)
            rounded = origin.astype(dtype)
            parts: Any = np.array([rounded, origin - rounded], dtype), scale.astype(dtype)
        return cls(*parts)

    @classmethod
    def standardising(cls, y: Any, weights: Any) -> "Units":
        """Return the units in which one column has mean 0 and variance 1."""
        xp: Any = jnp if is_traced(y) or is_traced(weights) else np
        y, heaviest = xp.asarray(y, float), 0 if weights is None else weights.argmax()

        def finite(value: Any) -> Any:
            return xp.nan_to_num(value, posinf=0, neginf=0)  # a bad y is named later

        def average(values: Any) -> Any:
            if weights is None:
                return finite(values.mean())
            return finite((xp.where(weights > 0, values, 0) * (weights / weights.sum())).sum())

        with _IGNORE_ERRORS():
            first = finite(y[heaviest])
            y = y - first
            y -= (mean := average(y))
            spread, rounded = xp.sqrt(average(y * y)), (first + mean).astype(float_type())
            origin = xp.array([[rounded], [(first - rounded) + mean]])
            parts = [
                own.astype(float_type()) for own in (origin, xp.where(spread > 0, spread, 1)[None])
            ]
        return cls(*(jax.lax.stop_gradient(parts) if xp is jnp else parts))

    def apply(self, x: Float[Array, "n d"], residue: Array | None = None) -> Float[Array, "n d"]:
        """Convert x, of which `residue` holds the digits that narrowing dropped."""
        origin, scale = jax.lax.stop_gradient((self.origin, self.scale))
        low = origin[1] if residue is None else origin[1] - residue
        return ((x - origin[0]) - low) * (1 / scale)

    def apply_on_host(self, x: np.ndarray, out: np.ndarray) -> None:
        """Convert x in its own precision, and write it to `out`."""
        origin, scale = self._on_host()
        if origin is None:
            if x.dtype.itemsize <= out.dtype.itemsize:
                out[...] = x
                return
            origin = 0
        with _IGNORE_ERRORS():
            if x.dtype.kind in "iu" and np.any(abs(origin) > 2**52):
                low = x % 2048  # float64 holds the rest exactly
                x, origin = (x - low) - origin, -1.0 * low
            if scale is None:
                np.subtract(x, origin, out=out, casting="unsafe")
            else:
                np.divide(x - origin, scale, out=out, casting="unsafe")

    def standardise(self, y: Any) -> Any:
        """Convert one column, on the host if nothing is traced."""
        if is_traced(y) or is_traced(self.scale):
            rounded = y.astype(float_type())
            residue = None if is_traced(y) else (y - rounded)[:, None]
            return self.apply(rounded[:, None], residue)[:, 0]
        converted = np.empty((len(y), 1), self.scale.dtype)
        self.apply_on_host(y[:, None], converted)
        return converted[:, 0]

    def restore(self, x: Float[Array, "... n d"]) -> Float[Array, "... n d"]:
        """Convert back to the user's units."""
        origin, scale = jax.lax.stop_gradient((self.origin, self.scale))
        return (x * scale[..., None, :] + origin[..., 1:, :]) + origin[..., :1, :]

    def restore_on_host(self, x: np.ndarray) -> np.ndarray:
        """Convert back in float64."""
        restored = x * np.asarray(self.scale, float)
        restored += np.asarray(self.origin, float).sum(0)
        return restored

    def map_to(self, other: "Units") -> tuple[Float[Array, " d"], Float[Array, " d"]]:
        """Return the stretch and the shift that take x from these units to the other's."""
        shift = (self.origin - other.origin).sum(0)
        return jax.lax.stop_gradient((self.scale / other.scale, shift / other.scale))

    @property
    def offset(self) -> Float[Array, " d"]:
        """The origin, in multiples of the scale."""
        return jax.lax.stop_gradient(self.origin.sum(-2) / self.scale)

    @property
    def is_plain(self) -> bool:
        return self._on_host()[0] is None

    @cached
    def _on_host(self) -> tuple[Any, Any]:
        origin, scale = np.asarray(self.origin, float).sum(0), np.asarray(self.scale)
        if (scale != 1).any():
            return origin, scale
        return origin if origin.any() else None, None


_IGNORE_ERRORS = functools.partial(np.errstate, all="ignore")  # bad cells are named later


def refuse_lost_digits(column: np.ndarray, name: str, bits: int) -> None:
    """Raise an error if keeping only so many bits would blur a column of integers."""
    if column.dtype.kind in "iu" and len(column):
        sample = column[sample_rows(len(column), None)]
        low, high = int(sample.min()), int(sample.max())
        if 0 < high - low < abs(high) >> (bits - 12) and abs(high) >> bits:
            raise ValueError(
                f"x varies by only {high - low} around {high} in {name}, which floats cannot "
                "hold. Subtract a constant from that column first."
            )


def has_large_offset(x: np.ndarray) -> bool:
    """Tell whether narrowing x as it stands could blur a column."""
    with _IGNORE_ERRORS():
        return len(x) > 0 and _locate(np, _host_sample(x, None))[0].any()


@functools.cache
def _plain(columns: int, dtype: np.dtype) -> Units:
    parts: Any = np.zeros((2, columns), dtype), np.ones(columns, dtype)
    return Units(*parts)


def _host_sample(x: np.ndarray, weights: Any) -> np.ndarray:
    sample = x[sample_rows(len(x), weights)].astype(float)
    for column in np.isnan(np.fmax.reduce(sample)).nonzero()[0]:  # these are mostly missing
        present = (x[:, column] == x[:, column]) * (1 if weights is None else weights)
        sample[:, column] = x[sample_rows(len(x), present), column]
    return sample


def sample_rows(count: int, weights: Any) -> np.ndarray:
    if weights is None:
        return (_SAMPLE_POSITIONS * count).astype(int)
    stride = count // 2**20 + 1
    kept = np.flatnonzero(weights[::stride]) * stride
    return kept[sample_rows(len(kept), None)] if len(kept) else np.full(32, weights.argmax())


def device_sample(count: int, weights: Array) -> Array:
    kept, positions = jnp.cumsum(weights > 0), _SAMPLE_POSITIONS.astype(float_type())
    return jnp.searchsorted(kept, (positions * kept[-1]).astype(int) + 1).clip(max=count - 1)


@jax.jit
def _device_units(x: Any, weights: Any) -> Units:
    rows = sample_rows(len(x), None) if weights is None else device_sample(len(x), weights)
    origin, scale = _locate(jnp, jax.lax.stop_gradient(x[rows].astype(float_type())))
    return Units(jnp.stack([origin, jnp.zeros_like(origin)]), scale)


def _locate(xp: Any, sample: Any) -> tuple[Any, Any]:
    """Return an origin and a scale, with NumPy or `jax.numpy` as `xp`."""
    groups = sample.reshape(_SAMPLE_GROUPS, -1, sample.shape[1])
    least, most = (np.fmin.reduce, np.fmax.reduce) if xp is np else (jnp.nanmin, jnp.nanmax)
    lows, highs = least(groups, 1), most(groups, 1)
    spread = least(highs - lows, 0)
    spread = xp.where(spread > 0, spread, most(highs, 0) - least(lows, 0))
    origin = xp.fmin(xp.fmax(0, most(lows, 0)), least(highs, 0))
    size = abs(origin)
    exponent = xp.frexp(xp.where(spread > 0, spread, size))[1]
    # A column that looks constant may hold 64-bit integers that vary in their last digits.
    far = xp.where(spread > 0, abs(exponent) > _LARGE_EXPONENT, (exponent < -40) | (exponent > 64))
    scale = xp.ldexp(xp.ones_like(origin), exponent * far)
    return origin * (size > _LARGE_OFFSET * spread), scale
