"""What a `Mixture` needs of its components."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.numerics.linalg import einsum
from jaxprob.numerics.module import Module
from jaxprob.numerics.safe import divide, inverse_root
from jaxprob.priors import AnyPrior, Priors

Scale = Float[Array, " d"]
Collector = Callable[[Block], Any]


class Expectation(Module):
    """One way for a family to take EM's pass: to score a block, and then to summarise it."""

    @abc.abstractmethod
    def __call__(self, x: Float[Array, "rows d"]) -> tuple[Scores, Collector]:
        """Return log densities, and a function that summarises the block given its shares."""

    @property
    @abc.abstractmethod
    def block(self) -> int: ...

    def suits(self, complete: Bool[Array, ""]) -> ArrayLike:
        """Tell whether it is worth trying, on rows that may or may not be complete."""
        return True

    def finish(self, summary: Any) -> tuple[Any, ArrayLike]:
        """Return the summary that `Family.maximise` takes, and whether it is accurate."""
        return summary, True


class _Separate(Expectation):
    family: "Family"
    density: Scorer

    def __call__(self, x: Float[Array, "rows d"]) -> tuple[Scores, Collector]:
        return self.density(x), self.family.collect

    @property
    def block(self) -> int:
        return min(self.family.scoring_block, self.family.collecting_block)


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
    def count_parameters(self) -> Any: ...

    @abc.abstractmethod
    def keep(self, columns: np.ndarray) -> Self:
        """Return the marginal over some columns."""

    @property
    @abc.abstractmethod
    def collecting_block(self) -> int: ...

    @property
    @abc.abstractmethod
    def scoring_block(self) -> int: ...

    def log_prior(self, prior: Priors, class_weights: Float[Array, " K"], scale: Scale) -> Array:
        """Return the prior's term in the objective, apart from `row_prior`."""
        return jnp.zeros(())

    def row_prior(self, prior: Priors, scale: Scale) -> Float[Array, "#K"]:
        """Return what the prior adds to the objective for each row of a component."""
        return jnp.zeros(1)

    def survey(self, block: Block) -> Any:
        """Summarise a block as far as `with_default` needs, leaving out missing cells."""
        return self.collect(block)

    def expectations(self, scale: Scale, gaps: int, rows: int) -> list[Expectation]:
        """List the ways to pass over rows that lack up to `gaps` cells. The last always works."""
        return [_Separate(self, self.density(scale))]

    def maximise(self, summary: Any, prior: Priors, scale: Scale) -> Estimate:
        """Return the most probable components, given the summary of an `Expectation`."""
        return self.estimate(summary, prior, scale)

    def unframed(self, summary: Any) -> Any:
        """Turn the summary of an `Expectation` into one that holds for any components."""
        return summary

    def started(self, block: Block, prior: Priors, scale: Scale) -> Self:
        """Return a start for EM, given a rough assignment of rows to components."""
        raise NotImplementedError

    def embed(self, x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "n e"]:
        """Place rows for k-means, with NaN where a cell is missing: by default, standardised."""
        weights = jnp.where(jnp.isnan(x), 0, weights[:, None])
        shares = divide(weights, weights.sum(0))
        heaviest = jnp.take_along_axis(x, weights.argmax(0, keepdims=True), 0)
        x = jnp.where(weights > 0, x - heaviest, jnp.nan)  # so that a constant is exactly 0
        x -= jnp.nansum(shares * x, 0)
        return x * inverse_root(jnp.nansum(shares * x**2, 0))

    def sensitivity(self) -> Self:
        """Give each leaf the root of its Fisher information in a row, with components first."""
        raise NotImplementedError

    def excess_floor(self, prior: Priors, scale: Scale, shares: Float[Array, " K"]) -> Array:
        """Count the directions in which only the floor gives a component, not the whole, width."""
        return jnp.zeros(1)

    def given(self, row: Float[Array, " d"], columns: np.ndarray) -> Self:
        """Return the family of `columns`, which the row lacks, given its other cells."""
        return self.keep(columns)

    def fill(self, x: Float[Array, "n d"], shares: Scores, gaps: int, key: Any) -> Array:
        """Return what each missing cell is expected to hold or, with a key, a draw.

        `shares` are the components' probabilities for each row; with a key, each is 0 or 1.
        """
        if key is not None:
            return self.draw(key, shares.argmax(0))
        return einsum("kn,kd->nd", shares, self.shown("means", jnp.ones(x.shape[1])))

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        """Return each cell's term in `scorer`'s scores, up to a constant for the cell."""
        raise ValueError(
            "This model's log odds are not a sum over columns. contributions takes naive_bayes()."
        )

    def with_points(self, block: Block) -> Self:
        """Store all the rows, if this is a kernel estimate."""
        return self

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
        """Return `means`, `covariances`, `probs`, `levels` or `bandwidths`."""
        raise AttributeError(f"These components have no {name}.")


def copied_classes(kept: Array, weights: Float[Array, " K"]) -> Int[Array, " K"]:
    """Point each class at itself if `kept`, else at the heaviest."""
    return jnp.where(kept, jnp.arange(len(weights)), weights.argmax())
