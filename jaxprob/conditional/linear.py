"""The linear function."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprob.data.units import Units
from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.module import Module
from jaxprob.numerics.reductions import total


class Linear(Module):
    """weights @ x + bias, in a model's units. With no bias, it is 0 at the user's origin."""

    weights: Float[Array, "M d"]
    bias: Float[Array, " M"] | None

    def __call__(self, x: Float[Array, "rows d"]) -> Float[Array, "M rows"]:
        if len(self.weights) == 1:  # at full precision, XLA's product with a vector is slower
            outputs = total(x * self.weights, 1)[None]
        else:
            outputs = einsum("md,nd->mn", self.weights, x)
        return outputs if self.bias is None else outputs + self.bias[:, None]

    def placed(self, units: Units) -> "Linear":
        """Return the function of x in these units, for which an absent bias has to be supplied."""
        return Linear(self.weights, self._at_offset(units)) if self.bias is None else self

    def intercept(self, units: Units) -> Float[Array, " M"]:
        """Return the value at the user's origin."""
        if self.bias is None:
            return jnp.zeros_like(self.weights[..., 0])
        return self.bias - self._at_offset(units)

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> "Linear":
        """Return the function that gives the same values from x · stretch + shift."""
        weights = self.weights / stretch
        return Linear(weights, None if self.bias is None else self.bias - (weights * shift).sum(1))

    def _at_offset(self, units: Units) -> Float[Array, " M"]:
        return (self.weights * units.offset[..., None, :]).sum(-1)
