import jax
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import jaxprob as jp
from tests.oracles import assert_close, overlapping, softmax_optimum

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize("classes", [2, 3])
def test_l2_is_scikit_learns_penalty(classes):
    x, y = overlapping(classes=classes)
    x = x * [0.1, 1, 10, 1] + [0, 5, 0, 1000]
    model, _ = jp.fit(jp.logistic(), x, y, prior=jp.L2(4.0))
    peer = LogisticRegression(C=0.25, solver="newton-cholesky", tol=1e-12).fit(x, y)
    assert_close(model.coefficients, peer.coef_.squeeze(), 1e-5)
    assert_close(model.intercept, peer.intercept_.squeeze(), rtol=1e-4)


def test_the_default_prior_is_on_standardised_coefficients():
    x, y = overlapping()
    model, info = jp.fit(jp.logistic(), x, y)
    expected, objective = softmax_optimum(x, y, 4 / 25 * x.var(0))
    assert_close(model.predict_proba(x), expected)
    assert_close(info.objective, objective)


@pytest.mark.parametrize("offset", [0, 3, 500])
@pytest.mark.parametrize("intercept", [2.0, 0.1, np.inf])
def test_a_penalised_or_absent_intercept(offset, intercept):
    x, y = overlapping()
    x += offset
    absent = np.isinf(intercept)
    prior = jp.L2(2.0, intercept=False if absent else True if intercept == 2 else intercept)
    model, info = jp.fit(jp.logistic(intercept=not absent), x, y, prior=prior)
    expected, objective = softmax_optimum(x, y, 2.0, intercept_precision=intercept)
    assert_close(model.predict_proba(x), expected, 2e-4)
    assert_close(info.objective, objective, 1e-3)
    logits = x @ np.asarray(model.coefficients, float).T + np.asarray(model.intercept)
    assert_close(softmax(logits, 1), expected, 2e-4)


def test_a_column_of_ones_serves_as_the_intercept():
    x, y = overlapping()
    model, _ = jp.fit(jp.logistic(intercept=False), np.c_[x, y * 0 + 1], y, prior=jp.Flat())
    plain, _ = jp.fit(jp.logistic(), x, y, prior=jp.Flat())
    assert_close(model.coefficients, np.c_[plain.coefficients, plain.intercept])


@pytest.mark.parametrize(("reference", "position"), [(True, 2), ("a", 0)])
def test_the_reference_form_equals_the_symmetric_one_without_a_penalty(reference, position):
    x, y = overlapping()
    y = np.array(["a", "b", "c"])[y]
    model, _ = jp.fit(jp.logistic(reference=reference), x, y, prior=jp.Flat())
    symmetric, _ = jp.fit(jp.logistic(), x, y, prior=jp.Flat())
    assert_close(model.coefficients, symmetric.coefficients - symmetric.coefficients[position])
    assert_close(model.intercept, symmetric.intercept - symmetric.intercept[position])
    assert_close(symmetric.coefficients.sum(0), 0)


def test_the_penalised_reference_form_is_stationary():
    x, y = overlapping()
    model, _ = jp.fit(jp.logistic(reference=1), x, y, prior=jp.L2(5.0))
    residuals = np.eye(3)[y] - model.predict_proba(x)
    assert_close((residuals.T @ x - 5 * model.coefficients)[::2], 0, 1e-3)


def test_two_classes_with_the_last_as_reference_have_minus_the_binary_weights():
    x, y = overlapping(classes=2)
    binary, last = (jp.fit(jp.logistic(reference=r), x, y)[0] for r in (None, True))
    assert_close(last.coefficients, -binary.coefficients)
    assert_close(binary.predict_proba(x)[:, 1], expit(x @ binary.coefficients + binary.intercept))


def test_held_out_loss_has_a_derivative_in_the_penalty_for_each_fold():
    x, y = overlapping()
    folds = (np.arange(len(y)) % 3 != np.arange(3)[:, None]).astype(float)

    def held_out(precision, train):
        model, _ = jp.fit(jp.logistic(classes=3), x, y, weights=train, prior=jp.L2(precision))
        return -jp.log_likelihood(model, x, y, weights=1 - train)

    def exact(precision, train):
        return -(1 - train) @ np.log(softmax_optimum(x, y, precision, train)[0][np.arange(120), y])

    expected = [(exact(1.001, fold) - exact(0.999, fold)) / 0.002 for fold in folds]
    assert_close(jax.vmap(jax.grad(held_out), (None, 0))(1.0, folds), expected, rtol=2e-3)


def test_vmap_over_penalties():
    x, y = overlapping()
    penalties = np.array([0, 1e-3, 1, 1e4, -1])
    models, info = jax.vmap(lambda p: jp.fit(jp.logistic(), x, y, prior=jp.L2(p)))(penalties)
    assert_close(info.objective[:4], [softmax_optimum(x, y, p)[1] for p in penalties[:4]])
    assert info.status.tolist() == [0, 0, 0, 0, jp.Status.BAD_INPUT]
    assert models.coefficients.shape == (5, 3, 4)


def test_a_warm_start_keeps_its_prior_unless_given_another():
    x, y = overlapping()
    model, _ = jp.fit(jp.logistic(), x, y, prior=jp.L2(30.0))
    assert jp.fit(model, x, y)[1].steps <= 1
    moved = 1e3 * x + 1e7
    assert_close(jp.fit(model, moved, y)[1].objective, softmax_optimum(moved, y, 30.0)[1], 1e-3)
    assert_close(jp.fit(model, x, y, prior=jp.Flat())[1].objective, softmax_optimum(x, y)[1])
    assert_close(jp.log_posterior(model, x, y, prior=jp.Flat()), jp.log_likelihood(model, x, y))


def test_a_batch_of_gradients_on_many_rows_matches_each_alone():
    """Shared rows become a broadcast, which one compiler gets wrong in a fused sum."""
    x, y = overlapping(2048, 20, 2)
    model = jp.initialize(jp.logistic(), x, y)

    def slope(weights):
        def value(weights):
            trial = model.replace(function=model.function.replace(weights=weights))
            return jp.log_likelihood(trial, x, y)

        return jax.grad(value)(weights)

    batch = np.random.default_rng(0).normal(size=(24, 1, 20)) / 9
    assert_close(jax.jit(jax.vmap(slope))(batch), [slope(each) for each in batch], 0.01)
