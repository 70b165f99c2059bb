"""Independent distributions side by side."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxprob.distributions.base import Distribution, Shape, floats


class Product(Distribution):
    """A vector of independent entries.

    Given one distribution, its last batch axis becomes the columns. Given a list, each part takes
    one column, or as many as its own vector has.

    >>> coins = jp.Product(jp.Bernoulli.from_probs([0.5, 0.1]))
    >>> jp.Product([coins, jp.Poisson(3.0)]).sample(jax.random.key(0), 5).shape
    (5, 3)
    """

    parts: Distribution | tuple[Distribution, ...]

    def __init__(self, parts: Distribution | Sequence[Distribution]) -> None:
        self.parts = parts if isinstance(parts, Distribution) else tuple(parts)
        listed = self.listed
        if not listed or not all(isinstance(part, Distribution) for part in listed):
            raise TypeError("Product takes a distribution, or a list of them.")
        if any(getattr(part, "names", None) for part in listed):
            raise TypeError("A Product holds numbers, so give its Categorical no labels.")
        if isinstance(parts, Distribution) and (parts.event_shape or not parts.batch_shape):
            raise ValueError("A lone part must be a batch of distributions over single numbers.")

    @property
    def batch_shape(self) -> Shape:
        if isinstance(self.parts, Distribution):
            return self.parts.batch_shape[:-1]
        return jnp.broadcast_shapes(*(part.batch_shape for part in self.parts))

    @property
    def event_shape(self) -> Shape:
        if isinstance(self.parts, Distribution):
            return self.parts.batch_shape[-1:]
        return (sum(map(_width, self.parts)),)

    @property
    def mean(self) -> Array:
        return self._join([part.mean for part in self.listed], self.batch_shape)

    @property
    def mode(self) -> Array:
        return self._join([part.mode for part in self.listed], self.batch_shape)

    def entropy(self) -> Array:
        return self._total(lambda part: part.entropy(), self.listed)

    def split(self, x: Array) -> list[Array]:
        """Return each part's columns."""
        if isinstance(self.parts, Distribution):
            return [x]
        ends = itertools.accumulate(map(_width, self.parts))
        return [
            x[..., end - _width(part) : end] if part.event_shape else x[..., end - 1]
            for part, end in zip(self.parts, ends, strict=True)
        ]

    def supports(self, x: Array) -> Array:
        return (
            self._total(lambda part, own: ~part.supports(own) * 1, self.listed, self.split(x)) == 0
        )

    def _log_prob(self, x: Array) -> Array:
        return self._total(Distribution.log_prob, self.listed, self.split(x))

    def _sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        if isinstance(self.parts, Distribution):
            return floats(self.parts._sample(key, shape + self.event_shape))
        keys = jax.random.split(key, len(self.parts))
        draws = [part._sample(k, shape) for part, k in zip(self.parts, keys, strict=True)]
        return self._join(draws, shape)

    def _kl(self, other: Self) -> Array:
        return self._total(Distribution.kl, self.listed, other.listed)

    @property
    def listed(self) -> tuple[Distribution, ...]:
        return (self.parts,) if isinstance(self.parts, Distribution) else self.parts

    def _total(self, term: Callable[..., Array], *columns: Sequence) -> Array:
        terms = [term(*arguments) for arguments in zip(*columns, strict=True)]
        if isinstance(self.parts, Distribution):
            return terms[0].sum(-1)
        return functools.reduce(jnp.add, terms)

    def _join(self, values: list[Array], shape: Shape) -> Array:
        if isinstance(self.parts, Distribution):
            return floats(values[0])
        columns = [
            jnp.broadcast_to(
                value if part.event_shape else value[..., None], (*shape, _width(part))
            )
            for part, value in zip(self.parts, values, strict=True)
        ]
        return floats(jnp.concatenate(columns, -1))


def _width(part: Distribution) -> int:
    return part.event_shape[0] if part.event_shape else 1
