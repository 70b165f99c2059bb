"""scikit-learn estimators around any recipe. The fitted model is `model_`, and its info `info_`.

>>> from jaxprob.sklearn import Classifier
>>> Classifier(jp.lda()).fit(x, y).score(x, y)
0.98
"""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxprob.analysis.criteria import aic, bic
from jaxprob.data.labels import REAL, Labels
from jaxprob.fitting.fit import fit
from jaxprob.fitting.online import Online, learns_online
from jaxprob.fitting.recipe import kind_of
from jaxprob.generative.mixture import Mixture
from jaxprob.recipes.conditional import logistic, ridge
from jaxprob.recipes.densities import gmm

__all__ = ["Classifier", "Density", "Regressor"]

_ARRAYS: dict[str, Any] = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}


class _Estimator(BaseEstimator):
    _default: Any

    def __init__(
        self, recipe: Any = None, *, prior: Any = None, method: Any = None, random_state: Any = None
    ) -> None:
        self.recipe = recipe
        self.prior = prior
        self.method = method
        self.random_state = random_state

    @property
    def _recipe(self) -> Any:
        return self._default if self.recipe is None else self.recipe

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        X = self._read(X, reset=True)
        options = {
            "weights": _weights(sample_weight, X),
            "prior": self.prior,
            "method": self.method,
        }
        self.model_, self.info_ = fit(self._recipe, X, y, key=self._key(), **options)
        kept = self.info_.statistics is not None
        self._learner = Online(self.model_, self.info_) if kept else None
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, recipe: Any) -> Self:
        first = not hasattr(self, "model_")
        X = self._read(X, reset=first)
        learner = Online(recipe, prior=self.prior, key=self._key()) if first else self._learner
        if learner is None:
            raise ValueError("The last fit's method kept no statistics for partial_fit to add to.")
        self._learner = learner.update(X, y, weights=_weights(sample_weight, X))
        self.model_, self.info_ = self._learner.result()
        return self

    def _key(self) -> Any:
        if self.random_state is not None:
            return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _read(self, X: Any, reset: bool = False) -> Any:
        """A frame keeps its dtypes, and a fitted model finds its columns by name."""
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, **_ARRAYS)
        return validate_data(self, X, skip_check_array=True) if reset else X

    def _ask(self, query: str, X: Any) -> Any:
        X = self._read(X)
        ask = getattr(self.model_, query)
        # A lone row takes a faster kernel, which rounds otherwise than the same row among others.
        return ask(X.repeat(2, 0))[:1] if isinstance(X, np.ndarray) and len(X) == 1 else ask(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = issubclass(kind_of(self._recipe), Mixture)
        return tags


def _weights(sample_weight: Any, X: Any) -> Any:
    return (
        np.full(X.shape[0], sample_weight)
        if isinstance(sample_weight, int | float)
        else sample_weight
    )


def _learns_online(estimator: _Estimator) -> bool:
    return learns_online(estimator._recipe)


def _row_sums(values: np.ndarray) -> np.ndarray:
    return np.einsum("nk->n", values)[:, None]  # sum() is slow on a short axis


def _one_column(y: Any) -> Any:
    """Keep a series, whose dtype may hold an order."""
    return y if hasattr(y, "name") and np.ndim(y) == 1 else column_or_1d(y, warn=True)


def _has_probabilities(estimator: "Classifier") -> bool:
    link = dict(getattr(estimator._recipe, "options", ())).get("link")
    return link not in ("hinge", "squared_hinge")


class Classifier(ClassifierMixin, _Estimator):
    """Any classifier's recipe; by default `logistic()`. `classes_` are sorted, as usual."""

    _default = logistic()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, self._labels(y), sample_weight)._with_classes()

    @available_if(_learns_online)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, exactly. Without `classes`, each class joins when it first appears."""
        recipe = self._recipe
        if classes is not None and hasattr(self, "classes_") and set(classes) != set(self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the last call.")
        if classes is not None and recipe.classes is None:
            recipe = dataclasses.replace(recipe, classes=Labels.declare(np.unique(classes)))
        return self._partial_fit(X, self._labels(y), sample_weight, recipe)._with_classes()

    def _labels(self, y: Any) -> Any:
        y = _one_column(y)
        if (labels := np.asarray(y)).dtype.kind == "f":
            check_classification_targets(labels[np.isfinite(labels)])
        if getattr(self._recipe, "classes", None) == REAL:
            raise TypeError("This recipe predicts a number. Use jaxprob.sklearn.Regressor.")
        return y

    def _with_classes(self) -> Self:
        labels = self.model_.schema.labels
        own = labels.decode(np.arange(len(labels)))
        self._order = np.argsort(own)
        self.classes_ = own[self._order]
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._ask("predict", X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """In float64, in which each row's probabilities add up to 1."""
        odds = np.exp(self._logs(X))
        odds /= _row_sums(odds)
        return odds

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        logs = self._logs(X)
        return logs - np.log(_row_sums(np.exp(logs)))

    def _logs(self, X: Any) -> np.ndarray:
        return np.asarray(self._ask("predict_log_proba", X)).take(self._order, 1).astype(float)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return an SVM's margins or else log probabilities; for two classes, their difference."""
        if _has_probabilities(self):
            scores = self.predict_log_proba(X)
        else:
            scores = np.asarray(self._ask("margins", X), float)
            scores = (scores if scores.ndim > 1 else np.c_[0 * scores, scores])[:, self._order]
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


class Regressor(RegressorMixin, _Estimator):
    """A recipe for a real y; by default `ridge()`."""

    _default = ridge()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if getattr(self._recipe, "classes", REAL) != REAL:
            raise TypeError("This recipe predicts a class. Use jaxprob.sklearn.Classifier.")
        return self._fit(X, _one_column(y), sample_weight)

    @available_if(_learns_online)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._partial_fit(X, _one_column(y), sample_weight, self._recipe)

    def predict(self, X: Any) -> np.ndarray:
        return self._ask("predict", X)


class Density(DensityMixin, _Estimator):
    """A recipe that needs no labels; by default `gmm(1)`. Its `predict` gives clusters."""

    _default = gmm(1)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return self._fit(X, None, sample_weight)

    @available_if(_learns_online)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take a step of stepwise EM."""
        return self._partial_fit(X, None, sample_weight, self._recipe)

    def score_samples(self, X: Any) -> np.ndarray:
        return np.asarray(self._ask("log_prob", X), float)

    def score(self, X: Any, y: Any = None) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the mean log density."""
        return self.score_samples(X).mean().item()

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self._ask("clusters", X), int)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.asarray(self._ask("responsibilities", X), float)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        check_is_fitted(self)
        key = jax.random.key(check_random_state(random_state).randint(2**31 - 1))
        rows = self.model_.sample(key, n_samples)
        return np.asarray(rows) if isinstance(rows, jax.Array) else rows

    def aic(self, X: Any) -> float:
        X = self._read(X)
        return float(aic(self.model_, X))

    def bic(self, X: Any) -> float:
        X = self._read(X)
        return float(bic(self.model_, X))
