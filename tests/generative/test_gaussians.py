import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxprob as jp
from tests.oracles import (
    assert_close,
    gaussian_joint,
    gaussian_parameters,
    gaussian_posterior,
    overlapping,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

RECIPES = {"diag": jp.naive_bayes, "tied": jp.lda, "full": jp.qda}
every_form = pytest.mark.parametrize("form", RECIPES)


def as_matrices(covariances, form):
    covariances = np.asarray(covariances, float)
    if form == "diag":
        return covariances[:, None] * np.eye(covariances.shape[1])
    return np.broadcast_to(covariances, (3, *covariances.shape[-2:]))


@every_form
@pytest.mark.parametrize("unbiased", [False, True])
def test_parameters_and_densities_are_in_the_users_units(form, unbiased):
    x, y = overlapping()
    x = x * [1, 1e-9, 1e9, 1] + [0, 0, 0, 1e4]
    model, _ = jp.fit(RECIPES[form](unbiased=unbiased), x, y, prior=jp.Flat())
    proportions, means, covariances = gaussian_parameters(x, y, form, unbiased)
    scale = x.std(0)
    assert_close(model.proportions, proportions, 1e-6)
    assert_close(model.means / scale, means / scale, 1e-5, 1e-6)
    assert_close((as_matrices(model.covariances, form) - covariances) / np.outer(scale, scale), 0)
    joint = gaussian_joint(x, proportions, means, covariances)
    assert_close(model.log_prob(x), logsumexp(joint, 1))
    assert_close(model.component(2).log_prob(x), joint[:, 2] - np.log(proportions[2]))
    assert_close(jp.log_likelihood(model, x), logsumexp(joint, 1).sum(), rtol=1e-5)
    assert_close(jp.log_likelihood(model, x, y), joint[np.arange(len(y)), y].sum(), rtol=1e-5)


@every_form
@pytest.mark.parametrize("distance", [1e2, 1e4])
def test_a_distant_class_does_not_blur_the_others(form, distance):
    x, y = overlapping()
    x = (x + distance * (y == 0)[:, None]).astype(np.float32)
    model, _ = jp.fit(RECIPES[form](), x, y)
    assert_close(model.predict_proba(x), gaussian_posterior(x, y, form), 1e-3)


@pytest.mark.parametrize("form", ["tied", "full"])
@pytest.mark.parametrize("rows", [120, 150_000])
def test_nearly_collinear_columns(form, rows):
    x, y = overlapping(rows)
    x[:, 1] = x[:, 0] + 2e-3 * x[:, 1]
    x = x.astype(np.float32)
    model, _ = jp.fit(RECIPES[form](), x, y, prior=jp.Flat())
    assert_close(model.predict_proba(x), gaussian_posterior(x, y, form), 1e-3)


@every_form
def test_a_column_constant_in_training_is_ignored_when_it_varies_later(form):
    x, y = overlapping()
    model, _ = jp.fit(RECIPES[form](), np.c_[x[:, :3], 0 * y + 7], y)
    assert_close(model.predict_proba(x), gaussian_posterior(x[:, :3], y, form), 1e-3)


@every_form
def test_more_columns_than_rows(form):
    x, y = overlapping(30, 40)
    model, info = jp.fit(RECIPES[form](), x, y)
    proportions, means, covariances = gaussian_parameters(x, y, form)
    floor = 1e-6 * np.diag(np.diag(gaussian_parameters(x, y, "tied")[2][0]))
    expected = softmax(gaussian_joint(x, proportions, means, covariances + floor), 1)
    assert info.converged
    assert_close(model.predict_proba(x), expected, 1e-3)


@pytest.mark.parametrize(
    ("form", "toward"),
    [
        ("full", "pooled"),
        ("full", "diagonal"),
        ("full", "spherical"),
        ("tied", "diagonal"),
        ("tied", "spherical"),
        ("diag", "pooled"),
    ],
)
def test_shrinkage(form, toward):
    x, y = overlapping()
    x *= [1, 2, 3, 4]
    proportions, _, own = gaussian_parameters(x, y, form)
    target = {
        "pooled": np.tensordot(proportions, own, 1),
        "diagonal": own * np.eye(4),
        "spherical": np.trace(own, axis1=1, axis2=2)[:, None, None] / 4 * np.eye(4),
    }[toward]

    def covariances(amount):
        return jp.fit(RECIPES[form](), x, y, prior=jp.Shrinkage(amount, toward))[0].covariances

    for amount, found in zip((0.3, 1), jax.vmap(covariances)(np.array([0.3, 1])), strict=True):
        assert_close(as_matrices(found, form), (1 - amount) * own + amount * target, 1e-4, 1e-5)


def test_given_proportions_stay_as_given():
    x, y = overlapping()
    _, means, covariances = gaussian_parameters(x, y, "tied")
    expected = softmax(gaussian_joint(x, [0.7, 0.2, 0.1], means, covariances), 1)
    for proportions in ([0.7, 0.2, 0.1], {2: 1, 0: 7, 1: 2}):
        model, _ = jp.fit(jp.lda(proportions=proportions), x, y)
        assert_close(model.predict_proba(x), expected)
    assert_close(jp.fit(model, x[:60], y[:60])[0].proportions, [0.7, 0.2, 0.1], 1e-6)
    assert jp.partition(model)[0].logits is None


@every_form
def test_samples_have_the_models_moments(form):
    x, y = overlapping()
    model, _ = jp.fit(RECIPES[form](), x + 100, np.array(["a", "b", "c"])[y])
    draws = np.asarray(model.component("b").sample(jax.random.key(0), (40_000,)), float)
    assert_close(draws.mean(0), model.means[1], 0.03)
    assert_close(np.cov(draws.T), as_matrices(model.covariances, form)[1], 0.06)
    mixed = np.asarray(model.sample(jax.random.key(1), (2, 20_000)), float)
    assert_close(mixed.mean(1), [x.mean(0) + 100] * 2, 0.05)
    assert model.sample(jax.random.key(0)).shape == (4,)


def test_projection_matches_scikit_learn():
    x, y = overlapping()
    model, _ = jp.fit(jp.lda(), x, y, prior=jp.Flat())
    peer = LinearDiscriminantAnalysis(solver="eigen").fit(x, y)
    expected, found = peer.transform(x) - peer.transform(x).mean(0), np.asarray(model.project(x))
    assert_close(found * np.sign(found[0] * expected[0]), expected)
    assert_close(model.explained_variance, peer.explained_variance_ratio_)
    assert_close(model.project(x, rank=1), found[:, :1])
    assert_close(model.reduce_rank(2).predict_proba(x), model.predict_proba(x))
    with pytest.raises(ValueError, match="rank must be .* 1 to 2"):
        model.reduce_rank(3)


@every_form
def test_gradient_of_a_query(form):
    x, y = overlapping()
    model, _ = jp.fit(RECIPES[form](), x, y)
    parameters = gaussian_parameters(x, y, form)
    shares = softmax(gaussian_joint(x, *parameters), 1)
    pulls = np.einsum("kij,nkj->nki", np.linalg.inv(parameters[2]), parameters[1] - x[:, None])
    found = jax.grad(lambda x: model.log_prob(x).sum())(x)
    assert_close(found, (shares[..., None] * pulls).sum(1), 1e-3)


def test_a_row_that_every_class_rules_out_gets_the_proportions():
    model, _ = jp.fit(jp.qda(), *overlapping())
    with pytest.warns(jp.FitWarning, match="zero density to 1 of the rows"):
        assert_close(model.predict_proba([[1e30, 0, 0, 0]])[0], model.proportions)


def test_a_wide_covariance_from_one_triangle_equals_the_whole():
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 3
    x = (rng.normal(size=(3000, 1031)) + 1e3 + 1e4 * (y == 0)[:, None]).astype(np.float32)
    model, _ = jp.fit(jp.lda(), x, y, prior=jp.Flat())
    residuals = x - np.array([x[y == k].mean(0, dtype=float) for k in range(3)])[y]
    assert_close(model.covariances, residuals.T @ residuals / len(x), 1e-4)
