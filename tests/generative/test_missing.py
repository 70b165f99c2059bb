"""Missing cells in queries, imputation, marginals and conditionals."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

import jaxprob as jp
from tests import model_table
from tests.oracles import (
    assert_close,
    clusters,
    completed,
    gaussians_of,
    marginal_joint,
    with_holes,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
X, Y = clusters(gap=2)
GAUSSIAN = pytest.mark.parametrize("recipe", [jp.qda, jp.lda, jp.naive_bayes])


@GAUSSIAN
@settings(max_examples=10)
@given(seed=st.integers(0, 1000), scaled=st.booleans())
def test_scores_equal_a_brute_force(recipe, seed, scaled):
    x, y = clusters(gap=2, seed=seed)
    x[:, 3] = x[:, 0] + x[:, 3] / 100
    x *= [1e-9, 1, 1e3, 1e12] if scaled else 1
    model, query = jp.fit(recipe(), x, y)[0], with_holes(x, 0.4, seed)
    query[0] = np.nan
    with jax.enable_x64(True):
        logs = marginal_joint(query, *gaussians_of(jp.fit(recipe(), x, y)[0]))
    assert_close(model.predict_proba(query), softmax(logs, 1), 2e-4)
    assert_close(model.log_prob(query), logsumexp(logs, 1), 1e-3)
    assert_close(jp.log_likelihood(model, query, y), logs[np.arange(len(y)), y].sum(), rtol=1e-4)


@pytest.mark.usefixtures("x64")
def test_traced_queries_and_their_gradients_take_missing_cells():
    model, query = jp.fit(jp.qda(), X, Y)[0], with_holes(X[:20], 0.3)
    move = np.random.default_rng(0).normal(size=query.shape)
    total = jax.jit(jax.value_and_grad(lambda t: model.log_prob(query + t * move).sum()))
    assert_close(total(0.0)[0], logsumexp(marginal_joint(query, *gaussians_of(model)), 1).sum())
    assert_close(total(0.0)[1], (total(1e-5)[0] - total(-1e-5)[0]) / 2e-5)


def test_an_infinite_cell_beside_a_missing_one_is_named():
    with pytest.raises(ValueError, match="infinite value at row 0, column 1"):
        jp.fit(jp.qda(), X, Y)[0].predict([[np.nan, np.inf, 0, 0]])


def conditional_moments(model, row):
    _, means, covariances = parameters = gaussians_of(model)
    shares = softmax(marginal_joint(row[None], *parameters)[0])
    pairs = [completed(row, *each) for each in zip(means, covariances, strict=True)]
    means, covariances = map(np.array, zip(*pairs, strict=True))
    return shares, means, covariances


@GAUSSIAN
def test_imputed_means_and_draws(recipe):
    model, x = jp.fit(recipe(), X, Y)[0], with_holes(X[:30], 0.4)
    moments = [conditional_moments(model, row) for row in x]
    filled = jp.impute(model, x)
    assert_close(filled, [shares @ means for shares, means, _ in moments])
    assert (filled == x)[~np.isnan(x)].all()
    labelled = [each[1][label] for each, label in zip(moments, Y, strict=False)]
    assert_close(jp.impute(model, x, Y[:30]), labelled)

    row = np.array([np.nan, 1.0, np.nan, 0.5])
    shares, means, covariances = conditional_moments(model, row)
    draws = jp.impute(model, np.tile(row, (40_000, 1)), key=KEY)
    assert len(np.unique(draws[:, [0, 2]], axis=0)) == len(draws)
    assert_close(draws.mean(0), shares @ means, 0.04)
    spread = np.tensordot(shares, covariances, 1) + np.cov(means.T, aweights=shares, bias=True)
    assert_close(np.cov(draws.T), spread, 0.1)


def test_imputing_keeps_a_frame_and_every_digit():
    frame = pd.DataFrame(X + 1e9, columns=list("abcd"), index=np.arange(120) * 2)
    model = jp.fit(jp.qda(), frame, Y)[0]
    holed = frame.assign(b=with_holes(frame.b), note="text")[["note", "d", "c", "b", "a"]]
    filled = jp.impute(model, holed)
    pd.testing.assert_frame_equal(filled.drop(columns="b"), holed.drop(columns="b"))
    plain = jp.fit(jp.qda(), X, Y)[0]
    x = holed[list("abcd")].to_numpy() - 1e9
    assert_close(filled.b - 1e9, jp.impute(plain, x)[:, 1])
    assert_close(jax.jit(jp.impute)(plain, x), jp.impute(plain, x))


def test_discrete_cells_are_imputed_with_their_own_values():
    x = model_table.mixed(X) * [1, 1, 50, 1]
    model = jp.fit(jp.naive_bayes(model_table.MIXED), x, Y)[0]
    shares, filled, drawn = (
        model.predict_proba(x),
        jp.impute(model, x),
        jp.impute(model, x, key=KEY),
    )
    missing = np.isnan(x)
    likeliest = model.levels[0][(shares @ model.probs["categorical"][0]).argmax(1)]
    assert (filled[:, 2] == likeliest)[missing[:, 2]].all()
    assert_close(filled[missing[:, 3], 3], (shares @ model.probs["bernoulli"])[missing[:, 3], 0])
    assert set(drawn[:, 2]) == {0, 50, 100}
    assert set(drawn[:, 3]) == {0, 1}


MODELS = {
    "qda": (jp.qda(), X),
    "mda": (jp.mda(2), X),
    "kde": (jp.kde_classifier(), X),
    "mixed": (jp.naive_bayes(model_table.MIXED | {1: "kde"}), np.nan_to_num(model_table.mixed(X))),
}


@pytest.mark.parametrize(("recipe", "x"), MODELS.values(), ids=MODELS)
def test_marginals_and_conditionals_multiply_to_the_whole(recipe, x):
    model = jp.fit(recipe, x, Y)[0]
    marginal = model.marginal([3, 1])
    hidden = x * [np.nan, 1, np.nan, 1]
    assert_close(marginal.log_prob(x[:, [3, 1]]), model.log_prob(hidden))
    assert_close(marginal.predict_proba(x[:, [3, 1]]), model.predict_proba(hidden))

    conditional = model.conditional({3: x[7, 3], 1: x[7, 1]})
    whole = np.where(np.isnan(hidden), x, x[7])
    expected = model.log_prob(whole) - model.log_prob(hidden)[7]
    assert_close(conditional.log_prob(x[:, [0, 2]]), expected, 2e-4)
    assert_close(conditional.predict_proba(x[:, [0, 2]]), model.predict_proba(whole))
    if recipe.columns is None or recipe.columns.kinds == "joint kde":
        mean = conditional.component_proportions @ conditional.means
        assert_close(mean, jp.impute(model, hidden)[7, [0, 2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.marginal([0, 0]), "each only once"),
        (lambda model: model.marginal(["a"]), "no column 'a'"),
        (lambda model: model.conditional(dict.fromkeys(range(4), 0)), "every column"),
        (lambda model: model.conditional([1, 2]), "must map columns to values"),
        (lambda model: model.contributions(X), "not a sum over columns"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(jp.fit(jp.qda(), X, Y)[0])
