"""The wrappers under scikit-learn's own checks and tools."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxprob as jp
from jaxprob.sklearn import Classifier, Density, Regressor
from tests.oracles import assert_close, clusters, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")

NEEDS_FLOAT64 = [
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
]


def exceptions(estimator):
    if isinstance(estimator, Density):
        reason = "the check takes any estimator with predict_proba for a classifier"
        return {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}
    return {}


@pytest.mark.filterwarnings("ignore::jaxprob.FitWarning")
@parametrize_with_checks(
    [Classifier(), Regressor(), Density(jp.gmm(1, "diag"))],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_checks(estimator, check):
    with jax.enable_x64(check.func.__name__ in NEEDS_FLOAT64):  # these ask for seven digits
        check(estimator)


def test_a_grid_search_over_a_pipeline():
    x, y = overlapping()
    grid = {"classifier__prior": [jp.L2(1e6), jp.L2(1.0)], "classifier__recipe": [jp.logistic()]}
    pipeline = make_pipeline(StandardScaler(), Classifier())
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss").fit(x, y)
    z = StandardScaler().fit_transform(x)
    assert search.best_index_ == 1
    assert_close(
        search.predict_proba(x), jp.fit(jp.logistic(), z, y, prior=jp.L2(1.0))[0].predict_proba(z)
    )


def test_an_svm_is_calibrated():
    x, y = overlapping(classes=2)
    assert not hasattr(Classifier(jp.svm()), "predict_proba")
    calibrated = CalibratedClassifierCV(Classifier(jp.svm())).fit(x, y).predict_proba(x)
    assert np.abs(calibrated - Classifier().fit(x, y).predict_proba(x)).mean() < 0.1


def test_columns_follow_the_sorted_classes_and_frames_keep_their_text():
    x, y = overlapping()
    frame = pd.DataFrame({"a": x[:, 0], "b": np.where(x[:, 1] > 0, "up", "down")})
    grades = pd.Series(pd.Categorical.from_codes(y, ["low", "mid", "high"], ordered=True))
    fitted = Classifier(jp.ordinal()).fit(frame, grades)
    assert fitted.classes_.tolist() == ["high", "low", "mid"]
    assert_close(
        fitted.predict_proba(frame[["b", "a"]]), fitted.model_.predict_proba(frame)[:, [2, 0, 1]]
    )


def test_a_search_finds_the_count_of_clusters():
    x, _ = clusters(250, 2, 2, gap=8.0)
    search = GridSearchCV(Density(), {"recipe": [jp.gmm(1), jp.gmm(2)]}).fit(x)
    assert search.best_index_ == 1
    assert search.best_estimator_.sample(5, 0).shape == (5, 2)


def test_a_row_scores_the_same_alone_as_among_others():
    for seed in range(10):
        x, y = np.random.default_rng(seed).normal(size=(20, 3)), np.arange(20) % 3
        fitted = Classifier().fit(x, y)
        alone = np.vstack([fitted.decision_function(row[None]) for row in x])
        np.testing.assert_array_equal(alone, fitted.decision_function(x))
