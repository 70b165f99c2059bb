"""Cross-validation, with folds as weights."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.data.boundary import Data
from jaxprob.data.labels import MISSING
from jaxprob.data.matrix import read_table
from jaxprob.data.sources import in_one_place
from jaxprob.data.table import Table
from jaxprob.fitting.fit import fit
from jaxprob.fitting.reading import read_training
from jaxprob.fitting.recipe import Recipe
from jaxprob.fitting.report import refuse_unfit
from jaxprob.numerics.tracing import is_traced, under_transformation
from jaxprob.objectives import log_likelihood
from jaxprob.priors import Priors

Loss = Callable[[Any, Any, Any, Any], Any]


class Validation(NamedTuple):
    """Each fold's mean held-out loss, its total weight and its fit's status; each row's fold.

    If weights repeat rows, `folds` holds each fold's share of each row instead.
    """

    losses: Any
    weights: Any
    status: Any
    folds: Any

    @property
    def loss(self) -> Float[Array, ""]:
        """The mean loss of all the rows, each when it was held out."""
        return (self.losses * self.weights).sum(-1) / self.weights.sum(-1)

    @property
    def standard_error(self) -> Float[Array, ""]:
        return self.losses.std(-1, ddof=1) / self.losses.shape[-1] ** 0.5


def cross_validate(
    recipe: Recipe,
    x: Any,
    y: Any = None,
    *,
    folds: Any = 5,
    weights: Any = None,
    prior: Priors | None = None,
    method: Any = None,
    loss: Loss | None = None,
    key: PRNGKeyArray | None = None,
) -> Validation:
    """Fit without each fold in turn, and score the fold.

    `folds` is a count of shuffled, stratified folds, or each row's fold. The loss is -log p(y | x);
    -log p(x) with no y; the squared error of a real y; or an SVM's own. Another is a function
    `loss(model, x, y, weights)` that returns a weighted sum.

    >>> round(float(jp.cross_validate(jp.lda(), x, y).loss), 1)
    0.1
    """
    return Folds.of(recipe, x, y, weights, folds, key).validate(prior, method, loss)


class Folds(NamedTuple):
    """Data that have been read once, and each row's fold."""

    recipe: Recipe
    x: Any
    table: Table
    data: Data
    assigned: Any
    size: int
    key: PRNGKeyArray | None

    @classmethod
    def of(cls, recipe: Recipe, x: Any, y: Any, weights: Any, folds: Any, key: Any) -> "Folds":
        if not isinstance(recipe, Recipe):
            raise TypeError(
                f"Cross-validation takes a recipe, not a {type(recipe).__name__} that has seen "
                "the rows."
            )
        in_one_place(x, "Cross-validation")
        # A level that only the held-out fold shows must not be an error.
        table = dataclasses.replace(read_table(x), all_levels=True)
        data = read_training(recipe, table, y, weights)
        recipe, dealt = _declared(recipe, data), np.ndim(folds) == 0
        assigned = _deal(data, folds, key) if dealt else _read_folds(folds, len(data.x))
        count = int(folds if dealt else assigned.max() + 1)
        if dealt and _are_counts(data.known_weights) and not is_traced(key):
            seed = 0 if key is None else np.asarray(jax.random.key_data(key))
            repeats = data.weights.astype(np.int64)
            assigned = np.random.default_rng(seed).multinomial(
                repeats, [1 / count] * count
            ).T / np.maximum(repeats, 1)
        return cls(recipe, x, table, data, assigned, count, key)

    def validate(
        self, prior: Any, method: Any, loss: Loss | None, batched: bool = False
    ) -> Validation:
        """If `batched`, the prior's leaves have a leading axis, and so has the result."""
        data, xp = self.data, jnp if under_transformation() else np
        weights = scored = (
            xp.ones(len(data.x), np.float32) if data.weights is None else data.weights
        )
        if data.y is not None and data.lacks_labels() and not data.schema.labels.real:
            scored = weights * (data.schema.labels.encode(data.y) != MISSING)

        def hold_out(fold: Any) -> tuple:
            share = (
                self.assigned == fold
                if self.assigned.ndim == 1
                else xp.asarray(self.assigned)[fold]
            )
            held = scored * share
            options = {
                "weights": weights * (1 - share),
                "method": method,
                "key": self.key,
            }

            def score(prior: Any) -> tuple:
                model, info = fit(self.recipe, self.table, data.y, prior=prior, **options)
                if loss is None:
                    return _default_loss(model, self.table, data.y, held), info.status
                return loss(model, self.x, data.y, held), info.status

            return *(jax.vmap(score) if batched else score)(prior), held.sum()

        if xp is jnp:
            sums, status, totals = jax.lax.map(hold_out, jnp.arange(self.size))
        else:
            sums, status, totals = map(np.array, zip(*map(hold_out, range(self.size)), strict=True))
            if not totals.all():
                raise ValueError(f"Fold {totals.argmin()} has no row to score. Use fewer folds.")
        return Validation(sums.T / totals, totals, status.T, self.assigned)


def _declared(recipe: Recipe, data: Data) -> Recipe:
    """Fix the classes, so that a fold which lacks one still fits a model of the same shape."""
    if recipe.classes is None:
        data.allows_hidden = data.allows_gaps = True  # the fits themselves judge what is missing
        refuse_unfit(data, declared=False)
    return dataclasses.replace(recipe, classes=data.schema.labels)


def _are_counts(weights: np.ndarray | None) -> bool:
    """Tell whether some rows are repeats, each of which must get a fold of its own."""
    return weights is not None and weights.max() > 1 and not (weights % 1).any()


def _default_loss(model: Any, x: Any, y: Any, weights: Any) -> Any:
    if not model.schema.labels.real:
        return -log_likelihood(model, x, y, weights=weights, conditional=y is not None)
    squares = model.replace(link=model.link.for_fitting())
    return -2 * log_likelihood(squares, x, y, weights=weights) * model.link.unit**2


def _deal(data: Data, count: Any, key: PRNGKeyArray | None) -> Any:
    """Deal shuffled rows round the folds, one class after another."""
    rows, labels = len(data.x), data.schema.labels
    if not isinstance(count, int | np.integer) or not 2 <= count <= rows:
        raise ValueError(
            f"folds must be a count from 2 to the {rows} rows, or each row's fold; not {count!r}."
        )
    xp: Any = jnp if under_transformation() else np
    order = (
        np.random.default_rng(0).permutation(rows)
        if key is None
        else jax.random.permutation(key, rows)
    )
    strata = xp.zeros(rows, int)
    if data.y is not None and not labels.real:
        strata = (
            labels.encode_on_device(data.y)
            if is_traced(data.y)
            else labels.encode(data.y).astype(int)
        )
    if data.known_weights is not None:
        strata = xp.where(data.weights > 0, strata, len(labels))
    order = xp.asarray(order)[xp.argsort(xp.asarray(strata)[order], stable=True)]
    return xp.argsort(order) % count


def _read_folds(folds: Any, rows: int) -> np.ndarray:
    names, assigned = np.unique(np.asarray(folds), return_inverse=True)
    if assigned.shape != (rows,) or len(names) < 2:
        raise ValueError(f"folds must name one of two or more folds for each of the {rows} rows.")
    return assigned
