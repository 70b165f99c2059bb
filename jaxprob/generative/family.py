"""What a `Mixture` needs of its components."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer
from jaxprob.data.blocks import Block
from jaxprob.numerics.module import Module
from jaxprob.priors import AnyPrior, Priors

Scale = Float[Array, " d"]


class Family(Module):
    """K components, which score a block and summarise it together.

    Their columns are in a model's units, of which `scale` is the size in the user's.
    """

    @abc.abstractmethod
    def collect(self, block: Block) -> Any:
        """Summarise a block. A cell that no component could give makes the summary NaN."""

    @abc.abstractmethod
    def estimate(self, summary: Any, prior: Priors, scale: Scale) -> Estimate:
        """Return the most probable components."""

    @abc.abstractmethod
    def scorer(self) -> Scorer:
        """Prepare to compute log densities, up to a constant for each row."""

    @abc.abstractmethod
    def density(self, scale: Scale) -> Scorer:
        """Prepare to compute log densities in the user's units."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]: ...

    @abc.abstractmethod
    def take(self, components: Int[Array, " K"]) -> Self:
        """Keep or repeat components."""

    @abc.abstractmethod
    def is_reached_by(self, prior: AnyPrior) -> bool: ...

    @abc.abstractmethod
    def with_default(self, prior: Priors, summary: Any, scale: Scale) -> Priors:
        """Complete a prior with this family's default."""

    @abc.abstractmethod
    def log_prior(
        self, prior: Priors, class_weights: Float[Array, " K"], scale: Scale
    ) -> Array: ...

    @property
    @abc.abstractmethod
    def collecting_block(self) -> int: ...

    @property
    @abc.abstractmethod
    def scoring_block(self) -> int: ...

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> Self:
        """Return the family of x · stretch + shift. Discrete columns never change their units."""
        return self

    def neutral(self, summary: Any) -> Self:
        """Place new components on the data, all alike."""
        return self

    def movable(self) -> Self:
        """Mark the leaves that an optimiser may move."""
        return jax.tree.map(lambda _: True, self)

    def linear(self) -> tuple[Float[Array, "K d"], Float[Array, " K"]]:
        """Return slopes and levels that give `scorer`'s scores for complete rows."""
        raise ValueError(
            "This model's log odds are not linear in x. to_linear takes lda(), or naive_bayes() "
            "with Bernoulli, multinomial or Poisson columns."
        )

    def shown(self, name: str, scale: Scale) -> Any:
        """Return `means`, `covariances` or `probs`."""
        raise AttributeError(f"These components have no {name}.")


def copied_classes(kept: Array, weights: Float[Array, " K"]) -> Int[Array, " K"]:
    """Point each class at itself if `kept`, else at the heaviest."""
    return jnp.where(kept, jnp.arange(len(weights)), weights.argmax())
