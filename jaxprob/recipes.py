"""The models that `fit` can build."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import Link, SoftmaxLink, default_link
from jaxprob.conditional.model import Conditional
from jaxprob.data.columns import KINDS, PATTERN, Declaration
from jaxprob.data.labels import Labels
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.fitting.recipe import Recipe
from jaxprob.generative.building import blank_mixture, independent_columns
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.moments import Form
from jaxprob.numerics.safe import safe_log
from jaxprob.numerics.tracing import is_traced

Classes = int | Iterable[Any] | None
Proportions = ArrayLike | Iterable[float] | Mapping[Any, float] | None
MAX_SOFTMAX_CLASSES = 8192


def naive_bayes(
    columns: str | Mapping[Any, str] | None = None,
    unbiased: bool = False,
    *,
    classes: Classes = None,
    proportions: Proportions = None,
    levels: Any = None,
) -> Recipe:
    """Columns are independent within each class, and a missing cell is left out.

    `columns` is "gaussian", "bernoulli", "categorical", "multinomial" or "poisson"; or a mapping
    from column to these, with Gaussian for the rest. `levels` declares the categorical ones': one
    count for all, or a count or a list for each. `unbiased` divides variances by nₖ - 1.

    >>> jp.fit(jp.naive_bayes({0: "poisson"}), x.round(), y)[0].means.shape
    (3, 4)
    """
    columns = columns or "gaussian"
    for kind in columns.values() if isinstance(columns, Mapping) else [columns]:
        if kind not in KINDS:
            raise ValueError(f"columns must be one of {KINDS}, or a mapping to them; not {kind!r}.")
    return _generative("diag", unbiased, classes, proportions, Declaration.read(columns, levels))


def full_bayes(
    *,
    classes: Classes = None,
    proportions: Proportions = None,
    levels: Any = None,
    capacity: int | None = None,
) -> Recipe:
    """Each class gives every pattern of binary or categorical columns its own probability.

    `capacity` is the most distinct rows to store. By default there is room for all.

    >>> jp.fit(jp.full_bayes(), x > 3, y)[0].table().shape
    (2, 2, 2, 2, 3)
    """
    return _generative(
        None, False, classes, proportions, Declaration.read(PATTERN, levels, capacity)
    )


def conditional_table(
    *, classes: Classes = None, levels: Any = None, capacity: int | None = None
) -> Recipe:
    """Every pattern of binary or categorical columns has its own p(y | x).

    >>> jp.fit(jp.conditional_table(), x > 3, y)[0].table().shape
    (2, 2, 2, 2, 3)
    """
    columns = Declaration.read(PATTERN, levels, capacity)
    return Recipe(Conditional, _build_table, _declare(classes), (), None, columns)


def lda(
    unbiased: bool = False, *, classes: Classes = None, proportions: Proportions = None
) -> Recipe:
    """Gaussian classes that share one covariance. `unbiased` divides by n - K.

    `proportions` fixes p(y): in the order of the classes, or as a mapping from label.

    >>> jp.fit(jp.lda(proportions=[0.5, 0.25, 0.25]), x, y)[0].project(x).shape
    (150, 2)
    """
    return _generative("tied", unbiased, classes, proportions)


def qda(
    unbiased: bool = False, *, classes: Classes = None, proportions: Proportions = None
) -> Recipe:
    """Gaussian classes with a covariance each. `unbiased` divides by nₖ - 1.

    >>> jp.fit(jp.qda(), x, y)[0].covariances.shape
    (3, 4, 4)
    """
    return _generative("full", unbiased, classes, proportions)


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


def _generative(
    form: Form | None,
    unbiased: bool,
    classes: Classes,
    proportions: Any,
    columns: Declaration | None = None,
) -> Recipe:
    keys = None
    if hasattr(proportions, "items"):
        keys, proportions = zip(*proportions.items(), strict=True)
    options = ("form", form), ("unbiased", _flag(unbiased, "unbiased")), ("keys", keys)
    return Recipe(Mixture, _build_mixture, _declare(classes), options, _read(proportions), columns)


def _build_mixture(
    schema: Schema, units: Units, proportions: Any, form: Form | None, unbiased: bool, keys: Any
) -> Mixture:
    count = len(schema.labels)
    family: Any = None  # a table gets its components with its patterns
    if form == "diag":
        family = independent_columns(count, schema.groups, unbiased)
    elif form is not None:
        family = Gaussians.standard(count, schema.columns, form, unbiased)
    model = blank_mixture(schema, units, family)
    if proportions is None:
        return model
    return model.replace(logits=_logits(proportions, keys, schema.labels), given_proportions=True)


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


def _logits(proportions: Float[Array, " K"], keys: Any, labels: Labels) -> Float[Array, " K"]:
    if len(proportions) != len(labels) or (keys is not None and set(keys) != set(labels.values)):
        raise ValueError(
            f"proportions has {f'the labels {list(keys)}' if keys else len(proportions)}, but the "
            f"{len(labels)} classes are {labels}. Give one for each."
        )
    if keys is not None:
        proportions = proportions[np.array([keys.index(label) for label in labels.values])]
    return jax.nn.log_softmax(safe_log(proportions))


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
