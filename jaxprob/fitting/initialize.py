"""A model that has its data's shape and prior, and is yet to be optimised."""

from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from jaxprob.classifier import Classifier
from jaxprob.data.boundary import Data
from jaxprob.data.rows import Rows
from jaxprob.fitting.choice import CLOSED_FORM, is_hidden
from jaxprob.fitting.em import first_start
from jaxprob.fitting.monitor import QUIET
from jaxprob.fitting.preparation import for_em, prepare
from jaxprob.fitting.recipe import Recipe, Start
from jaxprob.fitting.report import report
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import all_finite
from jaxprob.priors import Priors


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
    return starting_model(*prepare(recipe_or_model, x, y, weights, prior, None, key))


def starting_model(data: Data, rows: Rows, start: Start) -> Any:
    if data.schema.has_kernels:
        model, info = CLOSED_FORM.run(rows, start, QUIET)
        status = info.status
    elif is_hidden(start, data, look=True):
        model, status = first_start(rows.resident(), for_em(start, data))
    elif start.has_features:
        model, status = rows.resident(snug=True).run(_summarised, start)
    else:
        model, status = rows.run(_summarised, start)
    report(status, data, model)
    return model


def _summarised(rows: Rows, start: Start) -> tuple[Classifier, jax.Array]:
    model = start.model() if isinstance(start.blueprint, Mixture) else start.with_features(rows)[0]
    return _neutral(model, model.collect(rows), start)


@jax.jit
def _neutral(model: Classifier, summary: Any, start: Start) -> tuple[Classifier, jax.Array]:
    model = model.with_default_prior(summary)
    if isinstance(start.source, Recipe):
        model = model.neutral(summary, start.key_for("weights"))
    return model, Status.BAD_INPUT.when(~all_finite(summary))
