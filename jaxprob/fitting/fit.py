"""The one verb."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxprob.classifier import Classifier
from jaxprob.data.boundary import Data
from jaxprob.data.checks import refuse_blank_columns
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.costs import Size
from jaxprob.fitting.em import EM, first_start
from jaxprob.fitting.full_batch import FullBatch
from jaxprob.fitting.lone import fit_distribution, is_distribution
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.newton import Newton
from jaxprob.fitting.recipe import Recipe, Start, kind_of, members_of, read_training
from jaxprob.fitting.report import refuse_unfit, refuse_unfit_for_em, report
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import all_finite
from jaxprob.numerics.tracing import is_traced, under_transformation
from jaxprob.priors import Priors

_CLOSED_FORM, _EM, _NEWTON, _LBFGS = ClosedForm(), EM(), Newton(), FullBatch()
_CHEAP_TO_SCAN = 2**15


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
    given. A distribution, or its class, is fitted to x alone. `key` seeds EM's start.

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
    method = _read_method(method)
    data, rows, start = _prepare(recipe_or_model, x, y, weights, prior, method)
    hidden = _is_hidden(recipe_or_model, data, look=data.x.size < _CHEAP_TO_SCAN)
    chosen = _choose(method, recipe_or_model, data, hidden)
    if not isinstance(chosen, EM):
        model, info = chosen.run(rows, start, bool(progress))
        # In large data, what is missing is looked for only once the closed form has failed.
        failed = not is_traced(info.status) and np.asarray(info.status) == Status.BAD_INPUT
        if not (failed and method is None and _is_hidden(recipe_or_model, data, look=True)):
            report(info.status, data, model)
            return model, info
        chosen = _EM
    model, info = chosen.run(rows, _for_em(start, data, key), bool(progress))
    report(info.status, data, model)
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

    A model that EM would fit is placed where EM would start.

    >>> jp.initialize(jp.logistic(), x, y).predict_proba(x[:1]).round(2).tolist()[0][0] < 0.34
    True
    """
    data, rows, start = _prepare(recipe_or_model, x, y, weights, prior, None)
    if data.schema.has_kernels:
        model, info = _CLOSED_FORM.run(rows, start, False)
        status = info.status
    elif _is_hidden(recipe_or_model, data, look=True):
        model, status = first_start(rows.resident(), _for_em(start, data, key))
    else:
        model, status = rows.run(_initialize, start)
    report(status, data, model)
    return model


def _prepare(
    source: Recipe | Classifier,
    x: Any,
    y: Any,
    weights: Any,
    prior: Priors | None,
    method: Method | None,
) -> tuple[Data, Rows, Start]:
    data, kind = read_training(source, x, y, weights), kind_of(source)
    data.allows_gaps = data.allows_hidden = isinstance(method, EM | None) and _EM.fits(
        kind, data.schema
    )
    refuse_unfit(data, declared=not isinstance(source, Recipe) or source.classes is not None)
    if issubclass(kind, Mixture) and isinstance(data.x, np.ndarray):
        refuse_blank_columns(data.x, data.known_weights, data.schema.names)
    if data.y is None and len(data.schema.labels) > 1 and data.schema.has_kernels:
        raise ValueError("y is missing: a kernel classifier needs a label for each row of x.")
    units = data.choose_units()
    rows, start = data.rows(units), Start.of(source, prior, units, data.schema)
    if data.schema.is_table:
        capacity = getattr(getattr(source, "columns", None), "capacity", None)
        patterns = Patterns.find(rows, len(data.x), data.schema.groups[0], capacity)
        start = start._replace(patterns=patterns)
    return data, rows, start


def _is_hidden(source: Recipe | Classifier, data: Data, look: bool) -> bool:
    """Tell whether the fit needs EM. What the data lack is seen only if they are looked at."""
    if members_of(source, data.schema.labels) or (data.y is None and len(data.schema.labels) > 1):
        return True
    if not data.allows_hidden or not (look or under_transformation()):
        return False
    unlabelled = data.y is not None and data.lacks_labels()
    return bool(unlabelled or (not data.schema.groups and data.most_missing()))


def _for_em(start: Start, data: Data, key: PRNGKeyArray | None) -> Start:
    refuse_unfit_for_em(data, members_of(start.source, data.schema.labels))
    return start.for_em(data.gaps(), key)


def _read_method(method: Any) -> Method | None:
    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    if not isinstance(method, Method | None):
        raise TypeError(
            "method must be jp.ClosedForm(), jp.EM(), jp.Newton() or jp.FullBatch(optimizer), "
            f"not {type(method).__name__}."
        )
    return method


def _choose(method: Method | None, source: Recipe | Classifier, data: Data, hidden: bool) -> Method:
    kind = kind_of(source)
    if method is None:
        if _CLOSED_FORM.fits(kind, data.schema):
            return _EM if hidden else _CLOSED_FORM
        size = Size(len(data.x), data.schema.columns + 1, len(data.schema.labels))
        return _NEWTON if size.favours_newton else _LBFGS
    if not method.fits(kind, data.schema) or (hidden and not isinstance(method, EM)):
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
