"""Learning from one batch after another, with no second look at any."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxprob.data.boundary import Data, read
from jaxprob.data.labels import REAL
from jaxprob.data.rows import merge_parts
from jaxprob.data.surveyed import Piece, read_piece, total_census
from jaxprob.distributions.base import positive
from jaxprob.fitting import least_squares
from jaxprob.fitting.accumulator import Accumulator
from jaxprob.fitting.closed_form import conclude
from jaxprob.fitting.fit import fit
from jaxprob.fitting.method import Info, Statistics
from jaxprob.fitting.one_pass import has_fixed_size, has_statistics
from jaxprob.fitting.recipe import Recipe, kind_of
from jaxprob.fitting.report import report
from jaxprob.fitting.statistics import collect, estimate, merge_statistics
from jaxprob.generative.em_pass import expect
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.tallies import Tally
from jaxprob.numerics.status import Status, worst
from jaxprob.numerics.sums import all_finite, faded, merge_trees
from jaxprob.priors import L2, Priors, select

# Stepwise EM gives its t-th batch at least this power of t as its share (Liang and Klein, 2009).
_STEP_POWER = -0.7


@dataclasses.dataclass(frozen=True)
class Online:
    """A model that learns from each batch that `update` gives it. It keeps statistics, not rows.

    It begins with a recipe, or with a fitted model and its `info`. A closed form stays exactly the
    fit to all the rows so far, and a mixture takes a step of stepwise EM. With a `half_life`, a
    row's weight halves whenever so much more weight has come.

    >>> model, info = jp.fit(jp.lda(), x[::2], y[::2])
    >>> learner = jp.Online(model, info).update(x[1::2], y[1::2])
    >>> bool(jnp.allclose(learner.model.means, jp.fit(jp.lda(), x, y)[0].means))
    True
    """

    source: Any
    info: Info | None = dataclasses.field(default=None, repr=False)
    _: dataclasses.KW_ONLY
    prior: Priors | None = None
    half_life: float | None = None
    key: PRNGKeyArray | None = None
    # While a recipe may meet new classes and levels; and the weight of all rows, before fading.
    _accumulator: Accumulator | None = dataclasses.field(default=None, repr=False)
    _seen: float | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not learns_online(self.source):
            raise TypeError(
                "Online takes naive_bayes, lda, qda, a mixture or ridge. For another model, call "
                "jp.gradient_step on each batch, or fit it to jp.Batches."
            )
        if not isinstance(self.source, Recipe) and (
            self.info is None or self.info.statistics is None
        ):
            raise ValueError(
                "A fitted model needs the info of its fit, by a closed form or EM, which holds the "
                "statistics of its rows: jp.Online(model, info)."
            )
        if self.half_life is not None:
            positive(self.half_life, "half_life")

    @property
    def model(self) -> Any:
        """The model of the rows so far."""
        model, info = self.result()
        report(info.status, None)
        return model

    def result(self) -> tuple[Any, Info]:
        """Return the model with its `Info`, and without a warning."""
        if self._accumulator is not None:
            return estimate(self.source, self._accumulator.statistics(), self.prior)
        if self.info is None:
            raise ValueError("There is no model yet. Call update with some rows first.")
        return self.source, self.info

    def update(self, x: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Return the learner that has also seen these rows. This one stays as it was."""
        schema = getattr(self._accumulator or self.source, "schema", None)
        real = not issubclass(kind_of(self.source), Mixture)
        if (piece := read_piece(x, y, weights, schema and schema.names, real, 0)) is None:
            return self
        weight = len(piece.table.cells) if piece.weights is None else float(piece.weights.sum())
        fading = 1.0 if self.half_life is None else 0.5 ** (weight / self.half_life)
        if not isinstance(self.source, Recipe):
            return self._stepped(piece, weight, fading)
        if has_statistics(self.source) and (own := self._accumulated(piece, fading)):
            return dataclasses.replace(self, _accumulator=own)
        if self._accumulator is not None:  # these rows take EM, which needs a model to go on from
            model, info = self.result()
            return type(self)(model, info, half_life=self.half_life)._stepped(piece, weight, fading)
        options = {"weights": piece.weights, "prior": self.prior, "key": self.key}
        model, info = fit(self.source, piece.table, piece.y, **options)
        return dataclasses.replace(self, source=model, info=info, prior=None)

    def _accumulated(self, piece: Piece, fading: float) -> Accumulator | None:
        """Return None if these rows lack labels, or cells that are correlated."""
        census = piece.census(self.source.columns, False, gaps=False)
        if None in census.labels or not census.labelled:
            return None
        if (old := self._accumulator) is None:
            own = Accumulator.of(self.source, census)
        else:
            own = old.widened(total_census([old.census, census]))
        data = own.read(piece)
        own, finite = own.added(data, fading=self.half_life and fading)
        if not finite and (data.schema.groups or not data.most_missing()):
            raise data.blame()
        return own if finite else None

    def _stepped(self, piece: Piece, weight: float, fading: float) -> Self:
        model, old = self.source, self.result()[1].statistics
        assert old is not None
        schema, seen = model.schema, (self._seen or float(old.weights.sum())) + weight
        data = read(piece.table, piece.y, piece.weights, schema, schema.counts_tokens, True)
        model = model if self.prior is None else model.replace(prior=self.prior)
        if isinstance(model, Mixture):
            share = 0.0 if self.half_life else (seen / weight) ** _STEP_POWER
            model, info = _updated_mixture(model, data, old, fading, share)
        else:
            model, info = _updated_ridge(model, data, old, fading)
        if np.asarray(info.status) == Status.BAD_INPUT:
            raise data.blame()
        return dataclasses.replace(self, source=model, info=info, _seen=seen)


