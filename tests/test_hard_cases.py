"""Small inputs of the kinds that break other libraries, in float32 and with default settings."""

import functools

import numpy as np
import pytest
from scipy.special import expit, log_softmax

import jaxprob as jp
from tests.oracles import assert_close, blobs, gaussian_posterior, softmax_optimum


def fitted(recipe, x, y, **options):
    model, info = jp.fit(recipe, x, y, **options)
    assert info.converged
    return model


@pytest.mark.parametrize("units", [[1e-3, 1e5], 1e-8], ids=["mixed", "tiny"])
def test_gnb_units(units):
    x, y = blobs()
    x *= units
    p = fitted(jp.naive_bayes(), x, y).predict_proba(x)
    assert_close(p, gaussian_posterior(x, y, "diag"), 1e-3)


@pytest.mark.parametrize("recipe", [jp.naive_bayes, jp.lda, jp.qda, jp.logistic])
def test_all_constant_columns_give_the_proportions(recipe):
    x, y = np.full((8, 2), 5.0), np.array([0] * 6 + [1] * 2)
    assert_close(fitted(recipe(), x, y).predict_proba([[5, 5], [6, 0]]), [[0.75, 0.25]] * 2)


@pytest.mark.parametrize("recipe", [jp.naive_bayes, jp.lda, jp.qda])
def test_batches_of_one_row_equal_a_fit(recipe):
    x, y = blobs()
    x *= [1e-2, 1e3]
    recipe = recipe(classes=2)
    parts = (jp.statistics(recipe, x[i : i + 1], y[i : i + 1]) for i in range(200))
    model = jp.from_statistics(recipe, functools.reduce(jp.merge, parts))
    assert_close(model.predict_proba(x), fitted(recipe, x, y).predict_proba(x))


def test_gnb_negative_weight():
    with pytest.raises(ValueError, match=r"weights\[0\] is negative"):
        jp.fit(jp.naive_bayes(), *blobs(20), weights=[-8, -8] + [1] * 18)


def test_lda_no_spread():
    x, y = np.array([[2.0], [2], [5], [5], [5]]), np.array([0, 0, 1, 1, 1])
    assert (fitted(jp.lda(), x, y).predict(x) == y).all()


def test_lda_solvers_agree():
    x, y = blobs(12, gap=1.5)
    recipe, expected = jp.lda(), gaussian_posterior(x, y, "tied")
    assert_close(fitted(recipe, x, y, prior=jp.Flat()).predict_proba(x), expected, 1e-6)
    model = jp.from_statistics(recipe, jp.statistics(recipe, x, y), prior=jp.Flat())
    assert_close(model.predict_proba(x), expected, 1e-6)


def test_qda_rank_deficient_class():
    x, y = blobs(gap=6)
    x[y == 1, 1] = 2 * x[y == 1, 0]
    assert (fitted(jp.qda(), x, y).predict(x) == y).mean() >= 0.99
    with pytest.warns(jp.FitWarning, match="singular"):
        assert not jp.fit(jp.qda(), x, y, prior=jp.Flat())[1].converged


def test_qda_one_row_class():
    x, y = blobs(21)
    x[-1], y[-1] = 9, 2
    model = fitted(jp.qda(), x, y)
    assert np.isfinite(model.predict_log_proba(x)).all()
    assert model.predict(x)[-1] == 2
    with pytest.raises(ValueError, match="class 2 has 1"):
        jp.fit(jp.qda(unbiased=True), x, y)


def test_lda_float32_offset():
    x, y = blobs()
    x = (x + 1e4).astype(np.float32)
    assert_close(fitted(jp.lda(), x, y).predict_proba(x), gaussian_posterior(x, y, "tied"))


def test_logit_mixed_units():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(500, 3))
    x, y = z * [1e-3, 1, 1e4], (rng.random(500) < expit(z.sum(1))) * 1
    p = fitted(jp.logistic(), x, y, prior=jp.Flat()).predict_proba(x)
    assert_close(p, softmax_optimum(x, y)[0])


@pytest.mark.parametrize("method", [jp.Newton(), jp.FullBatch()], ids=["newton", "lbfgs"])
def test_logit_collinear(method):
    rng = np.random.default_rng(0)
    group = rng.integers(0, 3, 300)
    x, y = np.eye(3)[group], (rng.random(300) < np.array([0.2, 0.5, 0.7])[group]) * 1
    expected = np.array([y[group == k].mean() for k in range(3)])[group]
    model = fitted(jp.logistic(), x, y, prior=jp.Flat(), method=method)
    assert_close(model.predict_proba(x)[:, 1], expected)


@pytest.mark.parametrize("method", [jp.Newton(), jp.FullBatch()], ids=["newton", "lbfgs"])
@pytest.mark.parametrize("complete", [True, False], ids=["complete", "quasi"])
def test_logit_separable(method, complete):
    x, y = blobs(100, gap=1)
    x[:, 1] = np.isin(np.arange(100), [1, 3, 5])
    if complete:
        x, y = np.arange(10.0)[:, None], np.arange(10) > 4
    with pytest.warns(jp.FitWarning, match="separable.*penalty"):
        _, info = jp.fit(jp.logistic(), x, y, prior=jp.Flat(), method=method)
    assert not info.converged
    assert info.status == jp.Status.SEPARATED


def test_logit_weights_as_counts():
    x, y = np.array([[0.0], [0], [1], [1]]), [0, 1, 0, 1]
    model = fitted(jp.logistic(), x, y, weights=[90, 10, 20, 80], prior=jp.Flat())
    assert_close(model.predict_proba(x)[:, 1], [0.1, 0.1, 0.8, 0.8], 1e-5)


def test_softmax_far_query():
    y = np.arange(150) % 3
    x = (y + np.random.default_rng(0).normal(size=150))[:, None]
    model = fitted(jp.logistic(), x, y)
    assert model.predict_proba([[2000.0]]).tolist() == [[0, 0, 1]]
    scores = 2000.0 * np.asarray(model.coefficients, float)[:, 0] + np.asarray(model.intercept)
    assert_close(model.predict_log_proba([[2000.0]])[0], log_softmax(scores), rtol=1e-5)
