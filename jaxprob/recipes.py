"""The models that `fit` can build."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import BernoulliLink, Link, SoftmaxLink
from jaxprob.conditional.model import Conditional
from jaxprob.data.boundary import Schema
from jaxprob.data.labels import Labels
from jaxprob.data.units import Units
from jaxprob.fitting.recipe import Recipe
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.moments import Form
from jaxprob.numerics.tracing import is_traced

Classes = int | Iterable[Any] | None
Proportions = ArrayLike | Iterable[float] | Mapping[Any, float] | None
MAX_SOFTMAX_CLASSES = 8192


def naive_bayes(
    columns: str | None = None,
    unbiased: bool = False,
    *,
    classes: Classes = None,
    proportions: Proportions = None,
) -> Recipe:
    """Columns are independent Gaussians within each class. `unbiased` divides by nₖ - 1.

    >>> jp.fit(jp.naive_bayes(), x, y)[0].covariances.shape
    (3, 4)
    """
    if columns not in (None, "gaussian"):
        raise ValueError(f"columns must be 'gaussian', not {columns!r}.")
    return _gaussian("diag", unbiased, classes, proportions)


def lda(
    unbiased: bool = False, *, classes: Classes = None, proportions: Proportions = None
) -> Recipe:
    """Gaussian classes that share one covariance. `unbiased` divides by n - K.

    `proportions` fixes p(y): in the order of the classes, or as a mapping from label.

    >>> jp.fit(jp.lda(proportions=[0.5, 0.25, 0.25]), x, y)[0].project(x).shape
    (150, 2)
    """
    return _gaussian("tied", unbiased, classes, proportions)


def qda(
    unbiased: bool = False, *, classes: Classes = None, proportions: Proportions = None
) -> Recipe:
    """Gaussian classes with a covariance each. `unbiased` divides by nₖ - 1.

    >>> jp.fit(jp.qda(), x, y)[0].covariances.shape
    (3, 4, 4)
    """
    return _gaussian("full", unbiased, classes, proportions)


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
        ("intercept", _flag(intercept, "intercept")),
    )
    return Recipe(Conditional, _build_logistic, _declare(classes), options)


def _gaussian(form: Form, unbiased: bool, classes: Classes, proportions: Any) -> Recipe:
    keys = None
    if hasattr(proportions, "items"):
        keys, proportions = zip(*proportions.items(), strict=True)
    options = ("form", form), ("unbiased", _flag(unbiased, "unbiased")), ("keys", keys)
    return Recipe(Mixture, _build_gaussian, _declare(classes), options, _read(proportions))


def _build_gaussian(
    schema: Schema, units: Units, proportions: Any, form: Form, unbiased: bool, keys: Any
) -> Mixture:
    count = len(schema.labels)
    logits = jnp.zeros(count) if proportions is None else _logits(proportions, keys, schema.labels)
    family = Gaussians.standard(count, schema.columns, form, unbiased)
    return Mixture((), units, schema, logits, family, given_proportions=proportions is not None)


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
        return BernoulliLink() if len(labels) == 2 else SoftmaxLink()
    if reference not in labels.values:
        raise ValueError(
            f"reference is {reference!r}, which is not one of the classes {labels}. "
            "Give a label, or True for the last class."
        )
    return SoftmaxLink(labels.position(reference))


def _logits(proportions: Float[Array, " K"], keys: Any, labels: Labels) -> Float[Array, " K"]:
    if len(proportions) != len(labels) or (keys is not None and set(keys) != set(labels.values)):
        raise ValueError(
            f"proportions has {f'the labels {list(keys)}' if keys else len(proportions)}, but the "
            f"{len(labels)} classes are {labels}. Give one for each."
        )
    if keys is not None:
        proportions = proportions[np.array([keys.index(label) for label in labels.values])]
    zero = proportions == 0
    return jax.nn.log_softmax(jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, proportions))))


def _read(proportions: Any) -> Any:
    if proportions is None:
        return None
    traced = any(map(is_traced, jax.tree.leaves(proportions)))
    values = (jnp if traced else np).asarray(proportions, float)
    if values.ndim != 1 or not (traced or (values.min() >= 0 and 0 < values.sum() < np.inf)):
        raise ValueError(
            "proportions must be one finite number for each class, none negative and not all "
            f"zero; got {proportions}."
        )
    return values


def _declare(classes: Classes) -> Labels | None:
    return None if classes is None else Labels.declare(classes)


def _flag(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)
