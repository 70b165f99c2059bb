"""Multilayer perceptrons and users' modules and links."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_ndtr

import jaxprob as jp
from tests.oracles import assert_close, overlapping, softmax_optimum

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_the_identity_activation_reaches_logistic_regression():
    x, y = overlapping()
    model, info = jp.fit(jp.mlp((5, 4), "identity"), x, y, prior=jp.Flat())
    expected, objective = softmax_optimum(x, y)
    assert_close(info.objective, objective, 1e-2)
    assert_close(model.predict_proba(x), expected, 5e-3)


def test_a_frozen_layer_gives_logistic_regression_on_its_features():
    x, y = overlapping(classes=2)
    recipe = jp.mlp(6, "sigmoid", frozen=[0], standardise=False)
    first, model = jp.initialize(recipe, x, y).function, jp.fit(recipe, x, y)[0]
    assert_close(model.function.weights[0], first.weights[0], 0)
    hidden = expit(x @ first.weights[0].T + first.biases[0])
    assert_close(model.predict_proba(x), softmax_optimum(hidden, y, 1.0)[0], 2e-3)


@pytest.mark.parametrize("rows", [400, 3000])
def test_defaults_learn_a_ring_from_raw_columns(rows):
    z = np.random.default_rng(0).normal(size=(2 * rows, 2))
    x, y = z * [1e-4, 1e5] + [3, 1e9], (z**2).sum(1) > 1.4
    model, info = jp.fit(jp.mlp(), x[:rows], y[:rows])
    assert info.converged
    assert (model.predict(x[rows:]) == y[rows:]).mean() > 0.96


def test_a_network_predicts_a_real_y():
    x = np.random.default_rng(0).uniform(-3, 3, (400, 1))
    y = 1e3 * np.sin(x[:, 0]) + 1e6
    noisy = y + np.random.default_rng(1).normal(0, 50, 400)
    model, _ = jp.fit(jp.mlp(4, "tanh", "gaussian"), x, noisy, prior=jp.L2(0.05))
    assert_close(model.predict(x), y, 60)


class Probit(jp.Link):
    def logits(self, outputs):
        return jax.scipy.special.log_ndtr(jnp.concatenate([-outputs, outputs]))


def test_a_users_module_and_link():
    x, y = overlapping(classes=2)
    module = eqx.nn.Linear(4, 1, key=jax.random.key(0))
    model, _ = jp.fit(jp.network(module, Probit(), standardise=False), x, y, prior=jp.Flat())
    expected, _ = jp.fit(jp.ordinal("probit"), x, y, prior=jp.Flat())
    assert_close(model.function.module.weight[0], expected.coefficients, 3e-3)
    assert_close(model.predict_log_proba(x)[:, 1], log_ndtr(model.margins(x)), 1e-4)


def test_a_module_of_the_wrong_width_is_refused():
    module = eqx.nn.Linear(4, 5, key=jax.random.key(0))
    with pytest.raises(ValueError, match="5 outputs.*needs 3"):
        jp.fit(jp.network(module), *overlapping())


def test_defaults_do_not_learn_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2300, 10))
    y = x[:, 0] + rng.logistic(size=2300) > 0
    model, _ = jp.fit(jp.mlp(), x[:300], y[:300])
    assert jp.log_likelihood(model, x[300:], y[300:]) > 2000 * np.log(0.5)
