"""scikit-learn estimators around any recipe. The fitted model is `model_`, and its info `info_`.

>>> from jaxprob.sklearn import Classifier
>>> Classifier(jp.lda()).fit(x, y).score(x, y)
0.98
"""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxprob.analysis.criteria import aic, bic
from jaxprob.data.labels import REAL
from jaxprob.fitting.fit import fit
from jaxprob.fitting.recipe import kind_of
from jaxprob.generative.mixture import Mixture
from jaxprob.recipes.conditional import logistic, ridge
from jaxprob.recipes.densities import gmm

_ARRAYS: dict[str, Any] = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}


class _Estimator(BaseEstimator):
    _default: Any

    def __init__(
        self, recipe: Any = None, *, prior: Any = None, method: Any = None, random_state: Any = None
    ) -> None:
        self.recipe, self.prior, self.method, self.random_state = (
            recipe,
            prior,
            method,
            random_state,
        )

    @property
    def _recipe(self) -> Any:
        return self._default if self.recipe is None else self.recipe

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        X, key = self._read(X, reset=True), None
        if self.random_state is not None:
            key = jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))
        if isinstance(sample_weight, int | float):
            sample_weight = np.full(X.shape[0], sample_weight)
        options = {"weights": sample_weight, "prior": self.prior, "method": self.method}
        self.model_, self.info_ = fit(self._recipe, X, y, key=key, **options)
        return self

    def _read(self, X: Any, reset: bool = False) -> Any:
        """A frame keeps its dtypes, and a fitted model finds its columns by name."""
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, **_ARRAYS)
        return validate_data(self, X, skip_check_array=True) if reset else X

    def _ask(self, query: str, X: Any) -> Any:
        X = self._read(X)
        return getattr(self.model_, query)(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = issubclass(kind_of(self._recipe), Mixture)
        return tags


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
        y = _one_column(y)
        if (labels := np.asarray(y)).dtype.kind == "f":
            check_classification_targets(labels[np.isfinite(labels)])
        if getattr(self._recipe, "classes", None) is REAL:
            raise TypeError("This recipe predicts a number. Use jaxprob.sklearn.Regressor.")
        labels = self._fit(X, y, sample_weight).model_.schema.labels
        own = labels.decode(np.arange(len(labels)))
        self._order = np.argsort(own)
        self.classes_ = own[self._order]
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._ask("predict", X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """In float64, in which each row's probabilities add up to 1."""
        logs = np.asarray(self._ask("predict_log_proba", X), float)[:, self._order]
        return logs - np.log(np.exp(logs).sum(1, keepdims=True))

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

    def predict(self, X: Any) -> np.ndarray:
        return self._ask("predict", X)


class Density(DensityMixin, _Estimator):
    """A recipe that needs no labels; by default `gmm(1)`. Its `predict` gives clusters."""

    _default = gmm(1)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return self._fit(X, None, sample_weight)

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
