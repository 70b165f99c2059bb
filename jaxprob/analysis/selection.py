"""Choosing among recipes and priors: over a grid, or by gradient."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxprob.analysis.criteria import aic, bic
from jaxprob.analysis.tuning import descend
from jaxprob.analysis.validation import Folds, Loss
from jaxprob.fitting.fit import fit
from jaxprob.fitting.recipe import Recipe
from jaxprob.numerics.status import FitWarning, Status
from jaxprob.priors import L2

_NAMES = {"loss": "held-out loss", "aic": "AIC", "bic": "BIC"}
_CRITERIA = {"aic": aic, "bic": bic}
# A likelihood with no maximum says nothing of a model.
_UNSOUND = Status.SINGULAR, Status.COLLAPSED, Status.EMPTY, Status.SEPARATED
_PATH_COLUMNS = 2048


class Selection(NamedTuple):
    """What was tried and how it scored, and the choice: its position, recipe, prior and `Info`."""

    candidates: list[Any]
    scores: np.ndarray
    best: int
    recipe: Recipe
    prior: Any
    info: Any
    criterion: str

    @property
    def chosen(self) -> Any:
        return self.candidates[self.best]


def select(
    recipes: Any,
    x: Any,
    y: Any = None,
    *,
    priors: Any = None,
    start: Mapping[str, Any] | None = None,
    by: str = "loss",
    folds: Any = 5,
    weights: Any = None,
    method: Any = None,
    loss: Loss | None = None,
    key: PRNGKeyArray | None = None,
) -> tuple[Any, Selection]:
    """Return the best candidate's fit to all the rows, and a record of the search.

    The candidates are each of the `recipes` with each of the `priors`. They are scored `by`
    cross-validated "loss", or by "bic" or "aic". Or `recipes` is a function from positive settings
    to a recipe and a prior, and the held-out loss is minimised by gradient from `start`.

    >>> jp.select([jp.gmm(k) for k in (1, 2, 3)], x, by="bic")[1].best
    1
    >>> tune = lambda precision: (jp.logistic(), jp.L2(precision))
    >>> bool(jp.select(tune, x, y, start={"precision": 1.0})[1].chosen["precision"] < 1)
    True
    """
    if by != "loss" and by not in _CRITERIA:
        raise ValueError(f"by must be 'loss', 'bic' or 'aic', not {by!r}.")
    options = {"weights": weights, "method": method, "key": key}

    def validate(recipe: Recipe, prior: Any, batched: bool = False) -> Any:
        return Folds.of(recipe, x, y, weights, folds, key).validate(prior, method, loss, batched)

    def score(recipe: Recipe, prior: Any) -> tuple[Any, Any]:
        if by == "loss":
            found = validate(recipe, prior)
            return found.loss, found.status
        model, info = fit(recipe, x, y, prior=prior, **options)
        return _CRITERIA[by](model, x, y, weights=weights), info.status

    if callable(recipes):
        if not start or priors is not None or by != "loss":
            raise ValueError(
                "A function of settings needs start=, and takes neither priors nor by."
            )
        candidates, results = descend(lambda settings: score(*_pair(recipes(**settings))), start)
    else:
        candidates = _grid(recipes, priors, start)
        if loss is None:
            _need_comparable(candidates, by)
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # the best is refitted
            if by == "loss" and loss is None and _is_short_path(recipes, candidates, x):
                path = jax.tree.map(lambda *leaves: np.stack(leaves), *(p for _, p in candidates))
                found = validate(recipes, path, batched=True)
                results = list(zip(found.loss, found.status, strict=True))
            else:
                results = list(itertools.starmap(score, candidates))
    scores = _ranked(candidates, results, by)
    best = int(scores.argmin())
    chosen: Any = candidates[best]
    recipe, prior = _pair(recipes(**chosen)) if callable(recipes) else chosen
    model, info = fit(recipe, x, y, prior=prior, **options)
    return model, Selection(candidates, scores, best, recipe, prior, info, _NAMES[by])


def _grid(recipes: Any, priors: Any, start: Any) -> list[Any]:
    if start is not None:
        raise ValueError("start is for a function of settings, but recipes is not one.")
    recipes = [recipes] if isinstance(recipes, Recipe) else list(recipes)
    candidates = list(itertools.product(recipes, [None] if priors is None else priors))
    if not candidates:
        raise ValueError("There is nothing to select from: recipes or priors is empty.")
    return candidates


def _ranked(candidates: list[Any], results: list[Any], by: str) -> np.ndarray:
    """Return the scores, with inf for those that say nothing."""
    scores = np.array([value for value, _ in results], float)
    unsound = np.array([np.isin(status, _UNSOUND).any() for _, status in results])
    if by != "loss" and unsound.any() and not unsound.all():
        scores[unsound] = np.inf
        passed = ", ".join(repr(candidates[index][0]) for index in np.flatnonzero(unsound))
        message = f"These fits collapsed or separated, so they were passed over: {passed}."
        warnings.warn(message, FitWarning, stacklevel=3)
    return np.where(np.isnan(scores), np.inf, scores)


def _need_comparable(candidates: list[Any], by: str) -> None:
    if len({_measure(recipe, by) for recipe, _ in candidates}) > 1:
        raise ValueError(
            f"These recipes' values of {_NAMES[by]} cannot be compared: they measure "
            "p(x, y), p(y | x), squared errors or margins. Use by='loss', with any loss=."
        )


def _measure(recipe: Recipe, by: str) -> tuple:
    """Return what a recipe's score is a score of."""
    link = dict(recipe.options).get("link")
    unlike = link in ("gaussian", "hinge", "squared_hinge")
    return link if unlike else None, None if by == "loss" else recipe.kind


def _is_short_path(recipes: Any, candidates: list[Any], x: Any) -> bool:
    """Tell whether these are penalties on one small linear model, which are faster side by side."""
    plain = isinstance(recipes, Recipe) and recipes.features is None and not hasattr(x, "tocsr")
    alike = all(
        isinstance(prior, L2) and prior.unit is None and prior.precision.ndim == 0
        for _, prior in candidates
    )
    return plain and alike and len(candidates) * np.shape(x)[-1] <= _PATH_COLUMNS


def _pair(candidate: Any) -> tuple[Recipe, Any]:
    return (candidate, None) if isinstance(candidate, Recipe) else candidate
