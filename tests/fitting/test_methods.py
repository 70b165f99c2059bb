"""The iterative methods reach the optimum of awkward problems, and say so only then."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit

import jaxprob as jp
from tests.oracles import assert_close, count_compilations, overlapping, softmax_optimum

both_methods = pytest.mark.parametrize(
    "method", [jp.Newton(), jp.FullBatch()], ids=["newton", "lbfgs"]
)
ROWS, COLUMNS = 40_000, 6


def labelled(x, slopes, rng, level=0.0):
    return x, (rng.random(len(x)) < expit(x @ slopes + level)) * 1


def rare_column(rng):
    x = rng.normal(size=(ROWS, COLUMNS))
    x[:, 0] = np.arange(ROWS) % 3001 == 7
    return labelled(x, np.full(COLUMNS, 0.3), rng)


def rare_class(rng):
    return labelled(rng.normal(size=(ROWS, COLUMNS)), np.ones(COLUMNS), rng, -10)


def nearly_separable(rng):
    return labelled(rng.normal(size=(ROWS, COLUMNS)), np.full(COLUMNS, 100), rng)


def heavy_tails(rng):
    return labelled(rng.standard_cauchy((ROWS, COLUMNS)), np.full(COLUMNS, 0.1), rng)


def powers(rng):
    t = rng.uniform(0, 1, (ROWS, 1))
    return t ** np.arange(1, COLUMNS + 1), labelled(np.sin(6 * t), [2], rng)[1]


def outlier(rng):
    x, y = labelled(rng.normal(size=(ROWS, COLUMNS)), np.ones(COLUMNS), rng)
    x[y.argmax(), 0] = 1e8
    return x, y


def sorted_by_class(rng):
    x, y = labelled(rng.normal(size=(ROWS, COLUMNS)), np.ones(COLUMNS), rng)
    return x[y.argsort()], np.sort(y)


@both_methods
@pytest.mark.parametrize(
    "problem",
    [rare_column, rare_class, nearly_separable, heavy_tails, powers, outlier, sorted_by_class],
)
@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_awkward_problems(method, problem, penalty):
    x, y = problem(np.random.default_rng(0))
    x = x.astype(np.float32)
    model, info = jp.fit(jp.logistic(), x, y, prior=jp.L2(penalty), method=method)
    expected, objective = softmax_optimum(x, y, penalty)
    assert info.converged
    assert_close(info.objective, objective, 0.01)
    assert_close(model.predict_proba(x), expected, 1e-3)


@both_methods
@pytest.mark.parametrize("weight", [1e-6, 1e6])
def test_the_size_of_the_weights_does_not_matter_without_a_prior(method, weight):
    x, y = overlapping()
    model, info = jp.fit(
        jp.logistic(), x, y, weights=y * 0 + weight, prior=jp.Flat(), method=method
    )
    assert info.converged
    assert_close(model.predict_proba(x), softmax_optimum(x, y)[0], 2e-4)


@both_methods
def test_more_columns_than_rows(method):
    x, y = overlapping(30, 60)
    model, _ = jp.fit(jp.logistic(), x, y, prior=jp.L2(0.1), method=method)
    assert_close(model.predict_proba(x), softmax_optimum(x, y, 0.1)[0], 1e-3)


@both_methods
def test_a_rare_class_among_many(method):
    x, y = overlapping(30_000, 5, 6)
    y[:3], x[:3] = 6, x[:3] + 2
    model, _ = jp.fit(jp.logistic(), x, y, prior=jp.L2(1.0), method=method)
    assert_close(model.predict_proba(x), softmax_optimum(x, y, 1.0)[0], 1e-3)


@pytest.mark.parametrize(
    "optimizer", [optax.sgd(0.5), optax.adam(0.05), optax.lbfgs()], ids=["sgd", "adam", "lbfgs"]
)
def test_any_optimiser_reaches_the_optimum_in_any_units(optimizer):
    x, y = overlapping()
    x *= [1e-3, 1, 10, 1e4]
    model, info = jp.fit(jp.logistic(), x, y, prior=jp.L2(1.0), method=jp.FullBatch(optimizer))
    assert info.converged
    assert_close(model.predict_proba(x), softmax_optimum(x, y, 1.0)[0], 1e-3)


@pytest.mark.parametrize(
    "method", [jp.Newton(max_steps=1), jp.FullBatch(max_steps=2), jp.FullBatch(optax.sgd(1e30))]
)
def test_a_fit_that_falls_short_says_so(method):
    with pytest.warns(jp.FitWarning, match="did not converge"):
        _, info = jp.fit(jp.logistic(), *overlapping(), method=method)
    assert not info.converged
    assert info.status == jp.Status.NOT_CONVERGED
    assert info.steps <= method.max_steps


def test_history_climbs_and_a_bar_shows_it(capsys):
    _, info = jp.fit(jp.logistic(), *overlapping(), progress=True)
    jax.effects_barrier()
    assert (np.diff(info.history) >= -1e-4).all()
    assert info.history[0] < info.history[info.steps - 1] == info.objective
    assert f"{info.steps} steps" in capsys.readouterr().err


def test_a_new_penalty_or_an_equal_method_needs_no_compilation():
    x, y = overlapping()
    with count_compilations() as first:
        jp.fit(jp.logistic(), x, y, prior=jp.L2(1.0), method=jp.Newton(max_steps=77))
    with count_compilations() as second:
        jp.fit(jp.logistic(), x, y, prior=jp.L2(3), method=jp.Newton(max_steps=77))
    assert first
    assert not second
