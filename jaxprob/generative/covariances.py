"""From scatter to whitening: divisors, shrinkage and the floor."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprob.numerics.linalg import (
    diagonal,
    einsum,
    from_diagonal,
    invert_lower,
    matmul,
    transform,
    whiten,
)
from jaxprob.numerics.safe import inverse_root
from jaxprob.numerics.tracing import epsilon
from jaxprob.priors import Target

# A covariance with a larger relative error can move a probability by 1e-3.
TOLERABLE_ROUNDING = 2e-3


class Covariances(NamedTuple):
    """Variances (K, d) or matrices (K, d, d).

    With a `frame`, they are the covariances of `frame @ x`. Nearly collinear columns need that:
    their plain covariance loses its smallest eigenvalues to rounding.
    """

    values: Array
    frame: Float[Array, "K d d"] | None = None

    def variances(self) -> Float[Array, "K d"]:
        if self.values.ndim == 2:
            return self.values
        if self.frame is None:
            return diagonal(self.values)
        return diagonal(transform(invert_lower(self.frame), self.values))

    def plus_variances(self, variances: Float[Array, "#K d"]) -> "Covariances":
        return self._replace(values=self.values + self._from_variances(variances))

    def shrunk(
        self, amount: Array, toward: Target, shares: Float[Array, "K #d"], scale: Float[Array, " d"]
    ) -> "Covariances":
        """Shrink, given each class's share of the pool and each column's unit."""
        if toward == "pooled":
            target = self._pooled(shares)
        elif toward == "diagonal":
            target = self._from_variances(self.variances())
        else:
            relative = (scale / scale.max()) ** 2
            mean = (self.variances() * relative).mean(1, keepdims=True)
            target = self._from_variances(mean / relative)
        return self._replace(values=(1 - amount) * self.values + amount * target)

    def whitening(self) -> tuple[Array, Bool[Array, " K"]]:
        """Return W with W Σ Wᵀ = I (or its diagonal), and which Σ rounding made singular."""
        if self.values.ndim == 2:
            return inverse_root(self.values), jnp.zeros(len(self.values), bool)
        whitening, singular = whiten(self.values)
        return whitening if self.frame is None else matmul(whitening, self.frame), singular

    def whitened_trace(self, whitening: Array) -> Float[Array, " K"]:
        """Return tr(W Σ Wᵀ)."""
        if self.values.ndim == 2:
            return (self.values * whitening**2).sum(1)
        if self.frame is not None:
            whitening = matmul(whitening, invert_lower(self.frame))
        return (matmul(whitening, self.values) * whitening).sum((1, 2))

    def _from_variances(self, variances: Array) -> Array:
        if self.values.ndim == 2:
            return variances
        if self.frame is None:
            return from_diagonal(variances)
        return matmul(self.frame * variances[:, None, :], self.frame.mT)

    def _pooled(self, shares: Float[Array, "K #d"]) -> Array:
        if self.values.ndim == 2:
            return (shares * self.values).sum(0)
        shares = shares[:, 0]
        if self.frame is None:
            return einsum("k,kij->ij", shares, self.values)
        # Add them up in a frame that whitens the pool, then carry the sum into each class's own.
        colouring = invert_lower(self.frame)
        common, _ = whiten(einsum("k,kij,klj->il", shares, colouring, colouring), epsilon())
        pool = einsum("k,kij->ij", shares, transform(matmul(common, colouring), self.values))
        return transform(matmul(self.frame, invert_lower(common)), pool)
