"""Every optimiser on the same problems, single steps, and the certified gap."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit

import jaxprob as jp
from tests.oracles import assert_close, overlapping, softmax_optimum

pytestmark = pytest.mark.usefixtures("quick_compilation")

METHODS = {
    "fixed steps": jp.FullBatch(optax.sgd(0.5)),
    "shrinking steps": jp.FullBatch(optax.sgd(lambda step: 1 / (1 + step / 50))),
    "conjugate gradient": jp.FullBatch(jp.conjugate_gradient()),
    "lbfgs": jp.FullBatch(optax.lbfgs()),
    "sgd": jp.Minibatch(optax.sgd(lambda step: 0.2 / (1 + step / 10)), 20, 400),
    "adam": jp.Minibatch(batch_size=20),
}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("recipe", [jp.logistic, jp.ordinal])
def test_every_optimiser_reaches_newtons_optimum(recipe, method):
    x, y = overlapping()
    x = x * [1e-2, 1, 1e3, 1] + 50
    expected, best = jp.fit(recipe(), x, y, method=jp.Newton())
    model, info = jp.fit(recipe(), x, y, method=method)
    assert info.converged
    assert_close(info.objective, best.objective, 0.01)
    close = 1e-2 if isinstance(method, jp.Minibatch) else 1e-3
    assert_close(model.predict_proba(x), expected.predict_proba(x), close)


@pytest.mark.parametrize("rows", [120, 1], ids=["ascent", "sgd"])
def test_one_step_equals_its_formula(rows):
    x, y = overlapping(classes=2)
    model, _ = jp.fit(jp.logistic(intercept=False), x[::3], y[::3])
    x, y, w, rate, penalty = x[:rows], y[:rows], np.asarray(model.coefficients), 0.01, 2.0
    stepped, _, _ = jp.gradient_step(
        model, optax.sgd(rate * rows), None, x, y, penalty=penalty / rows
    )
    assert_close(stepped.coefficients, w + rate * (x.T @ (y - expit(x @ w)) - penalty * w), 1e-5)


def test_steps_scan_over_a_stream():
    x, y = overlapping(6000)
    model, optimizer = jp.initialize(jp.logistic(), x, y), optax.adam(0.03)

    def step(carried, batch):
        model, state, objective = jp.gradient_step(carried[0], optimizer, carried[1], *batch)
        return (model, state), objective

    first = model, optimizer.init(jp.partition(model)[0])
    (model, _), _ = jax.lax.scan(step, first, (x.reshape(-1, 20, 4), y.reshape(-1, 20)))
    assert jp.log_likelihood(model, x, y) > softmax_optimum(x, y)[1] - 0.02 * len(y)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_gap_is_certified_only_where_every_parameter_is_penalised(classes):
    x, y = overlapping(classes=classes)
    prior, method = (
        jp.L2(3.0, intercept=True),
        jp.FullBatch(METHODS["fixed steps"].optimizer, gap=0.5),
    )
    _, info = jp.fit(jp.logistic(), x + 2, y, prior=prior, method=method)
    left = softmax_optimum(x + 2, y, 3.0, intercept_precision=3.0)[1] - info.objective
    assert info.converged
    assert 1e-4 < left <= info.gap <= 0.5
    assert jp.fit(jp.logistic(), x, y, prior=jp.L2(3.0))[1].gap == np.inf
    with pytest.raises(ValueError, match="intercept=True"):
        jp.fit(jp.logistic(), x, y, prior=jp.L2(3.0), method=method)


def test_generative_models_train_by_gradient():
    x, y = overlapping()
    x = x * [1e-2, 1, 1e3, 1]
    joint, info = jp.fit(jp.lda(), x, y, method=jp.FullBatch())
    assert info.converged
    assert_close(joint.predict_proba(x), jp.fit(jp.lda(), x, y)[0].predict_proba(x), 2e-3)
    model, _ = jp.fit(jp.lda(), x, y, prior=jp.Flat(), method=jp.FullBatch(conditional=True))
    assert_close(model.predict_proba(x), softmax_optimum(x, y)[0], 5e-3)


@pytest.mark.parametrize(
    "method", [jp.Minibatch(optax.sgd(1e-6), 20, 2), jp.FullBatch(optax.sgd(1e4))]
)
def test_a_poor_rate_is_reported(method):
    with pytest.warns(jp.FitWarning, match="did not converge"):
        jp.fit(jp.logistic(), *overlapping(), method=method)


def test_progress_shows_a_bar(capsys):
    jp.fit(jp.logistic(), *overlapping(), method=METHODS["adam"], progress=True)
    jax.effects_barrier()
    assert "500 steps" in capsys.readouterr().err
