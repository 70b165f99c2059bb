"""Recipes for models of p(x), which need no labels."""

import dataclasses
from typing import Any

from jaxprob.data.columns import CUSTOM, JOINT_KDE, Declaration
from jaxprob.data.labels import Labels
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.fitting.recipe import Recipe, recipe
from jaxprob.generative.building import blank_mixture
from jaxprob.generative.custom import Components
from jaxprob.generative.mixture import Mixture
from jaxprob.recipes.arguments import Classes, Columns, read_classes, read_columns, read_count
from jaxprob.recipes.mixture_recipe import gaussian_columns, mixture_recipe, read_smoothing


@recipe
def gmm(k: int, covariance: str = "full") -> Recipe:
    """A mixture of k Gaussians, whose covariances are "full", "tied", "diag" or "spherical".

    >>> jp.fit(jp.gmm(3, "diag"), x)[0].covariances.shape
    (3, 4)
    """
    form, columns = gaussian_columns(covariance)
    return _unlabelled(k, form, columns)


@recipe
def mixture(k: int, columns: Columns = None, *, levels: Any = None) -> Recipe:
    """A mixture of k components, in each of which the columns are independent.

    `columns` and `levels` are as in `naive_bayes`, without "kde".

    >>> jp.fit(jp.mixture(2, "bernoulli"), x > x.mean(0))[0].probs.shape
    (2, 4)
    """
    declared = read_columns(columns, levels)
    if "kde" in declared.kind_names:
        raise ValueError("EM cannot fit 'kde' columns. Use 'gaussian' ones and more components.")
    return _unlabelled(k, "diag", declared)


@recipe
def kde(bandwidth: Any = "scott", kernel: str = "gaussian") -> Recipe:
    """A kernel density estimate, with a product of "gaussian" or "epanechnikov" kernels.

    `bandwidth` is "scott", "silverman", "loo" (the best leave-one-out likelihood), a number, or
    one for each column.

    >>> jp.fit(jp.kde(), x)[0].log_prob(x).shape
    (150,)
    """
    smoothing = read_smoothing(bandwidth, kernel, False)
    if smoothing[0].rule == "classify":
        raise ValueError("bandwidth='classify' needs labels. Use 'loo', or kde_classifier.")
    return _unlabelled(1, "diag", Declaration(JOINT_KDE), smoothing=smoothing)


@recipe
def custom(
    components: type[Components], k: int | None = None, *, classes: Classes = None
) -> Recipe:
    """A classifier with one of your own `Components` for each class, or a mixture of k of them."""
    if not (isinstance(components, type) and issubclass(components, Components)):
        raise TypeError(f"components must be a subclass of jp.Components, not {components!r}.")
    labels = read_classes(classes) if k is None else Labels.positions(read_count(k, "k"))
    options = (("components", components),)
    return Recipe(Mixture, _build_custom, labels, options, None, Declaration(CUSTOM), k is None)


def _build_custom(schema: Schema, units: Units, _: None, components: type[Components]) -> Mixture:
    return blank_mixture(schema, units, components.blank(len(schema.labels), schema.columns))


def _unlabelled(k: int, form: Any, columns: Declaration | None, **options: Any) -> Recipe:
    labelled = mixture_recipe(form, Labels.positions(read_count(k, "k")), None, columns, **options)
    return dataclasses.replace(labelled, needs_labels=False)
