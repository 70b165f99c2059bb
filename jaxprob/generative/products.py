"""Families side by side, each over its own columns."""

import functools
from collections.abc import Iterator
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxprob.classifier import Estimate, Scorer, Scores
from jaxprob.data.blocks import Block
from jaxprob.data.columns import Group
from jaxprob.generative.family import Family, Scale
from jaxprob.numerics.status import worst
from jaxprob.priors import AnyPrior, Priors


class _Scores(Scorer):
    parts: tuple[Scorer, ...]
    groups: tuple[Group, ...] = eqx.field(static=True)

    def __call__(self, x: Float[Array, "rows d"]) -> Scores:
        pairs = zip(self.parts, self.groups, strict=True)
        return functools.reduce(jnp.add, (part(group.take(x)) for part, group in pairs))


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
        kinds = {"covariances": ["gaussian"], "levels": ["categorical"]}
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