def learns_online(source: Any) -> bool:
    if issubclass(kind_of(source), Mixture):
        return has_fixed_size(source)
    if isinstance(source, Recipe):
        return source.classes == REAL and "intercept" in dict(source.options)
    return source.schema.labels.real and hasattr(source, "linear")


def _updated_mixture(
    model: Mixture, data: Data, old: Statistics, fading: Any, least_share: Any
) -> tuple[Mixture, Info]:
    data.allows_gaps = data.allows_hidden = True
    gaps = data.gaps()
    if model.sizes or data.lacks_labels() or (gaps and not model.schema.groups):
        # Old guesses about what is hidden grow stale, so the new rows get their share regardless.
        rows = data.rows(model.units).resident()
        return _stepwise(model, rows, old.tally, fading, least_share, gaps)
    old = old.replace(tally=faded(old.tally, fading))
    return estimate(model, merge_statistics(old, collect(model, data)[0]), None)


def _updated_ridge(model: Any, data: Data, old: Statistics, fading: float) -> tuple[Any, Info]:
    if not data.labelled:
        raise ValueError("y is missing: ridge needs a number for each row of x.")
    new = least_squares.collect(model, data.rows(model.units))
    if any(each.unit is not None for each in select(model.prior, L2)):
        model = model.replace(prior=())  # the default is scaled to all the rows so far
    return least_squares.estimate(model, merge_parts([faded(old.tally, fading), new]))


@jax.jit(static_argnums=5)
def _stepwise(
    model: Mixture, rows: Any, old: Tally, fading: Array, least_share: Array, gaps: int
) -> tuple:
    """The objective is that of the expected statistics."""
    model.check()
    value, new = expect(model, rows, gaps, 1.0)
    new = new._replace(components=model.components.unframed(new.components))
    room = new.weights.total.sum() * (1 - least_share) / (least_share * old.weights.total.sum())
    tally = merge_trees(faded(old, jnp.minimum(fading, room)), new)
    fitted, info = conclude(*model.with_default_prior(tally).estimate(tally))
    bad = Status.BAD_INPUT.when(~all_finite(tally) | jnp.isnan(value))
    return fitted, Info.of_one_step(worst(info.status, bad), info.objective).keeping(fitted, tally)
