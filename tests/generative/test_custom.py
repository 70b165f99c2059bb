"""A user's own family of components."""

import numpy as np
import pytest
from scipy.stats import vonmises

import jaxprob as jp
from examples.new_family import VonMises
from tests.oracles import assert_close

pytestmark = pytest.mark.usefixtures("quick_compilation")
Y = np.arange(600) % 2
X = np.random.default_rng(0).vonmises(2.5 * Y, 4 + 4 * Y)[:, None]


def test_a_classifier_has_scipys_estimates():
    model, info = jp.fit(jp.custom(VonMises), jp.Batches([(X[:7], Y[:7]), (X[7:], Y[7:])]))
    logs = [vonmises(*vonmises.fit(X[k == Y, 0], fscale=1)[:2]).logpdf(X[:, 0]) for k in (0, 1)]
    assert_close(model.log_prob(X), np.logaddexp(*logs) - np.log(2), 1e-3)
    assert_close(info.objective, jp.log_posterior(model, X, Y), rtol=1e-5)
    with pytest.raises(ValueError, match="NaN.*row 0"):
        model.predict([[np.nan]])


def test_a_mixture_finds_the_classes_and_saves(tmp_path):
    model, info = jp.fit(jp.custom(VonMises, 2), X)
    assert info.converged
    assert abs(np.mean(model.clusters(X) == Y) - 0.5) > 0.47
    jp.save(tmp_path / "model", model)
    assert_close(jp.load(tmp_path / "model", like=model).log_prob(X), model.log_prob(X), 0)
