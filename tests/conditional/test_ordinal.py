"""Ordinal regression against the cumulative formula in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp

import jaxprob as jp
from jaxprob.conditional.ordinal import OrdinalLink
from tests.oracles import assert_close

pytestmark = pytest.mark.usefixtures("quick_compilation")
NOISES = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
every_link = pytest.mark.parametrize("link", NOISES)


def graded(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, np.digitize(x @ [1, -0.5, 0] + rng.logistic(size=rows), [-1, 0.2, 2])


def probabilities(link, x, coefficients, cutpoints):
    below = NOISES[link].cdf(np.asarray(cutpoints, float) - (x @ coefficients)[:, None])
    return np.diff(below, axis=1, prepend=0, append=1)


@every_link
def test_the_fit_is_the_optimum_of_the_formula(link):
    x, y = graded()

    def loss(values):
        cuts = np.cumsum(np.r_[values[3], np.exp(values[4:])])
        return -np.log(probabilities(link, x, values[:3], cuts)[np.arange(len(y)), y]).sum()

    best = minimize(lambda values: loss(values) / len(y), np.zeros(6), tol=1e-8)
    model, info = jp.fit(jp.ordinal(link), x + 1000, y, prior=jp.Flat())
    assert info.converged
    assert_close(info.objective, -loss(best.x), 1e-3)
    assert_close(model.coefficients, best.x[:3], 1e-3)
    slopes = np.asarray(model.coefficients, float)
    expected = probabilities(link, x + 1000, slopes, model.cutpoints)
    assert_close(model.predict_proba(x + 1000), expected, 5e-4)


@every_link
@given(score=st.floats(-60, 30), log_gap=st.floats(-4, 3))
def test_tails_keep_their_digits(link, score, log_gap):
    """Each level's mass is a difference of whichever tails are the smaller."""
    noise, cuts = NOISES[link], np.array([-np.inf, 0, np.exp(log_gap), np.inf]) - score
    with np.errstate(all="ignore"):
        lower = logsumexp([noise.logcdf(cuts[1:]), noise.logcdf(cuts[:-1])], 0, [[1], [-1]])
        upper = logsumexp([noise.logsf(cuts[:-1]), noise.logsf(cuts[1:])], 0, [[1], [-1]])
    expected = np.where(cuts[:-1] > 0, upper, lower).clip(-1e15)
    own = OrdinalLink(jnp.array([log_gap]), jnp.ones(3), link)
    logs, slopes = _logs_and_slopes(own, jnp.full((1, 1), score))
    assert_close(np.clip(logs[:, 0], -1e15, 0), expected, 2e-3, 1e-4)
    assert np.isfinite(slopes).all()


@jax.jit
def _logs_and_slopes(link, outputs):
    return jax.jvp(link.logits, (outputs,), (jnp.ones_like(outputs),))


def test_words_need_a_declared_order():
    x, y = graded()
    words = np.array(["low", "mid", "high", "top"])
    with pytest.raises(ValueError, match="no order"):
        jp.fit(jp.ordinal(), x, words[y])
    model, _ = jp.fit(jp.ordinal(classes=words), x, words[y])
    assert_close(model.predict_proba(x), jp.fit(jp.ordinal(), x, y)[0].predict_proba(x))


@pytest.mark.parametrize("recipe", [jp.ordinal, jp.logistic])
@pytest.mark.parametrize("complete", [True, False])
def test_separation_is_reported(recipe, complete):
    x, y = graded()
    x[:, 2] = y if complete else (y == 3) & (np.arange(len(y)) % 2 == 0)
    with pytest.warns(jp.FitWarning, match="separa.*penalty"):
        _, info = jp.fit(recipe(), x, y, prior=jp.Flat())
    assert not info.converged


def test_the_link_serves_a_network():
    x, y = graded()
    network, info = jp.fit(jp.mlp(3, "identity", "logit"), x, y, prior=jp.Flat())
    assert_close(info.objective, jp.fit(jp.ordinal(), x, y, prior=jp.Flat())[1].objective, 0.01)
    assert (np.diff(network.cutpoints) > 0).all()
