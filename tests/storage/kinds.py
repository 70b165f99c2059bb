"""A model of every kind. Run as a script, this adds the files of a new format version."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

import jaxprob as jp
from jaxprob import features
from jaxprob.storage.files import FORMAT_VERSION
from tests.model_table import MODELS
from tests.oracles import clusters

FOLDER = Path(__file__).parent / "saved"
X, Y = clusters(60, gap=2.0)
FRAME = pd.DataFrame(
    {"a": X[:, 0] + 1e9, "b": np.where(X[:, 1] > 0, "up", "down"), "c": X[:, 2] > 0}
)
MAPS = (
    features.Periodic(3.0).on(0) + features.RBF(X[:2]) + features.Fourier(2) + features.Nystroem(3),
    features.Polynomial(1),
)
WORDS = np.array(["x", "y", "z"])[Y]


def of_row(row):
    x, y = row.data()
    return row.fit(x, y)[0], x[:8]


def fitted(recipe, x=X, y=Y, **options):
    return lambda: (jp.fit(recipe, x, y, **options)[0], x[:8])


def lone():
    parts = jp.Bernoulli(0.3), jp.Binomial(5, 0.1), jp.Geometric(0.2), jp.Poisson(2.0)
    vectors = (
        jp.Multinomial(3, np.zeros(2)),
        jp.Dirichlet([2, 3]),
        jp.Gaussian([0, 1], covariance=np.eye(2)),
    )
    others = jp.Categorical(np.zeros(3)), jp.Beta(2, 3), jp.KDE(X[:, 0])
    return jp.Product([*parts, *vectors, *others]), np.array(
        [[1, 2, 3, 1, 1, 2, 0.5, 0.5, 0, 0, 2, 0.4, 0]]
    )


KINDS = {name: functools.partial(of_row, row) for name, row in MODELS.items()} | {
    "gmm": fitted(jp.gmm(2, "spherical"), y=None),
    "kde_density": fitted(jp.kde(kernel="epanechnikov"), y=None),
    "frame_bayes": fitted(jp.naive_bayes(), FRAME, WORDS, prior=jp.Shrinkage(0.1)),
    "frame_logistic": fitted(jp.logistic(reference="y"), FRAME, WORDS, prior=jp.L2(1.0)),
    "feature_maps": fitted(jp.ridge(MAPS)),
    "kernel": fitted(jp.svm(features.Kernel(), loss="hinge"), X[:12], Y[:12] > 0),
    "flat": fitted(jp.lda(proportions=[1, 2, 3]), prior=jp.Flat()),
    "distributions": lone,
}


def answers(model, x):
    """Return numbers that depend on all of a model."""
    if not isinstance(model, jp.Conditional):
        own = np.asarray(model.log_prob(x))
        return np.c_[own, model.predict_log_proba(x)] if isinstance(model, jp.Mixture) else own
    if model.link.lacks_probabilities:
        return np.asarray(model.predict(x) if model.classes == (None,) else model.margins(x))
    return np.asarray(model.predict_log_proba(x))


if __name__ == "__main__":
    (folder := FOLDER / f"version-{FORMAT_VERSION}").mkdir(parents=True, exist_ok=True)
    for name, make in KINDS.items():
        if not (path := folder / f"{name}.safetensors").exists():
            model, x = make()
            jp.save(path, model)
            given = {} if isinstance(x, pd.DataFrame) else {"x": x}
            np.savez(path.with_suffix(".npz"), answers=answers(model, x), **given)
