"""The workloads whose input is a sparse matrix or a frame."""

import functools

import numpy as np
import pandas as pd
from contest import Contest, disagreement
from discriminative import logistic_loss, loosest
from problems import blobs, documents
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import jaxprob as jp


def _alike(x):
    return lambda *models: disagreement(*(model.predict_proba(x[:2000]) for model in models))


def sparse_bayes_fit(workload):
    x, y = documents(workload.rows, workload.columns, workload.classes)
    peers = {"scikit-learn": lambda: MultinomialNB().fit(x, y)}
    return Contest(lambda: jp.fit(jp.naive_bayes(), x, y)[0], peers, _alike(x))


def sparse_bayes_probabilities(workload):
    x, y = documents(workload.rows, workload.columns, workload.classes)
    model, peer = jp.fit(jp.naive_bayes(), x, y)[0], MultinomialNB().fit(x, y)
    peers = {"scikit-learn": lambda: peer.predict_proba(x)}
    return Contest(lambda: model.predict_proba(x), peers, disagreement)


def sparse_logistic_fit(workload):
    x, y = documents(workload.rows, workload.columns, workload.classes)
    wide = x.astype(float)  # in float32 the peers stall short of the optimum

    def sklearn(solver, tolerance):
        return LogisticRegression(solver=solver, tol=tolerance, max_iter=5000).fit(wide, y)

    def shortfall(*models):
        return np.ptp([logistic_loss(model, wide, y, None) for model in models]) / 0.01

    def tuned(found):
        return {
            f"scikit-learn {solver}": loosest(
                functools.partial(sklearn, solver), lambda model: shortfall(found, model) <= 1
            )
            for solver in ("lbfgs", "newton-cg")
        }

    return Contest(lambda: jp.fit(jp.logistic(), x, y, prior=jp.L2(1.0))[0], tuned, shortfall)


def _frame(workload, text_columns):
    """The first so many columns hold one of six words."""
    x, y = blobs(workload.rows, workload.columns, workload.classes)
    words = np.array(["lowest", "low", "lower middle", "upper middle", "high", "highest"])
    frame = pd.DataFrame(x).add_prefix("x")
    text = {
        name: words[np.digitize(frame[name], [-1.5, -0.7, 0, 0.7, 1.5])]
        for name in frame.columns[:text_columns]
    }
    return frame.assign(**text), y


def frame_bayes_fit(workload):
    x, y = _frame(workload, workload.columns)
    peers = {"scikit-learn": lambda: make_pipeline(OrdinalEncoder(), CategoricalNB()).fit(x, y)}
    return Contest(lambda: jp.fit(jp.naive_bayes(), x, y)[0], peers, _alike(x))


def frame_logistic_fit(workload):
    x, y = _frame(workload, workload.columns // 4)

    def sklearn(solver):
        text = (
            OneHotEncoder(sparse_output=False, dtype=np.float32),
            make_column_selector(dtype_exclude="number"),
        )
        encoder = make_column_transformer(text, remainder="passthrough")
        return make_pipeline(encoder, LogisticRegression(solver=solver)).fit(x, y)

    peers = {
        f"scikit-learn {s}": functools.partial(sklearn, s) for s in ("lbfgs", "newton-cholesky")
    }
    return Contest(lambda: jp.fit(jp.logistic(), x, y, prior=jp.L2(1.0))[0], peers, _alike(x))
