"""The table of models. A new row gets every test in test_every_model.py."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jaxprob as jp
from tests.oracles import overlapping


class Row(NamedTuple):
    recipe: Callable
    classes: int = 3
    method: Any = None
    draw: Callable = overlapping
    continuous: bool = True

    def data(self, rows=120, seed=0):
        return self.draw(rows, classes=self.classes, seed=seed)

    def fit(self, x, y, **options):
        return jp.fit(self.recipe(), x, y, method=self.method, **options)

    def fit_declared(self, x, y, **options):
        return jp.fit(self.recipe(classes=self.classes), x, y, method=self.method, **options)


MODELS = {
    "naive_bayes": Row(jp.naive_bayes),
    "lda": Row(jp.lda),
    "qda": Row(jp.qda),
    "logistic": Row(jp.logistic, classes=2),
    "softmax": Row(jp.logistic),
    "softmax_lbfgs": Row(jp.logistic, method=jp.FullBatch()),
}
