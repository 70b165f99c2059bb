"""From a user's arguments to the data, the rows and the start of a fit."""

from typing import Any

from jaxprob.data.boundary import Data
from jaxprob.data.labels import REAL
from jaxprob.data.patterns import Patterns
from jaxprob.data.rows import Rows
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.method import Method
from jaxprob.fitting.newton import Newton
from jaxprob.fitting.reading import read_training
from jaxprob.fitting.recipe import Recipe, Start, kind_of, members_of
from jaxprob.fitting.report import refuse_blank_columns, refuse_unfit, refuse_unfit_for_em
from jaxprob.generative.mixture import Mixture
from jaxprob.priors import Priors


def prepare(
    source: Any, x: Any, y: Any, weights: Any, prior: Priors | None, method: Method | None, key: Any
) -> tuple[Data, Rows, Start]:
    data, fresh = _read(source, x, y, weights, prior, method), isinstance(source, Recipe)
    _check(source, data, method)
    units = data.choose_units() if fresh or not source.keeps_units else source.units
    source = source.sized(data.schema, data.count) if fresh else source
    rows, start = data.rows(units), Start.of(source, prior, units, data.schema)._replace(key=key)
    if data.schema.is_table:
        capacity = getattr(getattr(source, "columns", None), "capacity", None)
        start = start._replace(patterns=Patterns.find(data, units, capacity))
    return data, rows, start


def for_em(start: Start, data: Data) -> Start:
    refuse_unfit_for_em(data, members_of(start.source, data.schema.labels))
    return start.with_gaps(data.gaps())


def _read(
    source: Any, x: Any, y: Any, weights: Any, prior: Priors | None, method: Method | None
) -> Data:
    plain_ridge = isinstance(source, Recipe) and source.classes == REAL and source.features is None
    one_pass = plain_ridge and isinstance(method, ClosedForm | None)
    sparse = not isinstance(method, Newton | ClosedForm)
    data = read_training(source, x, y, weights, prior, sparse, one_pass)
    needs_complete = data.schema.has_kernels or isinstance(method, ClosedForm)
    data.allows_gaps = issubclass(kind_of(source), Mixture) and not needs_complete
    data.allows_hidden = data.allows_gaps and not getattr(method, "conditional", False)
    return data


def _check(source: Any, data: Data, method: Method | None) -> None:
    refuse_unfit(data, declared=not isinstance(source, Recipe) or source.classes is not None)
    if issubclass(kind_of(source), Mixture):
        refuse_blank_columns(data)
    if data.schema.has_kernels and type(data) is not Data:
        raise TypeError(
            "A kernel estimate keeps every row, so it cannot be fitted to batches or shards. Fit "
            "it to a sample of the rows, or fit jp.gmm."
        )
    unlabelled = not data.labelled and len(data.schema.labels) > 1
    if unlabelled and not data.allows_hidden and not isinstance(method, ClosedForm):
        raise ValueError("y is missing: this fit needs a label for each row of x.")
