"""What all distributions share."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxprob.numerics.module import Module
from jaxprob.numerics.tracing import float_type, is_traced

Shape = tuple[int, ...]


class Distribution(Module):
    """A batch of distributions, of `batch_shape`, over values of `event_shape`."""

    support: ClassVar[str] = "finite numbers"

    @property
    @abc.abstractmethod
    def batch_shape(self) -> Shape: ...

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    @abc.abstractmethod
    def mean(self) -> Array: ...

    @property
    @abc.abstractmethod
    def mode(self) -> Any: ...

    def log_prob(self, x: Any) -> Float[Array, "..."]:
        """Return log p(x), broadcast against the batch: -inf outside the support, NaN for NaN."""
        return _log_prob(self, self.read(x))

    def sample(self, key: PRNGKeyArray, shape: int | Shape = ()) -> Any:
        """Draw values, of shape `shape + batch_shape + event_shape`."""
        return _sample(self, key, as_shape(shape))

    def entropy(self) -> Float[Array, "..."]:
        """Return -E log p(x), in nats."""
        raise TypeError(f"The entropy of a {type(self).__name__} has no closed form.")

    def kl(self, other: Self) -> Float[Array, "..."]:
        """Return KL(self ‖ other), in nats."""
        if type(other) is not type(self) or other.event_shape != self.event_shape:
            raise TypeError(f"other must be a {type(self).__name__} over the same values.")
        return self._kl(other)

    def read(self, x: Any) -> Array:
        """Return values as floats."""
        x = jnp.asarray(x if is_traced(x) else np.asarray(x), float_type())
        if x.shape[x.ndim - len(self.event_shape) :] != self.event_shape:
            raise ValueError(f"x has shape {x.shape}, which must end in {self.event_shape}.")
        return x

    def supports(self, x: Array) -> Bool[Array, "..."]:
        """Tell which values some distribution of this family could give."""
        return jnp.isfinite(x).all(self.event_axes)

    @property
    def event_axes(self) -> Shape:
        return tuple(range(-len(self.event_shape), 0))

    def sanitised(self, x: Array) -> Array:
        """Replace values outside the support, so that no gradient through them is NaN."""
        return jnp.where(jnp.expand_dims(self.supports(x), self.event_axes), x, 1.0)

    @abc.abstractmethod
    def _log_prob(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        """Draw values for `shape`, which ends in the batch's."""

    def _kl(self, other: Any) -> Array:
        raise TypeError(f"The KL divergence of a {type(self).__name__} has no closed form.")


@jax.jit
def _log_prob(distribution: Distribution, x: Array) -> Array:
    outside = jnp.where(jnp.isnan(x).any(distribution.event_axes), jnp.nan, -jnp.inf)
    inside = distribution._log_prob(distribution.sanitised(x))
    return jnp.where(distribution.supports(x), inside, outside)


@jax.jit(static_argnums=2)
def _sample(distribution: Distribution, key: PRNGKeyArray, shape: Shape) -> Array:
    return distribution._sample(key, shape + distribution.batch_shape)


def as_shape(shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise ValueError(f"shape must be whole numbers, none negative; got {shape!r}.")
    return sizes


def is_binary(x: Array) -> Array:
    return (x == 0) | (x == 1)


def is_count(x: Any) -> Any:
    return (x >= 0) & (x < np.inf) & (x == x.round())


def checked(value: Any, name: str, is_valid: Callable[[Any], Any], requirement: str) -> Any:
    """Return an argument as floats. A bad entry raises an error or, if traced, becomes NaN."""
    if any(map(is_traced, jax.tree.leaves(value))):
        value = jnp.asarray(value, float_type())
        return jnp.where(is_valid(value), value, jnp.nan)
    value = np.asarray(value, float)
    if not (valid := is_valid(value)).all():
        place = tuple(np.argwhere(~valid)[0].tolist())
        entry = f"{name}{list(place)}" if place else name
        raise ValueError(f"{entry} is {value[place]:g}, but it must be {requirement}.")
    return value


def finite(value: Any, name: str) -> Any:
    return checked(value, name, lambda v: abs(v) < np.inf, "finite")


def not_negative(value: Any, name: str) -> Any:
    return checked(value, name, lambda v: (v >= 0) & (v < np.inf), "finite and not negative")


def positive(value: Any, name: str) -> Array:
    return floats(checked(value, name, lambda v: (v > 0) & (v < np.inf), "finite and positive"))


def floats(value: ArrayLike) -> Array:
    return jnp.asarray(value, float_type())


def positive_count(value: Any, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive whole number, not {value!r}.")
    return int(value)
