"""The one verb."""

from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from jaxprob.classifier import Classifier
from jaxprob.data.boundary import Data
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.costs import Size
from jaxprob.fitting.full_batch import FullBatch
from jaxprob.fitting.lone import fit_distribution, is_distribution
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.newton import Newton
from jaxprob.fitting.recipe import Recipe, Start, kind_of, read_labelled
from jaxprob.fitting.report import refuse_unfit, report
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import all_finite
from jaxprob.priors import Priors

_CLOSED_FORM, _NEWTON, _LBFGS = ClosedForm(), Newton(), FullBatch()


def fit(
    recipe_or_model: Any,
    x: Any,
    y: Any = None,
    *,
    weights: Any = None,
    prior: Priors | None = None,
    method: Method | None = None,
    key: PRNGKeyArray | None = None,
    progress: bool = False,
) -> tuple[Any, Info]:
    """Maximise Σᵢ weightsᵢ · log p(rowᵢ) + log prior, and return `(model, info)`.

    A model given in place of a recipe is a warm start, and keeps its prior unless another is
    given. A distribution, or its class, is fitted to x alone.
    `key` seeds methods that draw random numbers, which those for these models do not.

    >>> model, info = jp.fit(jp.qda(), x, y)
    >>> bool(info.converged), model.predict_proba(x).shape
    (True, (150, 3))
    """
    if is_distribution(recipe_or_model):
        if y is not None or not isinstance(method, ClosedForm | None):
            raise ValueError("A distribution is fitted to x alone: leave out y and method.")
        model, info = fit_distribution(recipe_or_model, x, weights, prior)
        report(info.status, None)
        return model, info
    data, rows, start = _prepare(recipe_or_model, x, y, weights, prior)
    method = _choose(method, kind_of(recipe_or_model), data)
    model, info = method.run(rows, start, bool(progress))
    report(info.status, data)
    return model, info


def initialize(
    recipe_or_model: Recipe | Classifier,
    x: Any,
    y: Any = None,
    *,
    weights: Any = None,
    prior: Priors | None = None,
    key: PRNGKeyArray | None = None,
) -> Any:
    """Return a model to optimise yourself: it has the data's shape and prior, and no skill yet.

    >>> jp.initialize(jp.logistic(), x, y).predict_proba(x[:1]).round(2).tolist()[0][0] < 0.34
    True
    """
    data, rows, start = _prepare(recipe_or_model, x, y, weights, prior)
    model, status = rows.run(_initialize, start)
    report(status, data)
    return model


def _prepare(
    source: Recipe | Classifier, x: Any, y: Any, weights: Any, prior: Priors | None
) -> tuple[Data, Rows, Start]:
    data = read_labelled(source, x, y, weights)
    refuse_unfit(data, declared=not isinstance(source, Recipe) or source.classes is not None)
    units = data.choose_units()
    rows, start = data.rows(units), Start.of(source, prior, units, data.schema)
    if data.schema.is_table:
        capacity = getattr(getattr(source, "columns", None), "capacity", None)
        patterns = Patterns.find(rows, len(data.x), data.schema.groups[0], capacity)
        start = start._replace(patterns=patterns)
    return data, rows, start


def _choose(method: Method | None, kind: type[Classifier], data: Data) -> Method:
    if method is None:
        if _CLOSED_FORM.fits(kind, data.schema):
            return _CLOSED_FORM
        size = Size(len(data.x), data.schema.columns + 1, len(data.schema.labels))
        return _NEWTON if size.favours_newton else _LBFGS
    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    if not isinstance(method, Method):
        raise TypeError(
            "method must be jp.ClosedForm(), jp.Newton() or jp.FullBatch(optimizer), "
            f"not {type(method).__name__}."
        )
    if not method.fits(kind, data.schema):
        raise ValueError(
            f"method {type(method).__name__} cannot fit this {kind.__name__}. "
            "Leave method out to get one that does."
        )
    return method


def _initialize(rows: Rows, start: Start) -> tuple[Classifier, jax.Array]:
    model = start.model()
    return _neutral(model, model.collect(rows), isinstance(start.source, Recipe))


@jax.jit(static_argnums=2)
def _neutral(model: Classifier, summary: Any, fresh: bool) -> tuple[Classifier, jax.Array]:
    model = model.with_default_prior(summary)
    return model.neutral(summary) if fresh else model, Status.BAD_INPUT.when(~all_finite(summary))
