"""Recipes, and the model that a fit starts from."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxprob.classifier import Classifier
from jaxprob.data.boundary import Data, read, read_new
from jaxprob.data.columns import PATTERN, Declaration
from jaxprob.data.labels import Labels
from jaxprob.data.patterns import Patterns
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.priors import Priors, as_tuple, combine

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Recipe:
    """A model that is yet to see its data: `build(schema, units, values, **options)` makes it.

    `values` are what a user may sweep or differentiate. All else is static.
    """

    kind: type[Classifier] = dataclasses.field(metadata=_STATIC)
    build: Callable[..., Classifier] = dataclasses.field(metadata=_STATIC)
    classes: Labels | None = dataclasses.field(metadata=_STATIC)
    options: tuple[tuple[str, Any], ...] = dataclasses.field(metadata=_STATIC)
    values: Any = None
    columns: Declaration | None = dataclasses.field(default=None, metadata=_STATIC)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, slots=True)
class _Shape:
    schema: Schema


class Start(NamedTuple):
    """What it takes to make a starting model, which is cheapest done inside compiled code."""

    source: Recipe | Classifier
    prior: Priors | None
    units: Units
    shape: _Shape
    patterns: Patterns | None = None

    @classmethod
    def of(
        cls, source: Recipe | Classifier, prior: Priors | None, units: Units, schema: Schema
    ) -> "Start":
        prior = combine(*as_tuple(prior)) if as_tuple(prior) else None
        return cls(source, prior, units, _Shape(schema))

    @property
    def may_have_gaps(self) -> bool:
        kinds = {group.kind for group in self.shape.schema.groups}
        return bool(kinds - {"categorical", PATTERN})  # those skip a missing cell at no cost

    @jax.jit
    def model(self) -> Any:
        source = self.source
        if isinstance(source, Recipe):
            options = dict(source.options)
            model = source.build(self.shape.schema, self.units, source.values, **options)
        else:
            model = source.in_units(self.units)
        if self.patterns is not None:
            model = model.with_patterns(self.patterns)
        if self.prior is not None:
            model = model.replace(prior=self.prior)
        model.check()
        return model


def kind_of(source: Recipe | Classifier) -> type[Classifier]:
    """Return the type of model that a recipe or a model fits."""
    if isinstance(source, Recipe):
        return source.kind
    if isinstance(source, Classifier):
        source.refuse_batch()
        return type(source)
    remedy = f" Call it: jp.{source.__name__}()." if hasattr(source, "__code__") else ""
    raise TypeError(
        f"Expected a recipe such as jp.lda(), or a model, but got {type(source).__name__}.{remedy}"
    )


def read_labelled(source: Recipe | Classifier, x: Any, y: Any, weights: Any) -> Data:
    """Read the data to which a recipe or a model is fitted."""
    kind_of(source)
    if y is None:
        raise ValueError("y is missing: a classifier needs a label for each row of x.")
    if isinstance(source, Recipe):
        data = read_new(x, y, weights, source.classes, source.columns)
    else:
        data = read(x, y, weights, source.schema)
    data.fitting = True
    return data
