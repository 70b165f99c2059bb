"""What a feature map is, and how maps combine."""

import abc
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.conditional.linear import summarise
from jaxprob.data.blocks import block_rows
from jaxprob.data.columns import position
from jaxprob.data.parted_rows import Resident
from jaxprob.data.rows import by_weight, with_features
from jaxprob.data.units import Units
from jaxprob.numerics.module import Module
from jaxprob.numerics.reductions import total
from jaxprob.numerics.safe import inverse_root

MAX_FEATURES = 2**14


class Inputs(NamedTuple):
    """The rows to which a map is fitted, and their units."""

    rows: Resident
    units: Units
    key: PRNGKeyArray

    def standard(self) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
        """Return each column's mean, and one over its standard deviation; 0 for a constant."""
        moments = self.rows.fold(summarise, np.arange(1), block=block_rows(len(self.units.scale)))
        return moments.overall_mean(), inverse_root(moments.total_variance())

    def spread_rows(self, count: int) -> Float[Array, "count d"]:
        """Return rows from all over the data, in proportion to their weights."""
        block = block_rows(len(self.units.scale))
        return self.rows.thinned(by_weight, limit=0, count=count, block=block).whole().x

    def through(self, features: "FeatureMap", units: Units) -> "Inputs":
        return Inputs(
            self.rows.each(with_features, features), units, jax.random.fold_in(self.key, 0)
        )


class FeatureMap(Module):
    """A map from a row to its features. `a + b` gives both maps' features, side by side."""

    @abc.abstractmethod
    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        """Map rows in the units that the map was fitted in."""

    @abc.abstractmethod
    def names(self, columns: list[str]) -> list[str]:
        """Name the features, given the columns' names."""

    @abc.abstractmethod
    def fitted(self, inputs: Inputs) -> Self:
        """Take from the training rows what the map needs."""

    def sized(self, columns: list[Any], rows: int) -> Self:
        """Settle what depends on the data's shape, or refuse it if that is too large."""
        return self

    def pooled(self, variances: Float[Array, " D"], columns: int) -> Float[Array, " D"]:
        """Return the variances that the default prior sees: by default, their mean for all."""
        return jnp.full_like(variances, variances.mean())

    def width(self, columns: int) -> int:
        return len(self.names([""] * columns))

    def on(self, *columns: Any) -> "FeatureMap":
        """Apply the map to some columns alone, given by position or name."""
        return On(self, columns)

    def __add__(self, other: "FeatureMap") -> "FeatureMap":
        return Beside((self, as_feature_map(other)))


class Chain(FeatureMap):
    """Maps, each applied to the features of the one before."""

    maps: tuple[Any, ...]

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        return functools.reduce(lambda x, each: each(x), self.maps, x)

    def names(self, columns: list[str]) -> list[str]:
        return functools.reduce(lambda names, each: each.names(names), self.maps, columns)

    def sized(self, columns: list[Any], rows: int) -> Self:
        maps = []
        for each in self.maps:
            maps.append(each.sized(columns, rows))
            columns = maps[-1].names(list(map(str, columns)))
            refuse_wide(len(columns))
        return self.replace(maps=tuple(maps))

    def fitted(self, inputs: Inputs) -> Self:
        maps = []
        for each in self.maps:
            maps.append(each.fitted(inputs))
            inputs = inputs.through(maps[-1], Units.plain(each.width(len(inputs.units.scale))))
        return self.replace(maps=tuple(maps))

    def pooled(self, variances: Float[Array, " D"], columns: int) -> Float[Array, " D"]:
        return self.maps[-1].pooled(variances, Chain(self.maps[:-1]).width(columns))


class Checked(Chain):
    """A model's maps. A cell that is not finite makes its row's features NaN, used or not."""

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        return super().__call__(x) + total(0 * jax.lax.stop_gradient(x), 1)[:, None]


class Beside(FeatureMap):
    maps: tuple[FeatureMap, ...]

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        return jnp.hstack([each(x) for each in self.maps])

    def names(self, columns: list[str]) -> list[str]:
        return [name for each in self.maps for name in each.names(columns)]

    def sized(self, columns: list[Any], rows: int) -> Self:
        return self.replace(maps=tuple(each.sized(columns, rows) for each in self.maps))

    def fitted(self, inputs: Inputs) -> Self:
        pairs = zip(self.maps, jax.random.split(inputs.key, len(self.maps)), strict=True)
        return self.replace(
            maps=tuple(each.fitted(inputs._replace(key=key)) for each, key in pairs)
        )

    def pooled(self, variances: Float[Array, " D"], columns: int) -> Float[Array, " D"]:
        parts = jnp.split(variances, np.cumsum([each.width(columns) for each in self.maps])[:-1])
        pairs = zip(self.maps, parts, strict=True)
        return jnp.concatenate([each.pooled(own, columns) for each, own in pairs])


class On(FeatureMap):
    inner: FeatureMap | None
    columns: tuple[Any, ...] = eqx.field(static=True)

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        x = x[:, np.array(self.columns)]
        return x if self.inner is None else self.inner(x)

    def names(self, columns: list[str]) -> list[str]:
        return self._inner.names([columns[column] for column in self.columns])

    def sized(self, columns: list[Any], rows: int) -> Self:
        if not self.columns:
            raise ValueError("on() needs at least one column.")
        places = tuple(place for column in self.columns for place in _places(column, columns))
        return self.replace(
            inner=self._inner.sized([columns[j] for j in places], rows), columns=places
        )

    def fitted(self, inputs: Inputs) -> Self:
        own = inputs.through(self.replace(inner=None), inputs.units.keep(np.array(self.columns)))
        return self.replace(inner=self._inner.fitted(own))

    def pooled(self, variances: Float[Array, " D"], columns: int) -> Float[Array, " D"]:
        return self._inner.pooled(variances, len(self.columns))

    @property
    def _inner(self) -> FeatureMap:
        assert self.inner is not None
        return self.inner


def as_feature_map(features: Any) -> FeatureMap:
    """Read a map, or a sequence of maps to apply in turn."""
    if isinstance(features, FeatureMap):
        return features
    if (
        isinstance(features, Iterable)
        and not isinstance(features, str)
        and (maps := list(features))
    ):
        return Chain(tuple(map(as_feature_map, maps)))
    raise TypeError(
        f"features must be like jp.features.Polynomial(2), or a sequence of such; got {features!r}."
    )


def refuse_wide(width: int) -> None:
    if width > MAX_FEATURES:
        raise ValueError(
            f"The feature map would give {width:,} features, over the limit of {MAX_FEATURES:,}. "
            "Approximate a kernel instead, with jp.features.Nystroem(500) or Fourier(1000)."
        )


def _places(column: Any, columns: list[Any]) -> list[int]:
    """The name of a column of categories stands for all its indicators."""
    marks = [j for j, name in enumerate(columns) if str(name).startswith(f"{column}=")]
    if marks and column not in columns:
        return marks
    return [position(column, tuple(columns), len(columns))]
