"""Recipes for models of p(y | x)."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxprob.conditional.bases import Polynomial
from jaxprob.conditional.feature_map import Checked, as_feature_map
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.links import BernoulliLink, GaussianLink, Link, SoftmaxLink, default_link
from jaxprob.conditional.model import Conditional
from jaxprob.conditional.networks import ACTIVATIONS, Perceptron, Wrapped
from jaxprob.conditional.ordinal import NOISES, OrdinalLink
from jaxprob.data.columns import PATTERN, Declaration
from jaxprob.data.labels import REAL, Labels
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.distributions.base import positive_count
from jaxprob.fitting.recipe import Recipe, recipe
from jaxprob.recipes.arguments import Classes, read_classes, read_flag
from jaxprob.recipes.links import Logits, build_link, read_link


@recipe
def logistic(
    features: Any = None, *, classes: Classes = None, reference: Any = None, intercept: bool = True
) -> Recipe:
    """P(y | x) is sigmoid(w · x + b) for two classes, and softmax(W x + b) for more.

    Every class has its own weights, unless one is the `reference`, whose logit is 0. That is a
    label, or True for the last class.

    >>> jp.fit(jp.logistic(reference=True), x, y)[0].coefficients[-1].tolist()
    [0.0, 0.0, 0.0, 0.0]
    """
    reference = reference.item() if hasattr(reference, "item") else reference
    link = Logits(type(reference), reference)
    return _linear(link, read_classes(classes), features, read_flag(intercept, "intercept"))


@recipe
def ordinal(link: Any = "logit", features: Any = None, *, classes: Classes = None) -> Recipe:
    """P(y ≤ k | x) = F(cutpoints[k] - w · x), where F is that of "logit", "probit" or "cloglog".

    Numbers are in their own order. Other labels need `classes`, or an ordered categorical y.

    >>> jp.fit(jp.ordinal(), x, y)[0].cutpoints.shape
    (2,)
    """
    if link not in NOISES:
        raise ValueError(f"link must be one of {NOISES}, not {link!r}.")
    return _linear(link, read_classes(classes), features)


@recipe
def svm(features: Any = None, *, loss: str = "squared_hinge", classes: Classes = None) -> Recipe:
    """A support vector machine, with "squared_hinge" or "hinge" loss, each class against the rest.

    It has `predict` and `margins`, but no probabilities. `L2(λ)` is scikit-learn's C = 1 / λ.

    >>> jp.fit(jp.svm(), x, y)[0].margins(x).shape
    (150, 3)
    """
    if loss not in ("squared_hinge", "hinge"):
        raise ValueError(f"loss must be 'squared_hinge' or 'hinge', not {loss!r}.")
    return _linear(loss, read_classes(classes), features)


@recipe
def ridge(features: Any = None) -> Recipe:
    """Linear regression of a real y. `L2(λ)` minimises RSS + λ ‖w‖²: scikit-learn's alpha.

    >>> jp.fit(jp.ridge(), x[:, :3], x[:, 3], prior=jp.L2(1.0))[0].coefficients.round(2)
    Array([-0.17,  0.19,  0.51], dtype=float32)
    """
    return _linear("gaussian", REAL, features)


@recipe
def mlp(
    hidden: int | Iterable[int] = 100,
    activation: Any = "relu",
    link: Any = None,
    *,
    features: Any = None,
    classes: Classes = None,
    bias: bool = True,
    frozen: Iterable[int] = (),
    standardise: bool = True,
) -> Recipe:
    """A multilayer perceptron, with the `hidden` layers' sizes, on standardised columns.

    `activation` is a function, or a name such as "tanh". `link` is a sigmoid or softmax by default;
    "logit", "probit" or "cloglog" for ordered classes; "gaussian" for a real y; "hinge" or
    "squared_hinge"; or a `Link`. `frozen` lists the layers that keep their random weights.

    >>> jp.fit(jp.mlp((8, 8), "tanh"), x, y)[0].predict_proba(x).shape
    (150, 3)
    """
    sizes = tuple(
        positive_count(size, "hidden")
        for size in (hidden if isinstance(hidden, Iterable) else [hidden])
    )
    if not callable(activation) and activation not in ACTIVATIONS:
        raise ValueError(
            f"activation must be a function or one of {list(ACTIVATIONS)}, not {activation!r}."
        )
    layers, frozen = len(sizes) + 1, list(frozen) if isinstance(frozen, Iterable) else [frozen]
    if any(layer not in range(-layers, layers) for layer in frozen):
        raise ValueError(f"frozen must list layers from 0 to {layers - 1}, not {frozen}.")
    frozen = frozenset(layer % layers for layer in frozen)
    if len(frozen) == layers:
        raise ValueError("frozen lists every layer, which leaves nothing to fit.")
    function = _Layers(sizes, activation, read_flag(bias, "bias"), frozen)
    return _network(function, link, classes, features, standardise)


@recipe
def network(
    module: Any,
    link: Any = None,
    *,
    features: Any = None,
    classes: Classes = None,
    frozen: Callable[[Any], Any] | None = None,
    standardise: bool = True,
) -> Recipe:
    """An Equinox module as the function: from one row, standardised by default, to its outputs.

    `link` is as in `mlp`. `frozen(module)` returns the parts that stay as they are.

    >>> import equinox as eqx
    >>> module = eqx.nn.MLP(4, 3, 8, 1, key=jax.random.key(0))
    >>> jp.fit(jp.network(module), x, y)[0].function.module.layers[0].weight.shape
    (8, 4)
    """
    if not callable(module) or not any(map(eqx.is_inexact_array, jax.tree.leaves(module))):
        raise TypeError(
            f"module must be a callable Equinox module with parameters, not {module!r}."
        )
    return _network(Wrapped.of(module, frozen), link, classes, features, standardise)


@recipe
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


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Layers:
    hidden: tuple[int, ...]
    activation: str | Callable
    bias: bool
    frozen: frozenset[int]


def _linear(link: Any, classes: Labels | None, features: Any, intercept: bool = True) -> Recipe:
    options = ("link", link), ("intercept", intercept)
    maps = None if features is None else Checked((as_feature_map(features),))
    return Recipe(
        Conditional, _build_linear, classes, options, features=maps, ordered=link in NOISES
    )


def _network(
    function: Any, link: Any, classes: Classes, features: Any, standardise: bool
) -> Recipe:
    own = link if isinstance(link, Link) else None
    link = None if own is not None else read_link(link)
    if link == "gaussian" and classes is not None:
        raise ValueError("link='gaussian' is for a real y, which has no classes.")
    maps = [] if features is None else [as_feature_map(features)]
    # Even raw columns need a map, back from the model's units to the user's.
    maps.append(Polynomial(1, standardise=read_flag(standardise, "standardise")))
    labels = REAL if link == "gaussian" else read_classes(classes)
    return Recipe(
        Conditional,
        _build_network,
        labels,
        (("link", link),),
        (function, own),
        features=Checked(tuple(maps)),
        ordered=link in NOISES,
    )


def _build_linear(
    schema: Schema, units: Units, _: None, link: Any, intercept: bool, features: Any = None
) -> Conditional:
    link = build_link(link, schema.labels, units)
    outputs = link.width(len(schema.labels))
    columns = schema.columns if features is None else features.width(schema.columns)
    function = Linear(jnp.zeros((outputs, columns)), jnp.zeros(outputs) if intercept else None)
    return Conditional((), units, schema, function, link, features)


def _build_network(
    schema: Schema, units: Units, values: tuple, link: Any, features: Any
) -> Conditional:
    function, own = values
    link = build_link(link, schema.labels, units) if own is None else own
    count, columns = len(schema.labels), features.width(schema.columns)
    outputs = link.width(count)
    if isinstance(function, _Layers):
        # An ordinal link's first cut-point, and a real y's mean, are the last layer's bias.
        last = function.bias or isinstance(link, OrdinalLink | GaussianLink)
        biased = [function.bias] * len(function.hidden) + [last]
        sizes = [columns, *function.hidden, outputs]
        function = Perceptron.blank(sizes, biased, function.activation, function.frozen)
    found = len(jax.eval_shape(function.__call__, jnp.zeros((1, columns))))
    if found == count == 2 and isinstance(link, BernoulliLink):
        link, outputs = SoftmaxLink(), 2
    if found != outputs:
        raise ValueError(
            f"The module gives {found} outputs for a row, but its link needs {outputs}."
        )
    logits = jax.eval_shape(lambda: link.logits(jnp.zeros((outputs, 1)))).shape
    if logits != (count, 1):
        raise ValueError(
            f"The link turns outputs of shape {(outputs, 1)} into logits of shape {logits}, "
            f"not {(count, 1)}."
        )
    return Conditional((), units, schema, function, link, features)
