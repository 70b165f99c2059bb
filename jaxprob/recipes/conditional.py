"""Recipes for models of p(y | x)."""

from typing import Any

import jax.numpy as jnp

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import Link, SoftmaxLink, default_link
from jaxprob.conditional.model import Conditional
from jaxprob.data.columns import PATTERN, Declaration
from jaxprob.data.labels import Labels
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.fitting.recipe import Recipe
from jaxprob.recipes.arguments import Classes, read_classes, read_flag

MAX_SOFTMAX_CLASSES = 8192


def logistic(*, classes: Classes = None, reference: Any = None, intercept: bool = True) -> Recipe:
    """P(y | x) is sigmoid(w · x + b) for two classes, and softmax(W x + b) for more.

    Every class has its own weights, unless one is the `reference`, whose logit is 0. That is a
    label, or True for the last class.

    >>> jp.fit(jp.logistic(reference=True), x, y)[0].coefficients[-1].tolist()
    [0.0, 0.0, 0.0, 0.0]
    """
    reference = reference.item() if hasattr(reference, "item") else reference
    # True equals 1, so the type tells them apart in the cache of compiled fits.
    options = (
        ("reference", (type(reference), reference)),
        ("intercept", read_flag(intercept, "intercept")),
    )
    return Recipe(Conditional, _build_logistic, read_classes(classes), options)


def conditional_table(
    *, classes: Classes = None, levels: Any = None, capacity: int | None = None
) -> Recipe:
    """Every pattern of binary or categorical columns has its own p(y | x).

    >>> jp.fit(jp.conditional_table(), x > 3, y)[0].table().shape
    (2, 2, 2, 2, 3)
    """
    columns = Declaration.read(PATTERN, levels, capacity)
    return Recipe(Conditional, _build_table, read_classes(classes), (), None, columns)


def _build_table(schema: Schema, units: Units, _: None) -> Conditional:
    function: Any = None  # it comes with the patterns
    return Conditional((), units, schema, function, default_link(len(schema.labels)))


def _build_logistic(
    schema: Schema, units: Units, _: None, reference: tuple[type, Any], intercept: bool
) -> Conditional:
    count = len(schema.labels)
    if count > MAX_SOFTMAX_CLASSES:
        raise ValueError(
            f"y has {count:,} classes, over the limit of {MAX_SOFTMAX_CLASSES:,} for logistic "
            "regression. Merge rare classes, or use naive_bayes() or lda()."
        )
    link = _link(schema.labels, reference[1])
    outputs = count - (link.reference is not None)
    bias = jnp.zeros(outputs) if intercept else None
    return Conditional((), units, schema, Linear(jnp.zeros((outputs, schema.columns)), bias), link)


def _link(labels: Labels, reference: Any) -> Link:
    if isinstance(reference, bool) and not isinstance(labels.values[0], bool):
        reference = labels.values[-1] if reference else None
    if reference is None:
        return default_link(len(labels))
    if reference not in labels.values:
        raise ValueError(
            f"reference is {reference!r}, which is not one of the classes {labels}. "
            "Give a label, or True for the last class."
        )
    return SoftmaxLink(labels.position(reference))
