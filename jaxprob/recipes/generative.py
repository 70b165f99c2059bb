"""Recipes for classifiers that model p(x, y)."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxprob.data.columns import JOINT_KDE, PATTERN, Declaration
from jaxprob.fitting.recipe import Recipe, recipe
from jaxprob.generative.kernels import Smoothing
from jaxprob.recipes.arguments import (
    Classes,
    Columns,
    Proportions,
    read_classes,
    read_columns,
    read_count,
)
from jaxprob.recipes.mixture_recipe import gaussian_columns, mixture_recipe, read_smoothing


@recipe
def naive_bayes(
    columns: Columns = None,
    unbiased: bool = False,
    *,
    classes: Classes = None,
    proportions: Proportions = None,
    levels: Any = None,
    bandwidth: Any = "scott",
    kernel: str = "gaussian",
) -> Recipe:
    """Columns are independent within each class, and a missing cell is left out.

    `columns` is "gaussian", "bernoulli", "categorical", "multinomial", "poisson" or "kde"; or a
    mapping from column to these, with Gaussian for the rest. `levels` declares the categorical
    ones': one count for all, or a count or a list for each. `unbiased` divides variances by
    nₖ - 1. `bandwidth` and `kernel` are as in `kde_classifier`, for the "kde" columns.

    >>> jp.fit(jp.naive_bayes({0: "poisson"}), x.round(), y)[0].means.shape
    (3, 4)
    """
    declared, smoothing = read_columns(columns, levels), read_smoothing(bandwidth, kernel, False)
    if "kde" not in declared.kind_names and smoothing[0] != Smoothing():
        raise ValueError("bandwidth or kernel is given, but no column is 'kde'. Set columns= too.")
    return mixture_recipe(
        "diag", read_classes(classes), proportions, declared, unbiased, smoothing=smoothing
    )


@recipe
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
    columns = Declaration.read(PATTERN, levels, capacity)
    return mixture_recipe(None, read_classes(classes), proportions, columns)


@recipe
def lda(
    unbiased: bool = False, *, classes: Classes = None, proportions: Proportions = None
) -> Recipe:
    """Gaussian classes that share one covariance. `unbiased` divides by n - K.

    `proportions` fixes p(y): in the order of the classes, or as a mapping from label.

    >>> jp.fit(jp.lda(proportions=[0.5, 0.25, 0.25]), x, y)[0].project(x).shape
    (150, 2)
    """
    return mixture_recipe("tied", read_classes(classes), proportions, unbiased=unbiased)


@recipe
def qda(
    unbiased: bool = False, *, classes: Classes = None, proportions: Proportions = None
) -> Recipe:
    """Gaussian classes with a covariance each. `unbiased` divides by nₖ - 1.

    >>> jp.fit(jp.qda(), x, y)[0].covariances.shape
    (3, 4, 4)
    """
    return mixture_recipe("full", read_classes(classes), proportions, unbiased=unbiased)


@recipe
def mda(
    per_class: int | Iterable[int] | Mapping[Any, int],
    covariance: str = "tied",
    *,
    classes: Classes = None,
    proportions: Proportions = None,
) -> Recipe:
    """Each class is a mixture of Gaussians. By default all their covariances are one.

    `per_class` is a count of components, or one for each class: in order, or by label.

    >>> jp.fit(jp.mda(2), x, y)[0].responsibilities(x).shape
    (150, 6)
    """
    if isinstance(per_class, Mapping):
        counts: Any = tuple(
            (label, read_count(each, "per_class")) for label, each in per_class.items()
        )
    elif isinstance(per_class, Iterable):
        counts = tuple(read_count(each, "per_class") for each in per_class)
    else:
        counts = read_count(per_class, "per_class")
    form, columns = gaussian_columns(covariance)
    return mixture_recipe(form, read_classes(classes), proportions, columns, per_class=counts)


@recipe
def kde_classifier(
    bandwidth: Any = "scott",
    kernel: str = "gaussian",
    *,
    shared: bool = False,
    classes: Classes = None,
    proportions: Proportions = None,
) -> Recipe:
    """Each class has a kernel density estimate, as in `kde`, with its own bandwidths or `shared`.

    `bandwidth` may also be "classify", for the best leave-one-out p(y | x), or a (K, d) array.

    >>> jp.fit(jp.kde_classifier("classify", shared=True), x, y)[0].bandwidths.shape
    (3, 4)
    """
    smoothing = read_smoothing(bandwidth, kernel, shared)
    columns = Declaration(JOINT_KDE)
    return mixture_recipe("diag", read_classes(classes), proportions, columns, smoothing=smoothing)
