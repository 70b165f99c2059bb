"""Fit and compare four classifiers on the Wisconsin breast cancer data that scikit-learn ships."""

import time

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer

import jaxprob as jp

data = load_breast_cancer()
x, y = data.data, data.target_names[data.target]
test = np.arange(len(y)) % 3 == 0
train = ~test

print(f"{train.sum()} training rows, {test.sum()} test rows, {x.shape[1]} unscaled columns\n")
print(f"{'model':<14}{'accuracy':>9}{'log loss':>10}{'fit, ms':>9}")
for name, recipe in {
    "naive Bayes": jp.naive_bayes(),
    "LDA": jp.lda(),
    "QDA": jp.qda(),
    "logistic": jp.logistic(),
}.items():
    jp.fit(recipe, x[train], y[train])  # the first call compiles
    start = time.perf_counter()
    model, info = jax.block_until_ready(jp.fit(recipe, x[train], y[train]))
    milliseconds = 1e3 * (time.perf_counter() - start)
    accuracy = np.mean(model.predict(x[test]) == y[test])
    loss = -jp.log_likelihood(model, x[test], y[test], conditional=True) / test.sum()
    print(f"{name:<14}{accuracy:>9.3f}{loss:>10.3f}{milliseconds:>9.1f}")


def held_out_loss(amount):
    model, _ = jp.fit(jp.qda(), x[train], y[train], prior=jp.Shrinkage(amount, toward="pooled"))
    return -jp.log_likelihood(model, x[test], y[test], conditional=True) / test.sum()


amounts = np.linspace(0, 1, 6)
print("\nA fit is a pure function, so one vmap sweeps from QDA to LDA:")
for amount, loss in zip(amounts, jax.vmap(held_out_loss)(amounts), strict=True):
    print(f"  shrinkage {amount:.1f}: log loss {loss:.3f}")
