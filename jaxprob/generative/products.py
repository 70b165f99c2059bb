"""Families side by side, each over its own columns."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.data.columns import Group
from jaxprob.generative.family import Collector, Expectation, Family, Scale
from jaxprob.numerics.status import worst
from jaxprob.priors import AnyPrior, Priors


class _Scores(Scorer):
    parts: tuple[Scorer, ...]
    groups: tuple[Group, ...] = eqx.field(static=True)

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        pairs = zip(self.parts, self.groups, strict=True)
        return functools.reduce(jnp.add, (part(group.take(x)) for part, group in pairs))


class _Expectations(Expectation):
    parts: tuple[Expectation, ...]
    groups: tuple[Group, ...] = eqx.field(static=True)

    def __call__(self, x: Float[Array, "rows d"]) -> tuple[Scores, Collector]:
        cells = [group.take(x) for group in self.groups]
        found = [part(own) for part, own in zip(self.parts, cells, strict=True)]

        def collect(block: Block) -> tuple:
            pairs = zip(found, cells, strict=True)
            return tuple(collect(block._replace(x=own)) for (_, collect), own in pairs)

        return functools.reduce(jnp.add, (scores for scores, _ in found)), collect

    @property
    def block(self) -> int:
        return min(part.block for part in self.parts)

    def suits(self, complete: Bool[Array, ""]) -> ArrayLike:
        return jnp.array([part.suits(complete) for part in self.parts]).all()

    def finish(self, summary: tuple) -> tuple[tuple, ArrayLike]:
        found = [part.finish(own) for part, own in zip(self.parts, summary, strict=True)]
        return tuple(own for own, _ in found), jnp.array([fine for _, fine in found]).all()


class Products(Family):
    """Within a class, the groups of columns are independent."""

    parts: tuple[Family, ...]
    groups: tuple[Group, ...] = eqx.field(static=True)

    def collect(self, block: Block) -> tuple:
        return tuple(part.collect(block._replace(x=x)) for part, x in self._split(block.x))

    def estimate(self, summary: tuple, prior: Priors, scale: Scale) -> Estimate:
        pairs = zip(self._split(scale), summary, strict=True)
        found = [part.estimate(own, prior, units) for (part, units), own in pairs]
        return Estimate(
            self.replace(parts=tuple(each.fitted for each in found)),
            jnp.stack([each.log_likelihood for each in found]).sum(),
            worst(*(each.status for each in found)),
            singular=found[0].singular,  # only Gaussians can be, and they come first
        )

    def scorer(self) -> Scorer:
        return _Scores(tuple(part.scorer() for part in self.parts), self.groups)

    def density(self, scale: Scale) -> Scorer:
        return _Scores(tuple(part.density(own) for part, own in self._split(scale)), self.groups)

    def draw(self, key: PRNGKeyArray, components: Int[Array, " n"]) -> Float[Array, "n d"]:
        pairs = zip(self.parts, jax.random.split(key, len(self.parts)), strict=True)
        return self._join([part.draw(own, components) for part, own in pairs])

    def take(self, components: Int[Array, " K"]) -> Self:
        return self.replace(parts=tuple(part.take(components) for part in self.parts))

    def is_reached_by(self, prior: AnyPrior) -> bool:
        return any(part.is_reached_by(prior) for part in self.parts)

    def with_default(self, prior: Priors, summary: tuple, scale: Scale) -> Priors:
        for (part, units), own in zip(self._split(scale), summary, strict=True):
            prior = part.with_default(prior, own, units)
        return prior

    def log_prior(self, prior: Priors, class_weights: Array, scale: Scale) -> Array:
        terms = [part.log_prior(prior, class_weights, own) for part, own in self._split(scale)]
        return jnp.stack(terms).sum()

    def row_prior(self, prior: Priors, scale: Scale) -> Float[Array, "#K"]:
        terms = (part.row_prior(prior, own) for part, own in self._split(scale))
        return functools.reduce(jnp.add, terms)

    def survey(self, block: Block) -> tuple:
        return tuple(part.survey(block._replace(x=x)) for part, x in self._split(block.x))

    def expectations(self, scale: Scale, gaps: int, rows: int) -> list[Expectation]:
        ways = (part.expectations(own, gaps, rows) for part, own in self._split(scale))
        return [_Expectations(parts, self.groups) for parts in itertools.product(*ways)]

    def started(self, block: Block, prior: Priors, scale: Scale) -> Self:
        pairs = zip(self._split(block.x), self._split(scale), strict=True)
        parts = (part.started(block._replace(x=x), prior, own) for (part, x), (_, own) in pairs)
        return self.replace(parts=tuple(parts))

    def embed(self, x: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "n e"]:
        return jnp.hstack([part.embed(own, weights) for part, own in self._split(x)])

    def sensitivity(self) -> Self:
        return self.replace(parts=tuple(part.sensitivity() for part in self.parts))

    def excess_floor(self, prior: Priors, scale: Scale, shares: Float[Array, " K"]) -> Array:
        return self.parts[0].excess_floor(prior, self.groups[0].take(scale), shares)

    def count_parameters(self) -> Any:
        return sum(part.count_parameters() for part in self.parts)

    def keep(self, columns: np.ndarray) -> Any:
        found = [group.restricted(columns.tolist()) for group in self.groups]
        pairs = zip(self.parts, found, strict=True)
        parts = tuple(part.keep(own) for part, (own, group) in pairs if group)
        groups = tuple(group for _, group in found if group)
        return parts[0] if len(parts) == 1 else Products(parts, groups)

    def fill(self, x: Float[Array, "n d"], shares: Scores, gaps: int, key: Any) -> Array:
        keys = [None] * len(self.parts) if key is None else jax.random.split(key, len(self.parts))
        pairs = zip(self._split(x), keys, strict=True)
        return self._join([part.fill(own, shares, gaps, key) for (part, own), key in pairs])

    def column_scores(self, x: Float[Array, "n d"]) -> Float[Array, "K n d"]:
        return self._join([part.column_scores(own) for part, own in self._split(x)])

    def with_points(self, block: Block) -> Self:
        parts = (part.with_points(block._replace(x=x)) for part, x in self._split(block.x))
        return self.replace(parts=tuple(parts))

    @property
    def collecting_block(self) -> int:
        return min(part.collecting_block for part in self.parts)

    @property
    def scoring_block(self) -> int:
        return min(part.scoring_block for part in self.parts)

    def mapped(self, stretch: Float[Array, " d"], shift: Float[Array, " d"]) -> Self:
        both = jnp.stack([stretch, shift])
        return self.replace(parts=tuple(part.mapped(*own) for part, own in self._split(both)))

    def neutral(self, summary: tuple) -> Self:
        pairs = zip(self.parts, summary, strict=True)
        return self.replace(parts=tuple(part.neutral(own) for part, own in pairs))

    def movable(self) -> Self:
        return self.replace(parts=tuple(part.movable() for part in self.parts))

    def linear(self) -> tuple[Float[Array, "K d"], Float[Array, " K"]]:
        slopes, levels = zip(*(part.linear() for part in self.parts), strict=True)
        return self._join(list(slopes)), jnp.stack(levels).sum(0)

    def shown(self, name: str, scale: Scale) -> Any:
        if name == "means":
            return self._join([part.shown(name, own) for part, own in self._split(scale)])
        kinds = {"covariances": ["gaussian"], "levels": ["categorical"], "bandwidths": ["kde"]}
        wanted = kinds.get(name, ["bernoulli", "categorical", "multinomial"])
        found = {
            group.kind: part.shown(name, group.take(scale))
            for part, group in zip(self.parts, self.groups, strict=True)
            if group.kind in wanted
        }
        if not found:
            return super().shown(name, scale)
        return found if name == "probs" else found[wanted[0]]

    def _split(self, values: Array) -> Iterator[tuple[Family, Array]]:
        return zip(self.parts, (group.take(values) for group in self.groups), strict=True)

    def _join(self, values: list[Array]) -> Array:
        order = np.argsort([column for group in self.groups for column in group.columns])
        return jnp.concatenate(values, -1)[..., order]
