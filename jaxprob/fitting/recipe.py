"""Recipes, and the model that a fit starts from."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

import jax
import numpy as np
from jax.dtypes import canonicalize_dtype
from jaxtyping import PRNGKeyArray

from jaxprob.classifier import Classifier
from jaxprob.conditional.feature_map import FeatureMap
from jaxprob.data.columns import PATTERN, Declaration
from jaxprob.data.labels import Labels
from jaxprob.data.patterns import Patterns
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.generative.membership import Members
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.tracing import float_type
from jaxprob.priors import Priors, as_tuple, combine

P = ParamSpec("P")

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
    needs_labels: bool = dataclasses.field(default=True, metadata=_STATIC)
    features: FeatureMap | None = None
    ordered: bool = dataclasses.field(default=False, metadata=_STATIC)

    def __repr__(self) -> str:
        name, args, options = vars(self).get("call", ("Recipe", [self.kind], {}))
        shown = [*map(reprlib.repr, args), *(f"{k}={reprlib.repr(v)}" for k, v in options.items())]
        return f"{name}({', '.join(shown)})"

    def sized(self, schema: Schema, rows: int) -> "Recipe":
        """Settle what its feature map needs to know of the data's shape."""
        if self.features is None:
            return self
        return dataclasses.replace(
            self, features=self.features.sized(list(schema.column_names), rows)
        )


def recipe(make: Callable[P, Recipe]) -> Callable[P, Recipe]:
    """Let a recipe print as the call that made it."""

    @functools.wraps(make)
    def remember(*args: P.args, **options: P.kwargs) -> Recipe:
        made = make(*args, **options)
        vars(made)["call"] = make.__name__, args, options
        return made

    return remember


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, slots=True)
class _Shape:
    schema: Schema
    gaps: int = 0


class Start(NamedTuple):
    """What it takes to make a starting model, which is cheapest done inside compiled code."""

    source: Recipe | Classifier
    prior: Priors | None
    units: Units
    shape: _Shape
    patterns: Patterns | None = None
    key: PRNGKeyArray | None = None

    @classmethod
    def of(
        cls, source: Recipe | Classifier, prior: Priors | None, units: Units, schema: Schema
    ) -> "Start":
        prior = combine(*as_tuple(prior)) if as_tuple(prior) else None
        return cls(source, prior, units, _Shape(schema))

    def with_gaps(self, gaps: int) -> "Start":
        """Add a bound on the cells that a row lacks."""
        return self._replace(shape=_Shape(self.shape.schema, gaps))

    def key_for(self, use: str) -> PRNGKeyArray:
        key = jax.random.key(0) if self.key is None else self.key
        return jax.random.fold_in(key, ("features", "weights", "batches").index(use))

    @property
    def blueprint(self) -> Any:
        """The starting model, with shapes in place of its arrays."""
        leaves, structure = jax.tree.flatten(self._replace(key=None))
        return _blueprint(
            structure,
            tuple((np.shape(leaf), getattr(leaf, "dtype", float)) for leaf in leaves),
            float_type(),
        )

    def with_features(self, rows: Any) -> tuple[Any, Any]:
        """Return a `Conditional` whose feature map is fitted, and the rows of its features."""
        model = self.model()
        if isinstance(self.source, Recipe) and model.features is not None:
            model = model.with_features(rows.resident(), self.key_for("features"))
        return model, model.feature_rows(rows)

    @property
    def has_features(self) -> bool:
        return getattr(self.source, "features", None) is not None

    @property
    def may_have_gaps(self) -> bool:
        # Categorical columns skip a missing cell at no cost.
        return bool(self.shape.schema.kinds - {"categorical", PATTERN})

    @jax.jit
    def model(self) -> Any:
        source = self.source
        if isinstance(source, Recipe):
            options = dict(source.options)
            if source.features is not None:
                options["features"] = source.features
            model = source.build(self.shape.schema, self.units, source.values, **options)
        else:
            model = source.in_units(self.units)
        if self.patterns is not None:
            model = model.with_patterns(self.patterns)
        if self.prior is not None:
            model = model.replace(prior=self.prior)
        model.check()
        return model


@functools.lru_cache(256)
def _blueprint(structure: Any, shapes: tuple, precision: np.dtype) -> Any:
    leaves = (jax.ShapeDtypeStruct(shape, canonicalize_dtype(dtype)) for shape, dtype in shapes)
    return jax.eval_shape(Start.model, structure.unflatten(leaves))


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


def members_of(source: Recipe | Classifier, labels: Labels) -> Members | None:
    """Return the components of each class, if even a label leaves a row's component hidden."""
    if isinstance(source, Recipe):
        per_class = dict(source.options).get("per_class")
        return None if per_class is None else Members.read(per_class, labels)
    return source.members if isinstance(source, Mixture) and source.sizes else None
