"""A table of estimates, as text and in a notebook."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from jaxprob.numerics.display import as_html, as_text
from jaxprob.numerics.module import Module
from jaxprob.numerics.tracing import is_traced


class Summary(Module):
    """Estimates in the user's units. One that the data cannot tell has an infinite error."""

    estimates: Float[Array, " R"]
    standard_errors: Float[Array, " R"]
    collinear_mask: Bool[Array, " d"]
    penalised: Bool[Array, ""]
    names: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[str, ...] = eqx.field(static=True)
    level: float = eqx.field(static=True)
    every_level: bool = eqx.field(static=True)

    @property
    def z(self) -> Float[Array, " R"]:
        return jnp.where(jnp.isinf(self.standard_errors), 0, self.estimates / self.standard_errors)

    @property
    def p_values(self) -> Any:
        """Two-sided, from the normal distribution; in float64 unless traced, to reach far."""
        if is_traced(self.estimates):
            return 2 * jax.scipy.special.ndtr(-jnp.abs(self.z))
        return np.vectorize(math.erfc)(np.abs(np.asarray(self.z, float)) / 2**0.5)

    @property
    def intervals(self) -> Float[Array, "R 2"]:
        reach = ndtri((1 + self.level) / 2) * self.standard_errors[..., None] * jnp.array([-1, 1])
        return jnp.where(jnp.isinf(reach), reach, self.estimates[..., None] + reach)

    @property
    def collinear(self) -> tuple[str, ...]:
        """The columns that are constant, or combinations of others."""
        return tuple(self.columns[index] for index in np.flatnonzero(self.collinear_mask))

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.collinear:
            teller = "only the prior tells" if self.penalised else "nothing tells"
            notes.append(
                f"These columns are collinear or constant, so {teller} their coefficients apart: "
                f"{', '.join(self.collinear)}. Drop one of each such set."
            )
        if self.penalised:
            notes.append(
                "The errors are a Laplace approximation to the posterior under the model's prior. "
                "For maximum likelihood, fit with prior=jp.Flat()."
            )
        if self.every_level:
            notes.append(
                "Every level has a coefficient, so only their differences mean much. With "
                "prior=jp.Flat(), each is a contrast with the first level."
            )
        return notes

    def __repr__(self) -> str:
        if is_traced(self.estimates) or self.estimates.ndim > 1:
            return super().__repr__()
        return "\n".join([as_text(self._cells(), numbers=True), *self.notes])

    def _repr_html_(self) -> str | None:
        return None if self.estimates.ndim > 1 else as_html(self._cells(), notes=self.notes)

    def _cells(self) -> list[list[str]]:
        tail = 50 * (1 - self.level)
        header = ["", "estimate", "std. error", "z", "p", f"{tail:.4g}%", f"{100 - tail:.4g}%"]
        table = np.column_stack(
            [self.estimates, self.standard_errors, self.z, self.p_values, self.intervals]
        )
        formats = ".4g", ".4g", ".2f", ".2g", ".4g", ".4g"
        rows = zip(self.names, table, strict=True)
        return [header, *([name, *map(format, row, formats)] for name, row in rows)]
