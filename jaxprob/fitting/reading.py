"""Reading training data as a recipe or a model asks."""

import functools
from typing import Any

from jaxprob.classifier import Classifier
from jaxprob.data.boundary import Data, read_new
from jaxprob.data.labels import REAL, Labels
from jaxprob.data.matrix import declared_order
from jaxprob.data.schema import Schema
from jaxprob.data.sources import read, read_parted
from jaxprob.data.table import Categories
from jaxprob.fitting.recipe import Recipe, kind_of
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.tracing import is_traced
from jaxprob.priors import L2, Priors, as_tuple, select


def read_training(
    source: Recipe | Classifier,
    x: Any,
    y: Any,
    weights: Any,
    prior: Priors | None = None,
    sparse: bool = True,
    one_pass: bool = False,
) -> Data:
    """Read the data to which a recipe or a model is fitted, by a method that may be `sparse`."""
    generative = issubclass(kind_of(source), Mixture)
    if not isinstance(source, Recipe):
        data = read(
            x, y, weights, source.schema, source.takes_sparse and (sparse or generative), True
        )
        _need_labels(data.y, not generative, generative)
        return data
    linear = sparse and not generative and source.columns is None and source.features is None

    def read_whole(x: Any, y: Any, order: list[Any] | None, weights: Any = None) -> Data:
        _need_labels(y, source.needs_labels, generative)
        if generative or source.columns is not None:
            return read_new(x, y, weights, source.classes, source.columns)
        classes = source.classes or (Labels.declare(order) if source.ordered and order else None)
        dropping = functools.partial(_dropped, prior, dict(source.options).get("intercept", True))
        data = read_new(x, y, weights, classes, None, dropping, linear)
        if source.ordered and not classes and not Categories(data.schema.labels.values).numeric:
            raise ValueError(
                f"The labels {data.schema.labels} have no order of their own. Declare it, lowest "
                "first, with classes=, or make y an ordered categorical."
            )
        return data

    def describe(x: Any, y: Any, order: list[Any] | None) -> Schema:
        return read_whole(x, y, order).schema

    real = source.classes == REAL
    parted = read_parted(x, y, weights, source.columns, real, describe, linear, one_pass)
    return parted or read_whole(x, y, declared_order(y) if source.ordered else None, weights)


def _need_labels(y: Any, needed: bool, generative: bool) -> None:
    if y is None and needed:
        remedy = " To find clusters, fit jp.gmm or jp.mixture." if generative else ""
        raise ValueError(f"y is missing: a classifier needs a label for each row of x.{remedy}")


def _dropped(prior: Priors | None, intercept: bool, place: int, levels: int) -> int:
    """Give a factor a reference level, unless a penalty would then make that level special."""
    precisions = [each.precision for each in select(as_tuple(prior), L2)]
    penalised = not as_tuple(prior) or any(is_traced(each) or each.any() for each in precisions)
    if penalised:
        return int(intercept and levels == 2)
    return int(intercept or place > 0)
