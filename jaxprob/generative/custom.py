"""A family of components that a user defines by its density and its sufficient statistics."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block, block_rows
from jaxprob.generative.family import Family, Scale
from jaxprob.numerics.groups import group_sums
from jaxprob.numerics.safe import divide
from jaxprob.numerics.sparse import row_products
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import Sum
from jaxprob.priors import AnyPrior, Priors


class Components(Family):
    """K components of an exponential family: log p(x | k) = natural[k] · t(x) - normaliser[k].

    A subclass has unconstrained float arrays as its fields, each with an axis of K first. It sees x
    in the user's units, and takes no prior and no missing cell.
    """

    @staticmethod
    @abc.abstractmethod
    def sufficient(x: Float[Array, "n d"]) -> Float[Array, "n F"]:
        """Return t(x), or NaN for a row outside the support."""

    @classmethod
    @abc.abstractmethod
    def from_means(cls, means: Float[Array, "K F"]) -> Self:
        """Return the components under which t(x) has these expectations."""

    @abc.abstractmethod
    def natural(self) -> tuple[Float[Array, "K F"], Float[Array, " K"]]:
        """Return the natural parameters and the log normalisers."""

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        """Return a row from each of these components."""
        raise TypeError(f"{type(self).__name__} defines no draw, so it cannot be sampled.")

    @classmethod
    def blank(cls, count: int, columns: int) -> Self:
        shapes = jax.eval_shape(
            lambda x: cls.from_means(cls.sufficient(x)), jnp.ones((count, columns))
        )
        return jax.tree.map(jnp.zeros_like, shapes)

    def collect(self, block: Block) -> tuple[Sum, Sum]:
        weights = block.weights[:, None]
        terms = jnp.where(weights == 0, 0, self.sufficient(block.x)) * weights
        sums, totals = (Sum.of(group_sums(each, block.y, self._count)) for each in (terms, weights))
        return sums, totals

    def estimate(self, summary: tuple[Sum, Sum], prior: Priors, scale: Scale) -> Estimate:
        sums, weights = (part.total for part in summary)
        family = self.from_means(
            jnp.where(weights > 0, divide(sums, weights), sums.sum(0) / weights.sum())
        )
        slopes, normalisers = family.natural()
        value = (slopes * sums).sum() - (normalisers * weights[:, 0]).sum()
        return Estimate(family, value, Status.OK.when(False), singular=~jnp.isfinite(slopes).all())

    def scorer(self) -> Scorer:
        return _Scores(self)

    def density(self, scale: Scale) -> Scorer:
        return _Scores(self)

    def take(self, components: Int[Array, " K"]) -> Self:
        return jax.tree.map(lambda leaf: leaf[components], self)

    def started(self, block: Block, prior: Priors, scale: Scale) -> Self:
        shares = 0.99 * jax.nn.one_hot(block.y, self._count, axis=0) + 0.01 / self._count
        return self.estimate(self.collect(block._replace(y=shares)), prior, scale).fitted

    def sensitivity(self) -> Self:
        return jax.tree.map(jnp.ones_like, self)

    def is_reached_by(self, prior: AnyPrior) -> bool:
        return False

    def with_default(self, prior: Priors, summary: Any, scale: Scale) -> Priors:
        return prior

    def count_parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self))

    def keep(self, columns: np.ndarray) -> Self:
        raise TypeError(f"{type(self).__name__} defines no keep, so it has no marginals.")

    @property
    def collecting_block(self) -> int:
        return self.scoring_block

    @property
    def scoring_block(self) -> int:
        return block_rows(4 * self.count_parameters())

    @property
    def _count(self) -> int:
        return len(jax.tree.leaves(self)[0])


class _Scores(Scorer):
    family: Components

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        slopes, normalisers = self.family.natural()
        scores = row_products(slopes, self.family.sufficient(x)) - normalisers[:, None]
        return jnp.where(jnp.isfinite(x).all(1), scores, jnp.nan)
