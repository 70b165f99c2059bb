"""What a `Conditional` needs of its function."""

import abc
from typing import Any, Self

import jax
from jaxtyping import Array, Float

from jaxprob.classifier import Scorer
from jaxprob.conditional.links import Link
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.numerics.module import Module
from jaxprob.priors import Priors


class Function(Module):
    """A map from a row, in a model's units, to the outputs that a link takes."""

    @abc.abstractmethod
    def scorer(self, link: Link, prior: Priors, units: Units) -> Scorer: ...

    @abc.abstractmethod
    def collect(self, rows: Rows, classes: int) -> Any:
        """Summarise rows, as far as the default prior and a closed form need."""

    @abc.abstractmethod
    def with_default(self, prior: Priors, summary: Any, units: Units) -> Priors: ...

    @abc.abstractmethod
    def log_prior(
        self, link: Link, prior: Priors, units: Units, class_weights: Array
    ) -> Float[Array, ""]: ...

    @abc.abstractmethod
    def check(self, prior: Priors, classes: int) -> None:
        """Refuse a prior that does not suit the function."""

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> Self:
        """Return the function that gives the same values from x · stretch + shift."""
        return self

    def movable(self) -> Self:
        """Mark the leaves that an optimiser may move."""
        return jax.tree.map(lambda _: True, self)
