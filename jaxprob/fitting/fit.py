"""The one verb."""

import os
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxprob.classifier import Classifier
from jaxprob.data.batches import Batches
from jaxprob.data.boundary import Data
from jaxprob.data.labels import REAL
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.data.sharded import Sharded
from jaxprob.fitting.checkpoint import Checkpoint
from jaxprob.fitting.choice import CLOSED_FORM, DEFAULT_EM, choose_method, is_hidden, read_method
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.em import EM, first_start
from jaxprob.fitting.iterative import Iterative
from jaxprob.fitting.lone import fit_distribution, is_distribution
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.monitor import QUIET, Monitor
from jaxprob.fitting.newton import Newton
from jaxprob.fitting.one_pass import fit_in_one_pass, has_statistics
from jaxprob.fitting.reading import read_training
from jaxprob.fitting.recipe import Recipe, Start, kind_of, members_of
from jaxprob.fitting.report import refuse_blank_columns, refuse_unfit, refuse_unfit_for_em, report
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.status import Status
from jaxprob.numerics.sums import all_finite
from jaxprob.numerics.tracing import is_traced, under_transformation
from jaxprob.priors import Priors

# An iterative fit streams a memory map of more bytes than this, in place of copying it.
_LARGE_MAP = 2**28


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
    checkpoint: str | os.PathLike | None = None,
) -> tuple[Any, Info]:
    """Maximise Σᵢ weightsᵢ · log p(rowᵢ) + log prior, and return `(model, info)`.

    A model given in place of a recipe is a warm start, and keeps its prior unless another is
    given. A distribution, or its class, is fitted to x alone. `key` seeds whatever is random.
    `x` may be `Batches`, or split over devices. A fit keeps its state in any `checkpoint` file, and
    goes on from there if the same call is made again.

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
    source, method = recipe_or_model, read_method(method)
    if checkpoint is not None and under_transformation():
        raise TypeError("A checkpoint is a file, so it cannot be written under a transformation.")
    closed = isinstance(method, ClosedForm | None)
    if (
        isinstance(x, Batches)
        and closed
        and y is None
        and weights is None
        and has_statistics(source)
    ):
        if found := fit_in_one_pass(source, x, prior, checkpoint):
            return found
        checkpoint = checkpoint and f"{checkpoint}.more"
    data, rows, start = _prepare(source, x, y, weights, prior, method, key)
    chosen = choose_method(method, start, data)
    if isinstance(x, np.memmap) and x.nbytes > _LARGE_MAP and not isinstance(chosen, ClosedForm):
        data, rows, start = _prepare(
            source, Batches((x, y, weights)), None, None, prior, method, key
        )
    if isinstance(chosen, EM):
        start = _for_em(start, data)
    elif isinstance(chosen, Iterative) and isinstance(start.blueprint, Mixture):
        start = start._replace(source=_initial(data, rows, start), prior=None)
        start = start.with_gaps(data.gaps())
    file = None
    if checkpoint is not None and (chosen is not CLOSED_FORM or is_hidden(start, data, look=True)):
        file = Checkpoint(checkpoint, _identity(start, chosen, data), data.is_sound)
    monitor = Monitor.of(progress, file)
    try:
        model, info = chosen.run(rows, start, monitor)
        # In large data, what is missing is looked for only once the closed form has failed.
        failed = not is_traced(info.status) and np.asarray(info.status) == Status.BAD_INPUT
        if (
            failed
            and method is None
            and chosen is CLOSED_FORM
            and is_hidden(start, data, look=True)
        ):
            model, info = jax.block_until_ready(DEFAULT_EM.run(rows, _for_em(start, data), monitor))
    finally:
        if file:
            file.write()
    report(info.status, data, model)
    return _off_the_mesh((model, info)) if isinstance(data, Sharded) else (model, info)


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
    return _initial(*_prepare(recipe_or_model, x, y, weights, prior, None, key))


def _prepare(
    source: Any, x: Any, y: Any, weights: Any, prior: Priors | None, method: Method | None, key: Any
) -> tuple[Data, Rows, Start]:
    plain_ridge = isinstance(source, Recipe) and source.classes == REAL and source.features is None
    one_pass = plain_ridge and isinstance(method, ClosedForm | None)
    sparse = not isinstance(method, Newton | ClosedForm)
    data = read_training(source, x, y, weights, prior, sparse, one_pass)
    generative = issubclass(kind_of(source), Mixture)
    data.allows_gaps = generative and not (
        data.schema.has_kernels or isinstance(method, ClosedForm)
    )
    data.allows_hidden = data.allows_gaps and not getattr(method, "conditional", False)
    fresh = isinstance(source, Recipe)
    refuse_unfit(data, declared=not fresh or source.classes is not None)
    if generative:
        refuse_blank_columns(data)
    if data.schema.has_kernels and type(data) is not Data:
        raise TypeError(
            "A kernel estimate keeps every row, so it cannot be fitted to batches or shards. Fit "
            "it to a sample of the rows, or fit jp.gmm."
        )
    if (
        not data.labelled
        and len(data.schema.labels) > 1
        and not data.allows_hidden
        and not isinstance(method, ClosedForm)
    ):
        raise ValueError("y is missing: this fit needs a label for each row of x.")
    units = data.choose_units() if fresh or not source.keeps_units else source.units
    source = source.sized(data.schema, data.count) if fresh else source
    rows, start = data.rows(units), Start.of(source, prior, units, data.schema)._replace(key=key)
    if data.schema.is_table:
        capacity = getattr(getattr(source, "columns", None), "capacity", None)
        patterns = Patterns.find(data, units, capacity)
        start = start._replace(patterns=patterns)
    return data, rows, start


def _identity(start: Start, method: Method, data: Data) -> list[Any]:
    return [
        start.source,
        start.prior,
        start.key,
        type(method).__name__,
        eqx.tree_pformat(start.blueprint),
        data.checksum(),
    ]


def _off_the_mesh(fitted: Any) -> Any:
    """Let each process use the result by itself, on any device."""
    return jax.tree.map(
        lambda leaf: leaf if is_traced(leaf) else jax.device_put(np.asarray(leaf)), fitted
    )


def _for_em(start: Start, data: Data) -> Start:
    refuse_unfit_for_em(data, members_of(start.source, data.schema.labels))
    return start.with_gaps(data.gaps())


def _initial(data: Data, rows: Rows, start: Start) -> Any:
    if data.schema.has_kernels:
        model, info = CLOSED_FORM.run(rows, start, QUIET)
        status = info.status
    elif is_hidden(start, data, look=True):
        model, status = first_start(rows.resident(), _for_em(start, data))
    elif start.has_features:
        model, status = rows.resident(snug=True).run(_initialize, start)
    else:
        model, status = rows.run(_initialize, start)
    report(status, data, model)
    return model


def _initialize(rows: Rows, start: Start) -> tuple[Classifier, jax.Array]:
    model = start.model() if isinstance(start.blueprint, Mixture) else start.with_features(rows)[0]
    return _neutral(model, model.collect(rows), start)


@jax.jit
def _neutral(model: Classifier, summary: Any, start: Start) -> tuple[Classifier, jax.Array]:
    model = model.with_default_prior(summary)
    if isinstance(start.source, Recipe):
        model = model.neutral(summary, start.key_for("weights"))
    return model, Status.BAD_INPUT.when(~all_finite(summary))
