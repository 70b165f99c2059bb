"""Every distribution against SciPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxprob as jp
from tests.oracles import assert_close

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
SHARES, COVARIANCE = [0.4, 0.2, 0.3, 0.1], np.array([[2, 0.6], [0.6, 1]])
SCALARS = {
    "bernoulli": (jp.Bernoulli.from_probs(0.7), stats.bernoulli(0.7)),
    "binomial": (jp.Binomial.from_probs(40, 0.8), stats.binom(40, 0.8)),
    "binomial_large": (jp.Binomial.from_probs(1e6, 0.25), stats.binom(10**6, 0.25)),
    "geometric": (jp.Geometric.from_probs(0.2), stats.geom(0.2)),
    "poisson": (jp.Poisson(3.5), stats.poisson(3.5)),
    "poisson_large": (jp.Poisson(2e6), stats.poisson(2e6)),
    "categorical": (
        jp.Categorical.from_probs(SHARES),
        stats.rv_discrete(values=(range(4), SHARES)),
    ),
    "beta": (jp.Beta(2.5, 0.7), stats.beta(2.5, 0.7)),
    "beta_large": (jp.Beta(3, 1e6), stats.beta(3, 1e6)),
    "gaussian": (jp.Gaussian(1, scale=2), stats.norm(1, 2)),
    "beta_binomial": (jp.Beta(2, 3).predictive(trials=9), stats.betabinom(9, 2, 3)),
    "beta_geometric": (jp.Beta(6, 3).predictive(jp.Geometric), stats.betanbinom(1, 6, 3, loc=1)),
}
VECTORS = {
    "multinomial": (jp.Multinomial.from_probs(50, SHARES), stats.multinomial(50, SHARES)),
    "dirichlet": (jp.Dirichlet([0.8, 3, 40]), stats.dirichlet([0.8, 3, 40])),
    "gaussian": (
        jp.Gaussian([1, 2], covariance=COVARIANCE),
        stats.multivariate_normal([1, 2], COVARIANCE),
    ),
}
PAIRS = {
    "bernoulli": (jp.Bernoulli(0.3), jp.Bernoulli(-1)),
    "geometric": (jp.Geometric(0.3), jp.Geometric(-1)),
    "categorical": (jp.Categorical([0, 1, 2]), jp.Categorical([1, 0, 0])),
    "beta": (jp.Beta(2, 30), jp.Beta(1, 9)),
    "dirichlet": (jp.Dirichlet([2e6, 1e6, 5e5]), jp.Dirichlet([2e4, 1e4, 5e3])),
    "gaussian": (jp.Gaussian(0, scale=2), jp.Gaussian(1, scale=3)),
    "multivariate": (VECTORS["gaussian"][0], jp.Gaussian([0, 1], covariance=3 * np.eye(2))),
    "product": (
        jp.Product([jp.Product(jp.Bernoulli([0, 1])), jp.Beta(2, 3)]),
        jp.Product([jp.Product(jp.Bernoulli([1, 1])), jp.Beta(1, 1)]),
    ),
    "poisson": (jp.Poisson(4), jp.Poisson(5)),
    "binomial": (jp.Binomial(9, 0), jp.Binomial(9, 1)),
    "multinomial": (jp.Multinomial(9, [0, 1, 2]), jp.Multinomial(9, [0, 0, 1])),
}


def log_density(peer, x):
    return peer.logpmf(x) if hasattr(peer, "logpmf") else peer.logpdf(x)


@pytest.mark.parametrize(("ours", "peer"), SCALARS.values(), ids=SCALARS)
def test_scalars(ours, peer):
    draws = np.asarray(ours.sample(KEY, 20_000), float)
    edges = np.unique(peer.ppf(np.linspace(0.02, 0.98, 20)))
    expected = np.diff(np.r_[0, peer.cdf(edges), 1]) * len(draws)
    found = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    possible = expected > 1e-6
    assert stats.chisquare(found[possible], expected[possible]).pvalue > 1e-3

    x = np.r_[draws[:50], -1, 0, 0.5, 1]
    assert_close(ours.log_prob(x), log_density(peer, x), 1e-3, 1e-5)
    assert np.isnan(ours.log_prob(np.nan))
    assert_close(ours.mean, peer.mean(), 0, 1e-5)


@pytest.mark.parametrize(("ours", "peer"), VECTORS.values(), ids=VECTORS)
def test_vectors(ours, peer):
    draws = np.asarray(ours.sample(KEY, (2, 10_000)), float).reshape(20_000, -1)
    others = np.asarray(peer.rvs(20_000, random_state=0))
    assert stats.ks_2samp(draws, others).pvalue.min() > 1e-3
    assert_close(np.corrcoef(draws.T), np.corrcoef(others.T), 0.04)
    assert_close(ours.mean, others.mean(0), 0, 0.03)
    assert_close(ours.log_prob(others[:50]), [log_density(peer, x) for x in others[:50]])


@pytest.mark.parametrize("name", ["bernoulli", "binomial", "geometric", "poisson", "categorical"])
def test_the_mode_is_most_probable(name):
    ours, peer = SCALARS[name]
    assert ours.mode == peer.pmf(np.arange(50)).argmax()


def test_other_modes():
    assert_close(jp.Dirichlet([2, 3, 1]).mode, [1 / 3, 2 / 3, 0])
    rows = np.array([(a, b, 7 - a - b) for a in range(8) for b in range(8 - a)])
    best = rows[stats.multinomial(7, [0.55, 0.33, 0.12]).pmf(rows).argmax()]
    assert_close(jp.Multinomial.from_probs(7, [0.55, 0.33, 0.12]).mode, best)


@pytest.mark.parametrize(("name", "pair"), PAIRS.items(), ids=PAIRS)
def test_entropy_and_kl_are_expectations(name, pair):
    p, q = pair
    draws = p.sample(KEY, 40_000)
    own, other = np.asarray(p.log_prob(draws), float), np.asarray(q.log_prob(draws), float)
    assert_close(p.kl(q), (own - other).mean(), 4 * stats.sem(own - other))
    assert_close(p.kl(p), 0, 1e-5)
    if name not in ("poisson", "binomial", "multinomial"):
        assert_close(p.entropy(), -own.mean(), 4 * stats.sem(own))


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_a_stack_of_distributions_is_a_batch(pair):
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), *pair)
    draws = both.sample(KEY, 3)
    assert draws.shape == (3, 2, *pair[0].event_shape)
    expected = np.stack([each.log_prob(draws[:, i]) for i, each in enumerate(pair)], 1)
    assert_close(both.log_prob(draws), expected, 1e-3)
    slopes = jax.vmap(jax.grad(lambda each, x: each.log_prob(x)))(both, draws[0])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


@given(st.floats(-1.5, 7), st.floats(-1.5, 7), st.sampled_from([0.5, 0.95, 0.999]))
def test_credible_intervals(log_a, log_b, mass):
    a, b = 10**log_a, 10**log_b
    expected = np.array(stats.beta(a, b).interval(mass))
    slack = 2e-3 * np.minimum(np.minimum(expected, 1 - expected), np.ptp(expected))
    assert (
        abs(np.array(jp.Beta(a, b).credible_interval(mass)) - expected)
        <= slack + 1e-6 * expected + 1e-30
    ).all()


def test_conjugate_updates_and_marginal_likelihoods():
    prior = jp.Beta(2, 3)
    evidence = stats.betabinom(7, 2, 3).pmf(3) / 35  # one order of 3 successes and 4 failures
    for x, options, orders in [
        ([1, 0, np.nan, 1], {"weights": [2, 4, 9, 1]}, 1),
        ([1, 2], {"trials": [3, 4]}, 3 * 6),
        ([2, 4, 1], {"likelihood": jp.Geometric}, 1),
    ]:
        assert prior.update(x, **options).concentration.tolist() == [5, 7]
        assert_close(prior.log_marginal_likelihood(x, **options), np.log(orders * evidence))

    prior, rows = jp.Dirichlet([1, 2, 3]), np.array([[400_000, 0, 1], [2, 300_000, 5]])
    posterior = prior.update(rows, jp.Multinomial)
    assert_close(posterior.concentration, [400_003, 300_002, 9], 0)
    assert_close(posterior.predictive().probs, posterior.concentration / 700_014, 0, 1e-5)
    expected = stats.dirichlet_multinomial([1, 2, 3], 400_001).logpmf(rows[0])
    assert_close(prior.log_marginal_likelihood(rows[:1], jp.Multinomial), expected, 1e-3)
    assert_close(prior.predictive(trials=400_001).log_prob(rows[0]), expected, 1e-3)
    assert_close(prior.log_marginal_likelihood([2, 2]), np.log(3 / 6 * 4 / 7))
    assert_close(prior.credible_interval(0.9), stats.beta([1, 2, 3], [5, 4, 3]).interval(0.9))
    assert jp.Beta([1, 2], 1).update([1, 1]).a.tolist() == [3, 4]


def test_categorical_queries():
    theta = jp.Categorical.from_probs(1e-60 * np.array(SHARES))
    assert_close(theta.event([1, 3, 3]).probs, 0.3)
    assert_close(theta.cdf([-1, 0, 2.5, 9]), [0, 0.4, 0.9, 1])
    assert_close(theta.log_likelihood([2, 0, 1, 0]), np.log(0.4**2 * 0.3))
    assert_close(theta.log_likelihood([2, 1], of=[0, 2]), np.log(0.4**2 * 0.3))
    assert jp.Categorical.from_probs([1, 0]).log_likelihood([3, 0]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.Categorical.from_probs([0, 0]), "all zero"),
        (lambda: jp.Categorical([0, np.nan]), r"logits\[1\] is nan"),
        (lambda: jp.Categorical([0, 0]).event([2]), "2 is not one of the 2 categories"),
        (lambda: jp.Categorical([0, 0]).log_likelihood([1, -1]), r"counts\[1\] is -1"),
        (lambda: jp.Bernoulli.from_probs(1.5), "from 0 to 1"),
        (lambda: jp.Binomial(2.5, 0), "trials is 2.5"),
        (lambda: jp.Poisson(-1), "rate is -1"),
        (lambda: jp.Dirichlet([1, 0]), r"concentration\[1\] is 0.*positive"),
        (lambda: jp.Beta(1, -1), "b is -1"),
        (lambda: jp.Beta(0.5, 2).mode, "no mode"),
        (lambda: jp.Dirichlet([1, 1]).mode, "no mode"),
        (lambda: jp.Beta(1, 1).update([0, 2]), r"x\[1\] is 2.*0 or 1"),
        (lambda: jp.Beta(1, 1).update([5], trials=4), "0 to trials"),
        (lambda: jp.Dirichlet([1, 1]).update([0.5]), r"x\[0\] is 0.5"),
        (lambda: jp.Dirichlet([1, 1]).update([0], jp.Poisson), "likelihood must be"),
        (lambda: jp.Gaussian([0, 0], covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: jp.Multinomial(3, [0, 0]).log_prob([1, 1, 1]), r"must end in \(2,\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
