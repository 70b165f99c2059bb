"""Feature maps that act on each column: the columns themselves, their powers, and waves."""

import collections
import itertools
import math
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprob.conditional.feature_map import FeatureMap, Inputs, refuse_wide
from jaxprob.distributions.base import positive, positive_count


class Polynomial(FeatureMap):
    """Every product of 1 to `degree` columns, which are first standardised unless asked not to be.

    >>> jp.fit(jp.logistic(jp.features.Polynomial(2)), x, y)[0].coefficients.shape
    (3, 14)
    """

    degree: int = eqx.field(static=True)
    standardise: bool = eqx.field(static=True)
    centre: Any
    stretch: Any

    def __init__(self, degree: int, *, standardise: bool = True) -> None:
        self.degree, self.standardise = positive_count(degree, "degree"), bool(standardise)
        self.centre = self.stretch = None

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        x = (x - self.centre) * self.stretch
        products, before = [x], {term: term[0] for term in _terms(x.shape[1], 1)}
        for degree in range(2, self.degree + 1):
            terms = _terms(x.shape[1], degree)
            heads, lasts = np.array([(before[term[:-1]], term[-1]) for term in terms]).T
            products.append(products[-1][:, heads] * x[:, lasts])
            before = {term: place for place, term in enumerate(terms)}
        return jnp.hstack(products)

    def names(self, columns: list[str]) -> list[str]:
        columns = [f"z({name})" for name in columns] if self.standardise else columns
        return [
            " ".join(
                columns[j] + f"^{power}" * (power > 1)
                for j, power in collections.Counter(term).items()
            )
            for degree in range(1, self.degree + 1)
            for term in _terms(len(columns), degree)
        ]

    def width(self, columns: int) -> int:
        return math.comb(columns + self.degree, columns) - 1

    def sized(self, columns: list[Any], rows: int) -> Self:
        refuse_wide(self.width(len(columns)))
        return self

    def fitted(self, inputs: Inputs) -> Self:
        units = inputs.units
        centre, stretch = inputs.standard() if self.standardise else (-units.offset, units.scale)
        return self.replace(centre=centre, stretch=stretch)

    def pooled(self, variances: Float[Array, " D"], columns: int) -> Float[Array, " D"]:
        return variances


class Periodic(FeatureMap):
    """The sine and cosine of 2π k x / period, for each column and k from 1 to `harmonics`.

    `period` is a number or one for each column, in the user's units.

    >>> waves = jp.features.Periodic(24, harmonics=2).on(0) + jp.features.Polynomial(1)
    >>> jp.fit(jp.logistic(waves), x, y)[0].coefficients.shape
    (3, 8)
    """

    period: Float[Array, "..."]
    harmonics: int = eqx.field(static=True)
    phase: Any
    frequency: Any

    def __init__(self, period: ArrayLike, harmonics: int = 1) -> None:
        self.period = positive(period, "period")
        self.harmonics = positive_count(harmonics, "harmonics")
        self.phase = self.frequency = None

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        turns = (x * self.frequency) % 1 + self.phase
        angles = (2 * np.pi * turns[..., None] * np.arange(1, self.harmonics + 1)).astype(x.dtype)
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(len(x), -1)

    def names(self, columns: list[str]) -> list[str]:
        parts = itertools.product(columns, range(1, self.harmonics + 1), ("sin", "cos"))
        return [f"{wave}{harmonic}({name})" for name, harmonic, wave in parts]

    def sized(self, columns: list[Any], rows: int) -> Self:
        one_or_each(self.period, len(columns), "period")
        refuse_wide(2 * self.harmonics * len(columns))
        return self

    def fitted(self, inputs: Inputs) -> Self:
        # A remainder is exact, so a large origin such as a timestamp's keeps its phase.
        phase = (inputs.units.origin % self.period).sum(0) / self.period
        return self.replace(phase=phase, frequency=inputs.units.scale / self.period)


def one_or_each(values: Any, columns: int, name: str) -> None:
    if values is not None and values.shape not in ((), (columns,)):
        raise ValueError(f"{name} must be one number, or {columns}: one for each column.")


def _terms(columns: int, degree: int) -> list[tuple[int, ...]]:
    return list(itertools.combinations_with_replacement(range(columns), degree))
