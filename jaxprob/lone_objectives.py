"""The data and the objective of a lone distribution."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprob.data.blocks import Block, block_rows, chunk_rows
from jaxprob.data.boundary import Data, read_weights
from jaxprob.data.columns import Group
from jaxprob.data.labels import Labels, as_label_array
from jaxprob.data.matrix import as_numbers
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.distributions.base import Distribution, floats
from jaxprob.distributions.bernoulli import Trials
from jaxprob.distributions.beta import Beta
from jaxprob.distributions.categorical import positions_of
from jaxprob.distributions.counted import Counted
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.distributions.gaussian import Gaussian
from jaxprob.distributions.observations import Observations
from jaxprob.distributions.poisson import Poisson
from jaxprob.distributions.product import Product
from jaxprob.numerics.safe import safe_log
from jaxprob.numerics.special import weighted_log
from jaxprob.numerics.sums import Sum
from jaxprob.numerics.tracing import is_traced, under_transformation
from jaxprob.priors import (
    AnyPrior,
    Flat,
    Priors,
    Shrinkage,
    as_tuple,
    combine,
    refuse_unreached,
)
from jaxprob.smoothing import pseudocounts, reaches_counts, with_pseudocount

_ONE_CLASS = Labels((0,), np.dtype(int))


class Sample(NamedTuple):
    """Rows for a distribution: one value for each member of its batch."""

    family: Distribution
    x: Any
    weights: Any

    @classmethod
    def read(cls, family: Distribution, x: Any, weights: Any) -> "Sample":
        names = getattr(family, "names", None)
        if is_traced(x):
            values = x if names is None else family.read(x)
        elif names is None:
            values = as_numbers(np.asarray(x), "x")
        else:
            values = positions_of(as_label_array(x), names)
        shape = family.batch_shape + family.event_shape
        if values.ndim == 0 or values.shape[1:] != shape:
            wanted = ", ".join(["rows", *map(str, shape)])
            raise ValueError(f"x has shape {values.shape}, but this distribution needs ({wanted}).")
        return cls(family, values, read_weights(weights, len(values)))

    def fold(self, summarise: Callable[[Any, Observations], Any]) -> Any:
        data = self.continuous(complete=False)
        columns = data.schema.columns
        wide = sum(leaf.size for leaf in jax.tree.leaves(self.family)) > 2**16
        block = chunk_rows(columns) if wide else block_rows(columns)
        return data.rows(Units.plain(columns)).fold(_observing(summarise), self.family, block=block)

    def log_likelihood(self) -> Float[Array, ""]:
        return self.fold(_log_likelihood).total

    def split(self) -> list["Sample"]:
        assert isinstance(self.family, Product)
        pairs = zip(self.family.listed, self.family.split(self.x), strict=True)
        return [Sample(part, x, self.weights) for part, x in pairs]

    def continuous(self, complete: bool) -> Data:
        """Return the rows as those of a classifier with one class."""
        x = self.x.reshape(len(self.x), math.prod(self.x.shape[1:]))
        groups = () if complete else (Group("gaussian", range(x.shape[1])),)
        return Data(x, None, self.weights, Schema(_ONE_CLASS, x.shape[1], None, groups))

    def gaussian_prior(self, prior: Priors) -> Priors:
        return combine(*(each for each in as_tuple(prior) if isinstance(each, Flat | Shrinkage)))

    def refuse_unsupported(self, given: Any, failed: Array) -> None:
        """Name a value outside the support. Only a result that `failed` pays for the search."""
        if under_transformation() or not failed:
            return
        weights = jnp.ones(len(self.x)) if self.weights is None else floats(self.weights)
        Observations.of(self.family, floats(self.x), weights).refuse_unsupported(self.family, given)


def conjugate_of(family: Distribution) -> type | None:
    if isinstance(family, Counted):
        return Beta if isinstance(family, Trials) else Dirichlet
    return None


def resolve_prior(family: Distribution, prior: Priors | None) -> Priors:
    """Check a prior, and complete it with the default."""
    parts = _parts(family)
    counted = [part for part in parts if isinstance(part, Counted | Poisson)]

    def reaches(each: AnyPrior) -> bool:
        if isinstance(each, Shrinkage):
            return any(isinstance(part, Gaussian) for part in parts)
        return any(reaches_counts(each, conjugate_of(part)) for part in counted)

    resolved = combine(*as_tuple(prior))
    refuse_unreached(resolved, reaches, "Use Flat, or one that is conjugate to it.")
    for part in counted:
        resolved = with_pseudocount(resolved, conjugate_of(part))
    return resolved


def log_prior(family: Distribution, prior: Priors) -> Float[Array, ""]:
    total = jnp.zeros(())
    for part in _parts(family):
        if isinstance(part, Counted | Poisson):
            logs = (
                part.outcome_logs if isinstance(part, Counted) else safe_log(part.rate)[..., None]
            )
            total += weighted_log(
                pseudocounts(prior, conjugate_of(part), logs.shape[-1]), logs
            ).sum()
    return total


def _parts(family: Distribution) -> list[Distribution]:
    if isinstance(family, Product):
        return [part for each in family.listed for part in _parts(each)]
    return [family]


@functools.cache
def _observing(summarise: Callable[[Any, Observations], Any]) -> Callable[[Any, Block], Any]:
    def summarise_block(family: Distribution, block: Block) -> Any:
        x = block.x.reshape(len(block.x), *family.batch_shape, *family.event_shape)
        return summarise(family, Observations.of(family, x, block.weights))

    return summarise_block


def _log_likelihood(family: Distribution, seen: Observations) -> Sum:
    return Sum.of(seen.log_likelihood(family).sum())
