import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from tests.oracles import assert_close, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_a_poll_from_labels_or_counts():
    model, info = jp.fit(jp.Categorical, [1, 2, 3, 1, 3], prior=jp.Flat())
    assert model.labels == (1, 2, 3)
    assert_close(model.probs, [0.4, 0.2, 0.4])
    assert_close(info.objective, np.log(0.4**4 * 0.2))
    model, info = jp.fit(jp.Categorical, ["b", None, "a", "z"], weights=[1, 5, 3, 0])
    assert (model.labels, model.mode) == (("a", "b"), "a")
    assert_close(model.probs, [4 / 6, 2 / 6])
    assert_close(info.objective, jp.log_posterior(model, ["a", "b"], weights=[3, 1]))
    model, _ = jp.fit(jp.Multinomial, [[2, 0, 1], [0, 1, 1]], prior=jp.Dirichlet([2, 3, 4]))
    assert_close(model.probs, np.array([3, 3, 5]) / 11)


@pytest.mark.parametrize(
    ("family", "x"),
    [(jp.Bernoulli, [1, 0, 0, 1, 0, 1, 0]), (jp.Binomial(7, 0), [3]), (jp.Geometric, [2, 4, 1])],
)
def test_three_successes_in_seven_trials(family, x):
    for prior, expected in [(jp.Flat(), 3 / 7), (None, 4 / 9), (jp.Beta(3, 6), 5 / 14)]:
        assert_close(jp.fit(family, x, prior=prior)[0].probs, expected)


def test_poisson_and_products():
    x = np.array([[3, 1, 0.5], [5, np.nan, 1.5], [1, 0, 4]])
    assert_close(jp.fit(jp.Poisson, x[:, 0], prior=jp.Flat())[0].rate, 3)
    blank = jp.Product([jp.Poisson(1), jp.Bernoulli(0), jp.Gaussian(0, scale=1)])
    model, info = jp.fit(blank, x[::2], prior=jp.Flat())
    assert_close(model.mean, [2, 0.5, 2.25])
    assert_close(info.objective, model.log_prob(x[::2]).sum())
    assert_close(jp.fit(blank, x)[0].mean, [10 / 3, 0.5, 2])


def test_gaussians():
    x = overlapping()[0] * [1, 1e-3, 10, 1] + [0, 0, 0, 1e4]
    model, info = jp.fit(jp.Gaussian, x, prior=jp.Flat())
    assert_close(model.covariance, np.cov(x.T, bias=True), 0, 1e-3)
    assert_close(info.objective, jp.log_likelihood(model, x), 0.05)
    model, _ = jp.fit(jp.Gaussian, x[:, 3])
    assert_close([model.mean, model.scale], [x[:, 3].mean(), x[:, 3].std()], 0, 1e-5)


def test_beta_and_dirichlet():
    rng = np.random.default_rng(0)
    x = rng.beta(0.4, 5, 500)
    model, info = jp.fit(jp.Beta, x)
    assert info.converged
    assert_close(model.concentration, stats.beta.fit(x, floc=0, fscale=1)[:2], 0, 1e-3)
    x = rng.dirichlet([30, 2, 0.5], 500)
    alpha = np.asarray(jp.fit(jp.Dirichlet, x)[0].concentration, float)
    assert_close(special.digamma(alpha) - special.digamma(alpha.sum()), np.log(x).mean(0))


def test_fits_under_vmap_report_bad_members():
    x = np.array([[0, 2, 2], [0, 1, 7]])
    models, info = jax.vmap(lambda x: jp.fit(jp.Categorical(np.zeros(3)), x))(x)
    assert_close(models.probs[0], [2 / 6, 1 / 6, 3 / 6])
    assert info.status.tolist() == [0, jp.Status.BAD_INPUT]


@pytest.mark.parametrize(
    ("family", "x", "prior", "message"),
    [
        (jp.Bernoulli, [0, 2], None, r"x\[1\] is 2.*0 or 1"),
        (jp.Poisson, [1, -1], None, r"x\[1\] is -1.*none negative"),
        (jp.Bernoulli, [0, 0], jp.Beta(0.5, 0.5), "no mode"),
        (jp.Bernoulli, [0, 1], jp.L2(1), "reaches no part"),
        (jp.Bernoulli, [], None, "too few rows"),
        (jp.Binomial, [1], None, "Give fit an instance"),
    ],
)
def test_bad_input(family, x, prior, message):
    with pytest.raises(ValueError, match=message):
        jp.fit(family, x, prior=prior)
