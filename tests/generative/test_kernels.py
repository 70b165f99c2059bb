"""Kernel density estimates, their classifiers, and naive Bayes with kernel columns."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import logsumexp, softmax

import jaxprob as jp
from tests import model_table
from tests.oracles import assert_close, clusters, kde_log_density, kernel_logs, scott, with_holes

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
X, Y = clusters(gap=2)
every_kernel = pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])


@every_kernel
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), columns=st.sampled_from([1, 19]))
def test_density_equals_the_sum_of_kernels(kernel, seed, columns):
    rng = np.random.default_rng(seed)
    x, counts = rng.normal(size=(600, columns)), rng.integers(0, 3, 600)
    bandwidths = rng.uniform(2, 4, columns)
    query = with_holes(
        rng.normal(size=(40, columns)) * np.geomspace(0.1, 30, 40)[:, None], seed=seed
    )
    expected = kde_log_density(x.repeat(counts, 0), query, bandwidths, kernel)
    model, _ = jp.fit(jp.kde(bandwidths, kernel), x + 1e9, weights=counts)
    assert_close(model.log_prob(query + 1e9), expected, 2e-3, 1e-5)
    lone = jp.KDE(x + 1e9, bandwidths, kernel, weights=counts).log_prob(query + 1e9)
    complete = ~np.isnan(query).any(1)
    assert_close(lone[complete], expected[complete], 2e-3, 1e-5)
    assert np.isnan(lone[~complete]).all()


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_rules_match_scipy(rule):
    weights = np.random.default_rng(0).dirichlet(np.ones(len(X)))
    for each in (None, weights):
        peer = stats.gaussian_kde(X.T, rule, each)
        model, _ = jp.fit(jp.kde(rule), X, weights=each)
        assert_close(model.bandwidths[0], np.diag(peer.covariance) ** 0.5)
    assert_close(
        jp.KDE(X[:, 0], rule).log_prob(X[:, 1]), stats.gaussian_kde(X[:, 0], rule).logpdf(X[:, 1])
    )


@every_kernel
def test_samples_follow_the_density(kernel):
    points, weights = np.array([-3.0, 0, 4]), np.array([1.0, 2, 5])
    lone = jp.KDE(points, 1.5, kernel, weights=weights)
    model, _ = jp.fit(jp.kde(1.5, kernel), points[:, None], weights=weights)
    grid = np.linspace(-12, 12, 2001)
    mass = np.cumsum(np.exp(lone.log_prob(grid))) * 0.012
    assert_close(mass[-1], 1, 1e-3)
    for draws in (lone.sample(KEY, 3000), model.sample(KEY, 3000)[:, 0]):
        assert stats.kstest(draws, lambda values: np.interp(values, grid, mass)).pvalue > 0.01


def leave_one_out(x, y, bandwidths, classify):
    logs = kernel_logs(x, x, bandwidths) - np.diag(np.full(len(x), np.inf))
    own = logsumexp(logs, 1, b=y[:, None] == y)
    return (own - classify * logsumexp(logs, 1)).sum()


@pytest.mark.parametrize("rule", ["loo", "classify"])
def test_chosen_bandwidths_maximise_the_leave_one_out_likelihood(rule):
    x, classify = X[:, :2], rule == "classify"
    model, info = jp.fit(jp.kde_classifier(rule, shared=True), x, Y)
    best = optimize.minimize(
        lambda logs: -leave_one_out(x, Y, np.exp(logs), classify), [-0.5, -0.5]
    )
    assert info.converged
    assert_close(model.bandwidths, [np.exp(best.x)] * 3, rtol=5e-3)

    rounded = np.c_[x[:, 0], x[:, 1] > 1]  # ties must not draw a bandwidth to zero
    model, info = jp.fit(jp.kde_classifier(rule, shared=True), rounded, Y)
    assert info.converged
    assert model.bandwidths.min() > 0.1


def test_an_optimiser_may_move_the_bandwidths_alone():
    parameters, _ = jp.partition(jp.fit(jp.kde_classifier(), X, Y)[0])
    assert [leaf.shape for leaf in jax.tree.leaves(parameters)] == [(3,), (3, 4)]


def test_a_classifier_compares_its_classes_densities():
    model, _ = jp.fit(jp.kde_classifier(), X, Y)
    parts, query = [X[label == Y] for label in range(3)], with_holes(3 * X)
    logs = np.column_stack([kde_log_density(part, query, scott(part)) for part in parts])
    assert_close(model.bandwidths, [scott(part) for part in parts])
    assert_close(model.predict_proba(query), softmax(logs + np.log(np.bincount(Y)), 1))
    assert_close(model.component(1).log_prob(query), logs[:, 1], rtol=1e-5)
    assert_close(model.component(2).sample(KEY, 5000).mean(0), parts[2].mean(0), 0.1)


def test_a_constant_column_or_a_lone_row_does_no_harm():
    x, y = np.c_[X[:, :3], np.full(len(X), 5.0)], np.r_[Y[:-1] % 2, 2]
    model, info = jp.fit(jp.kde_classifier(), x, y)
    assert info.converged
    assert model.bandwidths[2, :3].min() > 0.5
    assert_close(model.predict_proba(x + np.array([0, 0, 0, 9])), model.predict_proba(x))


def test_a_row_beyond_every_kernel_gets_the_proportions():
    model, _ = jp.fit(jp.kde_classifier(kernel="epanechnikov"), X, Y)
    with pytest.warns(jp.FitWarning, match="zero density to 1 of"):
        assert_close(model.predict_proba(X[:1] + 99)[0], model.proportions)


def test_drawn_imputations_follow_the_conditional():
    model, _ = jp.fit(jp.kde(), X)
    draws = jp.impute(model, np.tile([np.nan, 1.0, 0.0, np.nan], (2000, 1)), key=KEY)
    expected = model.conditional({1: 1.0, 2: 0.0}).sample(KEY, 2000)
    assert stats.ks_2samp(draws[:, 0] - draws[:, 3], expected[:, 0] - expected[:, 1]).pvalue > 0.01


def test_naive_kernels_skip_missing_cells():
    x = with_holes(X)
    model, _ = jp.fit(jp.naive_bayes("kde"), x, Y)
    logs = np.tile(np.log(np.bincount(Y)), (len(x), 1))
    for label, column in np.ndindex(3, 4):
        points = x[(label == Y) & ~np.isnan(x[:, column]), column, None]
        logs[:, label] += kde_log_density(points, x[:, column, None], scott(points))
    assert_close(model.predict_proba(x), softmax(logs, 1))


def test_contributions_add_up_to_the_log_odds():
    x = np.c_[model_table.mixed(X), with_holes(X[:, 0]), model_table.counts(X[:, 1:3])]
    columns = model_table.MIXED | {4: "kde", 5: "multinomial", 6: "multinomial"}
    model, _ = jp.fit(jp.naive_bayes(columns), x, Y)
    terms, logs = model.contributions(x, reference=1), model.predict_log_proba(x)
    base = np.log(model.proportions / model.proportions[1])
    assert_close(terms.sum(2) + base, logs - logs[:, [1]])
    assert not np.asarray(terms).swapaxes(1, 2)[np.isnan(x)].any()
    alone = model.predict_log_proba(np.where(np.arange(7) == 4, x, np.nan))
    assert_close(terms[:, :, 4] + base, alone - alone[:, [1]])
    assert jp.fit(jp.naive_bayes(), X, Y > 0)[0].contributions(X).shape == X.shape


@pytest.mark.parametrize("recipe", [jp.gmm(1), jp.kde()])
def test_the_outlier_threshold_keeps_its_false_alarm_rate(recipe):
    x, new = np.random.default_rng(0).normal(size=(2, 8000, 4))
    model, _ = jp.fit(recipe, x)
    scores = jp.outlier_scores(model, new)
    assert_close(scores, -model.log_prob(new))
    assert 0.035 < (scores > jp.outlier_threshold(model, x, 0.05)).mean() < 0.065
    own = jp.outlier_scores(model, model.sample(jax.random.key(1), 8000))
    assert 0.04 < (own > jp.outlier_threshold(model, None, 0.05)).mean() < 0.06
    with pytest.raises(ValueError, match="needs at least 9999"):
        jp.outlier_threshold(model, x, 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.kde(0), "bandwidth is 0, but it must be finite and positive"),
        (lambda: jp.kde_classifier([1, -1]), r"bandwidth\[1\] is -1"),
        (lambda: jp.KDE(X, -1.0), "bandwidth is -1"),
        (lambda: jp.KDE(with_holes(X)), "NaN"),
        (lambda: jp.kde("wide"), "bandwidth must be"),
        (lambda: jp.kde("classify"), "needs labels"),
        (lambda: jp.kde(kernel="box"), "kernel must be"),
        (lambda: jp.naive_bayes(bandwidth=1), "no column is 'kde'"),
        (lambda: jp.fit(jp.kde([1, 2]), X), "one for each of the 4"),
        (lambda: jp.fit(jp.kde(), with_holes(X)), "NaN .* at row 0, column 2"),
        (lambda: jp.fit(jp.kde_classifier(), X, with_holes(Y)), "missing label"),
        (lambda: jp.fit(jp.kde(), X, method=jp.EM()), "EM cannot fit"),
        (lambda: jp.statistics(jp.kde_classifier(), X, Y), "do not merge"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
