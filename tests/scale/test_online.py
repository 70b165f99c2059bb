"""Learning from one batch after another."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import jaxprob as jp
from jaxprob.sklearn import Classifier
from tests.model_table import MODELS
from tests.oracles import assert_close, clusters, overlapping
from tests.scale.test_batches import Counted
from tests.test_every_model import seeds

pytestmark = pytest.mark.usefixtures("quick_compilation")
CLOSED = "naive_bayes lda qda ridge bernoulli categorical multinomial poisson mixed"


@pytest.mark.parametrize("name", CLOSED.split())
@settings(max_examples=4)
@given(seed=seeds)
def test_updates_equal_one_fit(name, seed):
    row = MODELS[name]
    x, y = row.data(seed=seed)
    x = x + 1e6 * row.continuous
    expected = row.ask(row.fit(x, y)[0], x)
    continued = jp.Online(*row.fit(x[:60], y[:60]))
    for batch in Counted(x[60:], y[60:], seed=seed):
        continued = continued.update(*batch)
    assert_close(row.ask(pickle.loads(pickle.dumps(continued)).model, x), expected, 2e-4)
    fresh = jp.Online(row.recipe())
    for batch in Counted(x[y.argsort()], np.sort(y), seed=seed):
        fresh = fresh.update(*batch)
    assert_close(row.ask(fresh.model, x), expected, 2e-4)


def test_a_half_life_equals_weights():
    x, y = overlapping()
    learner = jp.Online(jp.qda(), half_life=40)
    for start in (0, 40, 80):
        learner = learner.update(x[start : start + 40], y[start : start + 40])
    expected, _ = jp.fit(jp.qda(), x, y, weights=np.repeat([0.25, 0.5, 1], 40))
    assert_close(learner.model.covariances, expected.covariances)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_stepwise_em_nears_the_batch_optimum(covariance):
    x, _ = clusters(10_000, gap=4.0)
    x = np.random.default_rng(0).permutation(x)
    learner = jp.Online(jp.gmm(3, covariance)).update(x[:200])
    first = jp.log_likelihood(learner.model, x)
    for batch in np.split(x[200:], 49):
        learner = learner.update(batch)
    best = jp.log_likelihood(jp.fit(learner.model, x)[0], x)
    assert best - jp.log_likelihood(learner.model, x) < min(0.01 * len(x), (best - first) / 5)


def test_a_bad_batch_loses_nothing():
    x, y = overlapping()
    learner = jp.Online(*jp.fit(jp.lda(), x, y))
    with pytest.raises(ValueError, match="infinite"):
        learner.update(np.inf * x, y)
    assert_close(learner.model.means, jp.fit(jp.lda(), x, y)[0].means, 0)
    with pytest.raises(ValueError, match="info of its fit"):
        jp.Online(learner.model)
    with pytest.raises(TypeError, match="gradient_step"):
        jp.Online(jp.logistic())


def test_partial_fit_goes_on_from_fit_or_from_nothing():
    x, y = overlapping()
    expected = Classifier(jp.qda()).fit(x, y).predict_proba(x)
    for first in ("fit", "partial_fit"):
        estimator = getattr(Classifier(jp.qda()), first)(x[:70], y[:70])
        assert_close(
            estimator.partial_fit(x[70:], y[70:], classes=[0, 1, 2]).predict_proba(x), expected
        )
    assert not hasattr(Classifier(jp.logistic()), "partial_fit")


@pytest.mark.parametrize("first", [True, False])
def test_rows_with_gaps_turn_to_stepwise_em(first):
    x, y = overlapping(2000)
    x[1000::20, 1] = np.nan
    learner = jp.Online(jp.lda())
    for half in [slice(1000), slice(1000, None)][:: -1 if first else 1]:
        learner = learner.update(x[half], y[half])
    assert_close(learner.model.means, jp.fit(jp.lda(), x, y)[0].means, 0.03)
