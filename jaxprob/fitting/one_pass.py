"""A closed-form fit from one pass over batches, with nothing known of them beforehand."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from jaxprob.data.batches import Batches, read_ahead
from jaxprob.data.columns import JOINT_KDE, PATTERN
from jaxprob.data.sources import head_of, surveyed
from jaxprob.data.streamed import in_batch, pieces
from jaxprob.data.surveyed import Surveyed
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
    fresh = isinstance(source, Recipe)
    columns = source.columns if fresh else None
    stream = pieces(batches, None if fresh else source.schema.names, False)
    census, head = head_of(stream, columns, False)
    if not (fresh or census.labelled):
        return None
    own, complete = Accumulator.of(source, census), True
    checkpoint = path and Checkpoint(
        path, [source, repr(getattr(source, "options", None)), prior, census.excerpt()]
    )
    done, *kept = checkpoint.states.get("batches", [0]) if checkpoint else [0]

    def with_census(piece: Any) -> Any:
        nonlocal census
        census = (
            census
            if any(piece is each for each in head)
            else surveyed(census, piece, columns, False, False)
        )
        return piece, census

    try:
        for count, (piece, seen) in enumerate(
            read_ahead(map(with_census, itertools.chain(head, stream))), 1
        ):
            if None in seen.labels:
                return None
            with in_batch(piece.number):
                own = own.widened(seen)
                if count == done:
                    own = dataclasses.replace(
                        own, total=jax.tree.structure(own.blank()).unflatten(kept)
                    )
                if count <= done:
                    continue
                data = own.read(piece)
                added, finite = own.added(data, complete)
                if not finite and complete:  # missing cells are looked for only once some are met
                    added, finite = own.added(data, complete := False)
                if not finite:
                    data.allows_gaps = True
                    error = data.blame()
                    if data.most_missing() and not data.schema.groups:
                        return None
                    raise error
            own = added
            if checkpoint:
                checkpoint.keep("batches", [count, *jax.tree.leaves(own.total)])
    finally:
        if checkpoint:
            checkpoint.write()
    if own.total is None and checkpoint:
        raise checkpoint.mismatch()
    whole = Surveyed(np.zeros((0, 1)), None, None, own.schema, census=own.census)
    refuse_unfit(whole, declared=not fresh or source.classes is not None)
    refuse_blank_columns(whole)
    model, info = estimate(source, own.statistics(), prior)
    if info.status == Status.IMPRECISE.value and not batches.once:
        return None
    report(info.status, whole, model, depth=4)
    return model, info
