"""New components for a schema."""

from typing import Any

import jax.numpy as jnp

from jaxprob.data.columns import Group
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.generative.bernoullis import Bernoullis
from jaxprob.generative.categoricals import Categoricals
from jaxprob.generative.family import Family
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.multinomials import Multinomials
from jaxprob.generative.poissons import Poissons
from jaxprob.generative.products import Products

MAX_PROBABILITIES = 2**27


def blank_mixture(schema: Schema, units: Units, components: Family) -> Mixture:
    return Mixture((), units, schema, jnp.zeros(len(schema.labels)), components, False)


def independent_columns(
    count: int, groups: tuple[Group, ...], unbiased: bool, kernels: Any = None
) -> Family:
    """`kernels(group)` makes the family of a group of kernel columns."""
    parts = tuple(_family(count, group, unbiased, kernels) for group in groups)
    return parts[0] if len(parts) == 1 else Products(parts, groups)


def _family(count: int, group: Group, unbiased: bool, kernels: Any) -> Family:
    width = sum(map(len, group.levels)) or len(group.columns)
    if count * width > MAX_PROBABILITIES:
        raise ValueError(
            f"{count:,} classes by {width:,} columns or levels exceed the limit of "
            f"{MAX_PROBABILITIES:,} parameters. Merge rare classes or levels."
        )
    logits = jnp.zeros((count, width))
    match group.kind:
        case "gaussian":
            return Gaussians.standard(count, width, "diag", unbiased)
        case "spherical":
            return Gaussians(logits, logits[:, :1], None, "diag", unbiased, spherical=True)
        case "kde" | "joint kde":
            return kernels(group)
        case "bernoulli":
            return Bernoullis(logits)
        case "multinomial":
            return Multinomials(logits, jnp.ones(count))
        case "poisson":
            return Poissons(logits)
        case _:
            return Categoricals(logits, jnp.ones(width), group)
