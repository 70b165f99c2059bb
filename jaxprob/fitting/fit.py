"""The one verb."""

import os
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxprob.data.batches import Batches
from jaxprob.data.boundary import Data
from jaxprob.data.rows import Rows
from jaxprob.data.sharded import Sharded
from jaxprob.fitting.checkpoint import Checkpoint
from jaxprob.fitting.choice import CLOSED_FORM, DEFAULT_EM, choose_method, is_hidden, read_method
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.em import EM
from jaxprob.fitting.initialize import starting_model
from jaxprob.fitting.iterative import Iterative
from jaxprob.fitting.lone import fit_distribution, is_distribution
from jaxprob.fitting.method import Info, Method
from jaxprob.fitting.monitor import Monitor
from jaxprob.fitting.one_pass import fit_in_one_pass, has_statistics
from jaxprob.fitting.preparation import for_em, prepare
from jaxprob.fitting.recipe import Start
from jaxprob.fitting.report import report
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.status import Status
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
    streamed = isinstance(x, Batches) and y is None and weights is None
    if streamed and isinstance(method, ClosedForm | None) and has_statistics(source):
        if found := fit_in_one_pass(source, x, prior, checkpoint):
            return found
        checkpoint = checkpoint and f"{checkpoint}.more"
    options = prior, method, key
    data, rows, start = prepare(source, x, y, weights, *options)
    chosen = choose_method(method, start, data)
    if isinstance(x, np.memmap) and x.nbytes > _LARGE_MAP and not isinstance(chosen, ClosedForm):
        data, rows, start = prepare(source, Batches((x, y, weights)), None, None, *options)
    start = _start_for(chosen, data, rows, start)
    model, info = _run(chosen, data, rows, start, progress, checkpoint)
    report(info.status, data, model)
    return _off_the_mesh((model, info)) if isinstance(data, Sharded) else (model, info)


def _start_for(method: Method, data: Data, rows: Rows, start: Start) -> Start:
    if isinstance(method, EM):
        return for_em(start, data)
    if isinstance(method, Iterative) and isinstance(start.blueprint, Mixture):
        placed = start._replace(source=starting_model(data, rows, start), prior=None)
        return placed.with_gaps(data.gaps())
    return start


def _run(
    method: Method, data: Data, rows: Rows, start: Start, progress: bool, path: Any
) -> tuple[Any, Info]:
    """In large data, what is missing is looked for only once the default closed form has failed."""
    provisional, checkpoint = method is CLOSED_FORM, None
    if path is not None and (not provisional or is_hidden(start, data, look=True)):
        checkpoint = Checkpoint(path, _identity(start, method, data), data.is_sound)
    monitor = Monitor.of(progress, checkpoint)
    try:
        model, info = method.run(rows, start, monitor)
        failed = not is_traced(info.status) and np.asarray(info.status) == Status.BAD_INPUT
        if failed and provisional and is_hidden(start, data, look=True):
            return jax.block_until_ready(DEFAULT_EM.run(rows, for_em(start, data), monitor))
        return model, info
    finally:
        if checkpoint:
            checkpoint.write()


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
