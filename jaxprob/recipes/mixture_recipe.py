"""The recipe behind every generative model."""

from typing import Any

import jax.numpy as jnp

from jaxprob.data.columns import JOINT_KDE, Declaration, Group
from jaxprob.data.labels import Labels
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.distributions.kde import read_bandwidth
from jaxprob.fitting.recipe import Recipe
from jaxprob.generative.building import blank_mixture, independent_columns
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.given_gaussians import read_covariance
from jaxprob.generative.kernels import Kernels, Smoothing
from jaxprob.generative.membership import Members
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.moments import Form
from jaxprob.recipes.arguments import class_logits, read_flag, read_proportions


def mixture_recipe(
    form: Form | None,
    classes: Labels | None,
    proportions: Any,
    columns: Declaration | None = None,
    unbiased: bool = False,
    per_class: Any = None,
    smoothing: tuple[Smoothing | None, Any] = (None, None),
) -> Recipe:
    """`form` is "diag" for any independent columns, and None for a table."""
    keys = None
    if hasattr(proportions, "items"):
        keys, proportions = zip(*proportions.items(), strict=True)
    options = (
        ("form", form),
        ("unbiased", read_flag(unbiased, "unbiased")),
        ("keys", keys),
        ("per_class", per_class),
        ("smoothing", smoothing[0]),
    )
    values = read_proportions(proportions), smoothing[1]
    return Recipe(Mixture, _build, classes, options, values, columns)


def gaussian_columns(covariance: str) -> tuple[Form, Declaration | None]:
    form, kind = read_covariance(covariance)
    return form, None if kind is None else Declaration(kind)


def read_smoothing(bandwidth: Any, kernel: Any, shared: bool) -> tuple[Smoothing, Any]:
    """Return what is static in a request for kernels, and any bandwidths that it gives."""
    rule, given = read_bandwidth(bandwidth, kernel, ("scott", "silverman", "loo", "classify"))
    return Smoothing(kernel, rule, read_flag(shared, "shared")), given


def _build(
    schema: Schema,
    units: Units,
    values: tuple[Any, Any],
    form: Form | None,
    unbiased: bool,
    keys: Any,
    per_class: Any,
    smoothing: Smoothing,
) -> Mixture:
    proportions, bandwidths = values
    members = Members.read(per_class, schema.labels)

    def kernels(group: Group) -> Kernels:
        family = Kernels.blank(
            members.count, len(group.columns), group.kind == JOINT_KDE, smoothing
        )
        if bandwidths is None:
            return family
        shape = family.log_bandwidths.shape
        if bandwidths.shape not in ((), (1,), shape[1:], shape):
            raise ValueError(
                f"bandwidth has shape {bandwidths.shape}. Give one number, one for each of the "
                f"{shape[1]} kernel columns, or an array of shape {shape}."
            )
        logs = jnp.log(bandwidths / group.take(units.scale))
        return family.replace(log_bandwidths=jnp.broadcast_to(logs, shape))

    family: Any = None  # a table gets its components with its patterns
    if form == "diag":
        family = independent_columns(members.count, schema.groups, unbiased, kernels)
    elif form is not None:
        family = Gaussians.standard(members.count, schema.columns, form, unbiased)
    model = blank_mixture(schema, units, family)
    if per_class is not None:
        model = model.replace(share_logits=jnp.zeros(members.filled.shape), sizes=members.sizes)
    if proportions is None:
        return model
    logits = class_logits(proportions, keys, schema.labels)
    return model.replace(logits=logits, given_proportions=True)
