"""What a `Conditional` needs of its function."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.classifier import Scorer, Scores
from jaxprob.conditional.links import Link
from jaxprob.data.blocks import Block
from jaxprob.data.rows import Rows
from jaxprob.data.units import Units
from jaxprob.numerics.module import Module
from jaxprob.numerics.reductions import total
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

    @abc.abstractmethod
    def count_parameters(self, classes: int) -> Any:
        """Return how many can be told apart, where `classes` logits have one too many."""

    def started(self, outputs: Float[Array, " M"], key: PRNGKeyArray) -> Self:
        """Return where a fit starts, given the outputs of a model that ignores x."""
        return self

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> Self:
        """Return the function that gives the same values from x · stretch + shift."""
        return self

    def movable(self) -> Self:
        """Mark the leaves that an optimiser may move."""
        return jax.tree.map(lambda _: True, self)


class Linked(Scorer):
    """A link on a function's outputs. With no link, the outputs themselves."""

    function: Callable[[Float[Array, "rows d"]], Float[Array, "M rows"]]
    link: Link | None

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        outputs = self.function(x)
        outputs = jnp.where(jnp.isfinite(outputs), outputs, jnp.nan)
        return outputs if self.link is None else self.link.logits(outputs)

    def log_prob(self, block: Block) -> Float[Array, " rows"]:
        assert self.link is not None
        outputs = self.function(block.x)
        logs = self.link.log_prob(outputs, block.y if block.target is None else block.target)
        return logs + 0 * total(jax.lax.stop_gradient(outputs))  # NaN for a row that is not finite
