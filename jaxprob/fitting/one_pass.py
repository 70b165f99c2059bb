"""A closed-form fit from one pass over batches, with nothing known of them beforehand."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxprob.data.batches import Batches, read_ahead
from jaxprob.data.census import Census
from jaxprob.data.checks import checksum
from jaxprob.data.columns import JOINT_KDE, PATTERN
from jaxprob.data.sources import head_of, surveyed
from jaxprob.data.streamed import in_batch, pieces
from jaxprob.data.surveyed import Piece, Surveyed
from jaxprob.fitting.accumulator import Accumulator
from jaxprob.fitting.checkpoint import Checkpoint
from jaxprob.fitting.method import Info
from jaxprob.fitting.recipe import Recipe, kind_of
from jaxprob.fitting.report import refuse_blank_columns, refuse_unfit, report
from jaxprob.fitting.statistics import estimate
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.status import Status
from jaxprob.priors import Priors


def has_fixed_size(source: Any) -> bool:
    """Tell whether a generative recipe or model is neither a kernel estimate nor a table."""
    if not isinstance(source, Recipe):
        return not (source.schema.has_kernels or source.schema.is_table)
    return not source.columns or source.columns.kind_names.isdisjoint(("kde", JOINT_KDE, PATTERN))


def has_statistics(source: Any) -> bool:
    """Tell whether labelled rows give it statistics that merge."""
    if not issubclass(kind_of(source), Mixture) or not has_fixed_size(source):
        return False
    if isinstance(source, Recipe):
        return source.needs_labels and not dict(source.options).get("per_class")
    return not source.sizes


def fit_in_one_pass(
    source: Any, batches: Batches, prior: Priors | None, path: Any
) -> tuple[Mixture, Info] | None:
    """Return None if the rows turn out to need more passes: for EM, or as nearly collinear."""
    identity = [source, repr(getattr(source, "options", None)), prior]
    checkpoint = None if path is None else Checkpoint(path, identity)
    try:
        own = _accumulate(source, batches, checkpoint)
    finally:
        if checkpoint:
            checkpoint.write()
    if own is None:
        return None
    whole = Surveyed(np.zeros((0, 1)), None, None, own.schema, census=own.census)
    refuse_unfit(whole, declared=not isinstance(source, Recipe) or source.classes is not None)
    refuse_blank_columns(whole)
    model, info = estimate(source, own.statistics(), prior)
    if info.status == Status.IMPRECISE.value and not batches.once:
        return None
    report(info.status, whole, model, depth=4)
    return model, info


def _accumulate(source: Any, batches: Batches, checkpoint: Checkpoint | None) -> Accumulator | None:
    own, complete, running = None, True, 0
    done, expected, *kept = checkpoint.states.get("batches", (0, 0)) if checkpoint else (0, 0)
    for count, (piece, census) in enumerate(read_ahead(_with_census(source, batches)), 1):
        if None in census.labels or not (census.labelled or isinstance(source, Recipe)):
            return None
        if checkpoint:
            running += checksum(piece.table.cells, piece.y, piece.weights)
        with in_batch(piece.number):
            own = Accumulator.of(source, census) if own is None else own.widened(census)
            if count == done and running == expected:
                own = dataclasses.replace(
                    own, total=jax.tree.structure(own.blank()).unflatten(kept)
                )
            if count <= done:
                continue
            if done and own.total is None:
                break
            own, complete = _add(own, piece, complete)
        if own is None:
            return None
        if checkpoint:
            checkpoint.keep("batches", [count, running, *jax.tree.leaves(own.total)])
    if checkpoint and own is not None and own.total is None:
        raise checkpoint.mismatch()
    return own


def _add(own: Accumulator, piece: Piece, complete: bool) -> tuple[Accumulator | None, bool]:
    """Missing cells are looked for only once some have been met. None stands for a need of EM."""
    data = own.read(piece)
    added, finite = own.added(data, complete)
    if finite:
        return added, complete
    if complete:
        return _add(own, piece, False)
    data.allows_gaps = True
    error = data.blame()
    if data.most_missing() and not data.schema.groups:
        return None, False
    raise error


def _with_census(source: Any, batches: Batches) -> Iterator[tuple[Piece, Census]]:
    """Pair each piece with a census that covers it, and all before."""
    columns, names = (
        (source.columns, None) if isinstance(source, Recipe) else (None, source.schema.names)
    )
    stream = pieces(batches, names, False)
    census, head = head_of(stream, columns, False)
    while head:
        yield head.pop(0), census
    for piece in stream:
        yield piece, (census := surveyed(census, piece, columns, False, gaps=False))
