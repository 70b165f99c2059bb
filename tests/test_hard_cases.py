"""Small inputs of the kinds that break other libraries, in float32 and with default settings."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import expit, log_softmax

import jaxprob as jp
from tests.oracles import (
    assert_close,
    blobs,
    gaussian_posterior,
    kde_log_density,
    scott,
    softmax_optimum,
)

KEY = jax.random.key(0)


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


def test_catnb_unseen_category():
    x, y = np.array([[0, 0], [0, 1], [0, 0], [1, 1], [1, 0], [1, 1]]), [0, 0, 0, 1, 1, 1]
    assert_close(fitted(jp.naive_bayes("categorical"), x, y).predict_proba([[0, 7]]), [[0.8, 0.2]])


def test_catnb_zero_weight_category():
    x, y = np.array([[0], [0], [0], [1], [1], [9]]), [0, 0, 0, 0, 1, 1]

    def probabilities(weights):
        model, _ = jp.fit(jp.naive_bayes("categorical"), x, y, weights=weights)
        return model.predict_proba([[1], [9]])

    weights = np.array([1, 1, 1, 1, 1, 0.0])
    for call in (probabilities, jax.jit(probabilities)):
        assert_close(call(weights), [[2 / 3, 1 / 3], [0.8, 0.2]])


@pytest.mark.parametrize("columns", ["multinomial", "bernoulli", "categorical", "poisson"])
def test_nb_no_smoothing(columns):
    x, y = np.array([[1, 0], [1, 0], [0, 1], [0, 1.0]]), [0, 0, 1, 1]
    model = fitted(jp.naive_bayes(columns), x, y, prior=jp.Flat())
    assert model.predict_proba([[1, 0.0]]).tolist() == [[1, 0]]
    with pytest.warns(jp.FitWarning, match="zero density to 1 of the rows"):
        assert_close(model.predict_proba([[1, 1]]), [[0.5, 0.5]])


@pytest.mark.parametrize("sampler", [jp.Categorical, jp.AliasTable])
def test_choice_draws_impossible_item(sampler):
    rng = np.random.default_rng(0)
    p = rng.random(2_000_000) * (rng.random(2_000_000) < 0.5)
    p = (p / p.sum()).astype(np.float32)
    table = sampler.from_probs(p)
    assert p[np.asarray(table.sample(KEY, (1_000_000,)))].all()
    assert_close(table.probs, p, 0, 1e-5)


def test_choice_too_few_items():
    with pytest.raises(ValueError, match="3 distinct items: only 2"):
        jp.Categorical.from_probs([0.5, 0.5, 0, 0]).sample_distinct(KEY, 3)


@pytest.mark.parametrize("sampler", [jp.Categorical, jp.AliasTable])
def test_categorical_memory(sampler):
    draw = jax.jit(lambda p: sampler.from_probs(p).sample(KEY, (100_000,)))
    compiled = draw.lower(jax.ShapeDtypeStruct((100_000,), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**25


@pytest.mark.parametrize("sampler", [jp.Categorical, jp.AliasTable])
def test_categorical_negative_probability(sampler):
    p = np.array([0.7, -0.2, 0.5])
    with pytest.raises(ValueError, match=r"probs\[1\] is -0.2.*negative"):
        sampler.from_probs(p)
    draw = jax.jit(lambda p: sampler.from_probs(p).sample(KEY, (5,)))
    assert draw(p).tolist() == draw(0 * p).tolist() == [3] * 5


def test_entropy_and_kl_of_a_masked_class():
    logits, target = np.array([0, np.log(3), -np.inf]), jp.Categorical.from_probs([0.5, 0.5, 0])
    entropy = jax.value_and_grad(lambda logits: jp.Categorical(logits).entropy())(logits)
    assert_close(np.hstack(entropy), [0.56234, 0.20599, -0.20599, 0])
    kl = jax.value_and_grad(lambda logits: target.kl(jp.Categorical(logits)))(logits)
    assert_close(np.hstack(kl), [0.14384, -0.25, 0.25, 0])


def test_dirichlet_small_alpha():
    draws = jp.Dirichlet(np.full(3, 1e-3)).sample(KEY, (20_000,))
    assert_close((draws**2).sum(1).mean(), 0.99801, 0.003)


def test_dirichlet_scores_own_draws():
    dirichlet = jp.Dirichlet([5, 5, 0.01])
    assert np.isfinite(dirichlet.log_prob(dirichlet.sample(KEY, (2000,)))).all()
    scores = dirichlet.log_prob_of_log(dirichlet.sample_log(KEY, (2000,)))
    assert_close(scores.mean(), -dirichlet.entropy(), 4 * 99 / 2000**0.5)


def test_dirichlet_boundary():
    found = jp.Dirichlet([[0.5, 2, 2], [1, 1, 1], [2, 2, 2]]).log_prob([0, 0.25, 0.75])
    assert_close(found, [np.inf, np.log(2), -np.inf])


def test_dirichlet_large_alpha():
    x = np.array([0.25, 0.25, 0.5])
    assert_close(jp.Dirichlet(4e6 * x).log_prob(x), 15.097, 1e-3)


def test_gmm_float32_offset():
    x, y = blobs(gap=12)
    x = (x + 1e4).astype(np.float32)
    model = fitted(jp.gmm(2, "diag"), x, None)
    expected = [x[y == label].astype(float).var(0) for label in (0, 1)]
    assert_close(model.covariances[np.argsort(model.means[:, 0])], expected, 1e-3)


def test_gmm_does_not_stop_early():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 1, 1700), rng.normal(2.5, 1, 300)][:, None]
    assert_close(np.sort(fitted(jp.gmm(2), x, None).proportions), [0.12463, 0.87537], 1e-3)


def test_gmm_mixed_units():
    x, y = blobs(400, gap=8)
    found = [fitted(jp.gmm(2), each, None).clusters(each) for each in (x, x * [1, 1000])]
    assert (found[0] == found[1]).all()
    assert abs((found[1] == y).mean() - 0.5) > 0.49


def test_gmm_more_components_than_values():
    with pytest.warns(jp.FitWarning, match="3 distinct rows, for 4 components"):
        model, info = jp.fit(jp.gmm(4), np.repeat([10.0, 20, 30], 20)[:, None])
    assert info.status == jp.Status.COLLAPSED
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model))


def test_gmm_empty_component():
    x = np.random.default_rng(0).normal(50, 1, (200, 1))
    with pytest.warns(jp.FitWarning, match="empty"):
        model, info = jp.fit(jp.Mixture.from_gaussians([[50.0], [500.0]]), x)
    assert not info.converged
    assert_close(model.means, x.mean(), 1e-4)
    assert_close(model.covariances, x.var(), 1e-4)


def test_gmm_nan_cell():
    x, y = blobs(gap=8)
    x[5, 1] = np.nan
    model = fitted(jp.Mixture.from_gaussians([[0.0, 0], [8, 0]]), x, None)
    assert_close(model.means, [np.nanmean(x[y == label], 0) for label in (0, 1)], 0.01)


def test_gmm_best_restart():
    x, objectives = np.random.default_rng(0).uniform(size=(150, 4)), []
    for restarts in (1, 2, 4, 8):
        model, info = jp.fit(jp.gmm(4), x, method=jp.EM(restarts), key=KEY)
        assert_close(info.objective, jp.log_posterior(model, x), 1e-3)
        objectives.append(info.objective)
    assert np.diff(objectives).min() > -1e-3
    assert objectives[-1] > objectives[0]


def test_gmm_sample_order():
    rows = fitted(jp.gmm(2), blobs(400, gap=8)[0], None).sample(KEY, 1001)
    assert rows.shape == (1001, 2)
    assert 0.35 < (rows[:100, 0] > 4).mean() < 0.65


def test_kde_rule_follows_the_scale():
    x = np.random.default_rng(0).normal(0, 1000, (200, 1))
    assert_close(fitted(jp.kde(), x, None).log_prob([[0], [1500]]), [-7.878, -8.6986], 1e-3)


def test_kde_tail_values():
    x, query = np.split(np.random.default_rng(0).normal(size=(600, 4)), [500])
    assert_close(fitted(jp.kde(0.1), x, None).log_prob(query), kde_log_density(x, query, 0.1), 1e-3)


def test_kde_constant_column():
    x = np.c_[np.random.default_rng(0).normal(size=50), np.zeros(50)]
    model = fitted(jp.kde(), x, None)
    assert_close(model.bandwidths[0], [scott(x)[0], 1e-3], 1e-6)
    assert np.isfinite(model.log_prob(x + 1)).all()


def test_kde_memory():
    rows = jax.ShapeDtypeStruct((100_000, 3), np.float32)
    score = jax.jit(lambda x, query: jp.fit(jp.kde(), x)[0].log_prob(query))
    assert score.lower(rows, rows).compile().memory_analysis().temp_size_in_bytes < 2**30


def test_ordinal_default_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 10))
    y = np.digitize(x @ np.linspace(-1, 1, 10) + rng.logistic(size=400), [-1, 0, 1])
    model = fitted(jp.ordinal(), x, y, prior=jp.Flat())
    assert_close(jp.log_likelihood(model, x, y), -397.21, 0.01)


def test_ordinal_tail():
    """These counts have the cut-points -1 and 1, and a slope of 1."""
    x, y = np.repeat([0.0, 1], 3)[:, None], np.tile([0, 1, 2], 2)
    weights = np.diff(expit(np.array([-np.inf, -1, 1, np.inf]) - [[0], [1]])).ravel()
    model = fitted(jp.ordinal(), x, y, weights=1000 * weights, prior=jp.Flat())
    assert_close(model.predict_log_proba([[-50]]), [[-5.2429e-22, -49.145, -51]], 1e-3)


def test_ordinal_nan_label():
    x, y = blobs(60)[0], np.r_[[np.nan] * 4, np.arange(4, 60) % 3]
    with pytest.raises(ValueError, match="y has a missing label .NaN"):
        jp.fit(jp.ordinal(), x, y)


def test_ordinal_unused_level():
    x, y = blobs(90)[0], np.array([1, 2, 4])[np.arange(90) % 3]
    p = np.asarray(fitted(jp.ordinal(classes=[1, 2, 3, 4]), x, y).predict_proba(x))
    assert_close(p, np.insert(fitted(jp.ordinal(), x, y).predict_proba(x), 2, 0, axis=1))


def test_mlp_early_stop_rare_class():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = (rng.random(2000) < expit(x[:, 0] - 3.5)) * 1
    assert_close(-jp.log_likelihood(fitted(jp.mlp(), x, y), x, y) / 2000, 0.16795, 0.03)
