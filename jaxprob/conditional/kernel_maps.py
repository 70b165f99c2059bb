"""Feature maps of the Gaussian kernel, exp(-‖(x - c) / length_scale‖² / 2)."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprob.conditional.bases import one_or_each
from jaxprob.conditional.feature_map import FeatureMap, Inputs, refuse_wide
from jaxprob.data.rows import DeviceRows
from jaxprob.distributions.base import finite, positive, positive_count
from jaxprob.numerics.kernels import log_kernels
from jaxprob.numerics.linalg import einsum, whiten
from jaxprob.numerics.tracing import epsilon, float_type

MAX_KERNEL_ROWS = 4096
# Beyond this many columns, distances are long enough to come from a matrix product.
_WIDE = 16


class _KernelMap(FeatureMap):
    """`table` holds a row for each centre or frequency, in multiples of the length scale."""

    count: int = eqx.field(static=True)
    length_scale: Any
    centre: Any
    stretch: Any
    table: Any

    def __init__(self, count: int, length_scale: ArrayLike | None = None) -> None:
        self.count, self.centre, self.stretch, self.table = count, None, None, None
        self.length_scale = None if length_scale is None else positive(length_scale, "length_scale")

    @abc.abstractmethod
    def _with_table(self, inputs: Inputs) -> Self: ...

    def names(self, columns: list[str]) -> list[str]:
        return [f"{type(self).__name__.lower()}{index}" for index in range(self.count)]

    def sized(self, columns: list[Any], rows: int) -> Self:
        one_or_each(self.length_scale, len(columns), "length_scale")
        refuse_wide(self.count)
        return self

    def fitted(self, inputs: Inputs) -> Self:
        centre, stretch = inputs.standard()
        if self.length_scale is None:
            stretch *= jnp.sqrt(2 / jnp.maximum((stretch > 0).sum(), 1))
        else:
            stretch = inputs.units.scale / self.length_scale
        return self.replace(centre=centre, stretch=stretch)._with_table(inputs)

    def _scaled(self, x: Float[Array, "rows d"]) -> Float[Array, "rows d"]:
        return (x - self.centre) * self.stretch

    def _bumps(self, scaled: Float[Array, "rows d"]) -> Float[Array, "rows count"]:
        if scaled.shape[1] <= _WIDE:
            logs = log_kernels(scaled.T, self.table.T, jnp.ones((scaled.shape[1], 1)), "gaussian")
        else:
            squares = (scaled**2).sum(1, keepdims=True) + (self.table**2).sum(1)
            logs = jnp.minimum(einsum("nd,md->nm", scaled, self.table) - squares / 2, 0)
        return jnp.exp(jnp.maximum(logs, -40))  # products of smaller ones are denormal, and slow


class RBF(_KernelMap):
    """The kernel at each of the `centres`: an (m, d) array, or a count of rows to take.

    `length_scale` is a number or one for each column, in the user's units. By default it is each
    column's standard deviation times √(d / 2).

    >>> jp.fit(jp.logistic(jp.features.RBF(10)), x, y)[0].coefficients.shape
    (3, 10)
    """

    centres: Any

    def __init__(self, centres: Any, length_scale: ArrayLike | None = None) -> None:
        self.centres, counted = None, np.ndim(centres) == 0
        super().__init__(
            positive_count(centres, "centres") if counted else len(centres), length_scale
        )
        if counted:
            return
        centres = finite(centres, "centres").reshape(len(centres), -1)
        rounded = centres.astype(float_type())
        self.centres = rounded, (centres - rounded).astype(float_type())

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        return self._bumps(self._scaled(x))

    def sized(self, columns: list[Any], rows: int) -> Self:
        if self.centres is not None and self.centres[0].shape[1] != len(columns):
            raise ValueError(f"centres must have {len(columns)} columns, as its input has.")
        return super().sized(columns, rows)

    def _with_table(self, inputs: Inputs) -> Self:
        given = self.centres
        centres = inputs.spread_rows(self.count) if given is None else inputs.units.apply(*given)
        return self.replace(table=self._scaled(centres))


class _Whitened(_KernelMap):
    """Kernels at some rows, whitened so that the features' inner products are the kernel."""

    whitening: Any

    def __init__(self, count: int, length_scale: ArrayLike | None = None) -> None:
        super().__init__(count, length_scale)
        self.whitening = None

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        return einsum("nm,km->nk", self._bumps(self._scaled(x)), self.whitening)

    def _at(self, centres: Float[Array, "count d"]) -> Self:
        placed = self.replace(table=self._scaled(centres))
        damping = 8 * epsilon() * self.count**0.5
        return placed.replace(whitening=whiten(placed._bumps(placed.table), damping)[0])


class Kernel(_Whitened):
    """The exact kernel: one feature for each training row, so `L2` penalises the kernel's norm.

    >>> int((jp.fit(jp.svm(jp.features.Kernel()), x, y)[0].predict(x) != y).sum()) < 4
    True
    """

    def __init__(self, length_scale: ArrayLike | None = None) -> None:
        super().__init__(0, length_scale)

    def sized(self, columns: list[Any], rows: int) -> Self:
        if rows > MAX_KERNEL_ROWS:
            raise ValueError(
                f"An exact kernel takes at most {MAX_KERNEL_ROWS:,} rows, and x has {rows:,}. "
                "Approximate it with jp.features.Nystroem(500) or Fourier(1000)."
            )
        return super().sized(columns, rows).replace(count=rows)

    def _with_table(self, inputs: Inputs) -> Self:
        if not isinstance(inputs.rows, DeviceRows):
            raise TypeError("An exact kernel needs all the rows in one place. Use Nystroem(500).")
        return self._at(inputs.rows.take(jnp.arange(self.count)).whole().x)


class Nystroem(_Whitened):
    """The kernel, as far as `count` of the training rows span it."""

    def __init__(self, count: int, length_scale: ArrayLike | None = None) -> None:
        super().__init__(positive_count(count, "count"), length_scale)
        if count > MAX_KERNEL_ROWS:
            raise ValueError(
                f"Nystroem takes at most {MAX_KERNEL_ROWS:,} rows. Use Fourier({count})."
            )

    def _with_table(self, inputs: Inputs) -> Self:
        return self._at(inputs.spread_rows(self.count))


class Fourier(_KernelMap):
    """`count` waves of random frequency, whose inner products estimate the kernel."""

    def __init__(self, count: int, length_scale: ArrayLike | None = None) -> None:
        super().__init__(positive_count(count, "count"), length_scale)

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "rows D"]:
        angles = einsum("nd,md->nm", self._scaled(x), self.table)
        quarter_turns = (np.arange(self.count) % 2 * np.pi / 2).astype(x.dtype)
        return jnp.cos(angles - quarter_turns) * (2 / self.count) ** 0.5

    def _with_table(self, inputs: Inputs) -> Self:
        # A cosine and a sine at each frequency estimate the kernel better than two at random.
        frequencies = jax.random.normal(inputs.key, (-(-self.count // 2), len(self.centre)))
        return self.replace(table=frequencies.repeat(2, 0)[: self.count])
