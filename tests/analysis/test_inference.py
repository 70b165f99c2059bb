"""Standard errors, information criteria, cross-validation and selection."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss

import jaxprob as jp
from tests.oracles import assert_close, clusters, count_compilations, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")


def softmax_errors(x, p, precisions):
    design = np.c_[np.ones(len(x)), x]
    spread = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
    hessian = np.einsum("nkl,ni,nj->kilj", spread, design, design).reshape(len(precisions), -1)
    return np.diag(np.linalg.inv(hessian + np.diag(precisions))) ** 0.5


def test_softmax_errors_come_from_the_observed_information():
    x, y = overlapping()
    x = x * [1e-3, 1, 1e4, 1] + [0, 500, 0, 0]
    model, _ = jp.fit(jp.logistic(reference=0), x, y, prior=jp.Flat())
    table = jp.summary(model, x, y)
    expected = softmax_errors(x, np.asarray(model.predict_proba(x), float)[:, 1:], np.zeros(10))
    assert_close(table.standard_errors, expected, 0, 1e-3)
    assert_close(table.p_values, 2 * stats.norm.sf(abs(table.estimates / expected)), 1e-3)
    assert_close((table.intervals[:, 1] - table.estimates) / expected, 1.96, 1e-2)
    assert table.names[:2] == ("1: intercept", "1: x0")
    assert not table.notes


def test_a_prior_makes_the_errors_a_laplace_approximation():
    x, y = overlapping(classes=2)
    frame = pd.DataFrame(x, columns=["<b>", "b", "c", "d"])
    model, _ = jp.fit(jp.logistic(), frame, y, prior=jp.L2(5.0))
    table, p = jp.summary(model, frame, y), np.asarray(model.predict_proba(frame), float)
    assert_close(table.standard_errors, softmax_errors(x, p[:, 1:], [0, 5, 5, 5, 5]))
    assert "Laplace" in str(table)
    assert "<th>&lt;b&gt;</th>" in table._repr_html_()
    with pytest.warns(jp.FitWarning, match="from its optimum"):
        jp.summary(model, frame, 1 - y)


def test_ridge_errors_are_those_of_least_squares():
    x, _ = overlapping()
    x, y, design = x[:, 1:], 100 * x[:, 0] + 7, np.c_[np.ones(len(x)), x[:, 1:]]
    estimates, (squares,), *_ = np.linalg.lstsq(design, y)
    table = jp.summary(jp.fit(jp.ridge(), x, y, prior=jp.Flat())[0], x, y)
    assert_close(table.estimates, estimates, 1e-3, 1e-4)
    variances = np.diag(np.linalg.inv(design.T @ design)) * squares / len(y)
    assert_close(table.standard_errors, variances**0.5, 0, 1e-3)


def test_collinear_columns_are_named():
    x, y = overlapping(classes=2)
    x[:, 1:] = np.eye(3)[np.arange(len(y)) % 3]
    model, _ = jp.fit(jp.logistic(), x, y, prior=jp.Flat())
    with pytest.warns(jp.FitWarning, match="collinear.*x1, x2, x3"):
        table = jp.summary(model, x, y)
    assert np.isfinite(table.standard_errors).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize(
    ("recipe", "count"),
    [
        (jp.naive_bayes(), 2 + 24),
        (jp.lda(), 2 + 12 + 10),
        (jp.qda(), 2 + 12 + 30),
        (jp.logistic(), 10),
        (jp.ordinal(), 6),
        (jp.ridge(), 6),
        (jp.mlp(2), 10 + 9),
    ],
)
def test_criteria_count_free_parameters(recipe, count):
    x, y = overlapping()
    model = jp.initialize(recipe, x, y)
    deviance = -2 * jp.log_likelihood(model, x, y)
    assert_close(jp.aic(model, x, y), deviance + 2 * count, 1e-3)
    weights = np.full(len(y), 2)
    assert_close(jp.bic(model, x, y, weights=weights), 2 * deviance + np.log(240) * count, 1e-2)


def test_cross_validation_equals_fits_to_subsets():
    x, y = overlapping()
    labels = np.array(["a", "b", "c"])[y]
    found = jp.cross_validate(jp.logistic(), x, labels, prior=jp.L2(1.0))
    assert (np.ptp(pd.crosstab(y, found.folds).to_numpy(), axis=1) <= 1).all()
    for fold, loss in enumerate(found.losses):
        held = found.folds == fold
        model, _ = jp.fit(jp.logistic(), x[~held], y[~held], prior=jp.L2(1.0))
        assert_close(loss, log_loss(y[held], np.asarray(model.predict_proba(x[held]))))
    assert_close(found.standard_error, np.std(found.losses, ddof=1) / 5**0.5)
    with count_compilations() as compilations:
        jp.cross_validate(jp.logistic(), x, labels, prior=jp.L2(3.0), folds=7)
    assert not compilations


def test_selection_by_grid_and_by_gradient_agree():
    x, y = overlapping(60, 12)
    precisions = np.logspace(-1, 3, 25)
    _, grid = jp.select(jp.logistic(), x, y, priors=[jp.L2(each) for each in precisions])
    model, search = jp.select(
        lambda precision: (jp.logistic(), jp.L2(precision)), x, y, start={"precision": 1.0}
    )
    assert 0 < grid.best < 24
    assert search.scores.min() <= grid.scores.min() + 1e-4
    assert_close(np.log(search.chosen["precision"]), np.log(precisions[grid.best]), 0.4)
    assert_close(model.prior.precision, search.chosen["precision"], 0, 1e-6)


def test_bic_finds_the_count_of_clusters():
    x, _ = clusters(250, 2, 2, gap=8.0)
    model, _ = jp.select([jp.gmm(k) for k in (1, 2, 3)], x, by="bic")
    assert len(model.means) == 2


def test_a_fit_that_stops_early_refuses_a_derivative():
    x, y = overlapping()
    recipe, method = jp.mlp(2, classes=3), jp.Minibatch(epochs=2)
    with pytest.raises(TypeError, match="no implicit derivative"):
        jax.grad(lambda p: jp.fit(recipe, x, y, prior=jp.L2(p), method=method)[1].objective)(1.0)


def test_counts_are_dealt_to_folds_as_repeated_rows_are():
    x, y = np.repeat([[0.0], [1], [2]], 2, 0), np.tile([0, 1], 3)
    counts = np.array([300, 100, 200, 200, 90, 310])
    repeated = jp.cross_validate(jp.logistic(), x.repeat(counts, 0), y.repeat(counts))
    assert_close(jp.cross_validate(jp.logistic(), x, y, weights=counts).loss, repeated.loss, 0.01)


def test_joint_and_conditional_criteria_are_not_compared():
    with pytest.raises(ValueError, match="cannot be compared"):
        jp.select([jp.lda(), jp.logistic()], *overlapping(), by="bic")
