"""The table of models. A new row gets every test in test_every_model.py."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxprob as jp
from tests.oracles import overlapping


class Row(NamedTuple):
    """`cells` turns continuous columns into the model's own. `declared` is what a trace needs.

    `apart` splits each class into two clusters. A kernel estimate `maximises` no objective.
    `answer` stands in for probabilities. Only a `symmetric` model treats all labels alike.
    The optimum is `unique` unless the objective has several peaks.
    """

    recipe: Callable
    classes: int = 3
    method: Any = None
    cells: Callable | None = None
    declared: tuple = ()
    apart: float = 0
    maximises: bool = True
    symmetric: bool = True
    answer: str = "predict_proba"
    unique: bool = True

    @property
    def close(self):
        """A probability moves a quarter as far as a margin."""
        return 1e-3 if self.answer == "predict_proba" else 4e-3

    def ask(self, model, x):
        return getattr(model, self.answer)(x)

    @property
    def continuous(self):
        return self.cells is None

    def data(self, rows=120, seed=0):
        x, y = overlapping(rows, classes=self.classes, seed=seed)
        x[::2, :2] += self.apart
        return x if self.continuous else self.cells(x).astype(float), y

    def fit(self, x, y, **options):
        return jp.fit(self.recipe(), x, y, method=self.method, **options)

    def fit_declared(self, x, y, **options):
        recipe = self.recipe(classes=self.classes, **dict(self.declared))
        return jp.fit(recipe, x, y, method=self.method, **options)


def binary(x):
    return x > 0


def three_levels(x):
    return np.digitize(x, [-0.5, 0.5])


def counts(x):
    return np.floor(np.exp(x / 2) * 2)


def mixed(x):
    holes = np.arange(x.size).reshape(x.shape) % 11 == 5
    cells = np.c_[counts(x[:, 0]), x[:, 1], three_levels(x[:, 2]), binary(x[:, 3])]
    return np.where(holes, np.nan, cells)


def naive_bayes(columns):
    return functools.partial(jp.naive_bayes, columns)


MIXED = {0: "poisson", 2: "categorical", 3: "bernoulli"}
MODELS = {
    "naive_bayes": Row(jp.naive_bayes),
    "lda": Row(jp.lda),
    "qda": Row(jp.qda),
    "mda": Row(functools.partial(jp.mda, 2), apart=12, unique=False),
    "kde": Row(jp.kde_classifier, maximises=False),
    "naive_kde": Row(naive_bayes({1: "kde", 2: "kde"}), maximises=False),
    "logistic": Row(jp.logistic, classes=2),
    "softmax": Row(jp.logistic),
    "softmax_lbfgs": Row(jp.logistic, method=jp.FullBatch()),
    "ordinal": Row(jp.ordinal, symmetric=False),
    "polynomial": Row(functools.partial(jp.logistic, jp.features.Polynomial(2)), classes=2),
    "mlp": Row(functools.partial(jp.mlp, 1, "tanh"), classes=2, symmetric=False, unique=False),
    "svm": Row(jp.svm, answer="margins"),
    "ridge": Row(lambda classes=None: jp.ridge(), symmetric=False, answer="predict"),
    "bernoulli": Row(naive_bayes("bernoulli"), cells=binary),
    "categorical": Row(naive_bayes("categorical"), cells=three_levels, declared=(("levels", 3),)),
    "multinomial": Row(naive_bayes("multinomial"), cells=counts),
    "poisson": Row(naive_bayes("poisson"), cells=counts),
    "mixed": Row(naive_bayes(MIXED), cells=mixed, declared=(("levels", 3),)),
    "full_bayes": Row(jp.full_bayes, cells=binary, declared=(("levels", 2),)),
    "conditional_table": Row(jp.conditional_table, 2, cells=binary, declared=(("levels", 2),)),
}
