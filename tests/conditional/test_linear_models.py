"""Ridge, support vector machines and feature maps, against formulas and scikit-learn."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC, LinearSVC

import jaxprob as jp
from jaxprob.features import RBF, Fourier, Kernel, Nystroem, Periodic, Polynomial
from tests.oracles import assert_close, overlapping, softmax_optimum

pytestmark = pytest.mark.usefixtures("quick_compilation")


def measurements(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(120, 4)) @ rng.normal(size=(4, 4))
    return x, x @ rng.normal(size=4) + rng.normal(size=120) + 3


def ridge_line(x, y, penalty, weights=None):
    """Return the slopes and the intercept."""
    weights = np.ones(len(y)) if weights is None else weights
    mean, level = weights @ x / weights.sum(), weights @ y / weights.sum()
    design = np.vstack([(x - mean) * weights[:, None] ** 0.5, penalty**0.5 * np.eye(x.shape[1])])
    slopes = np.linalg.lstsq(design, np.r_[(y - level) * weights**0.5, 0 * mean])[0]
    return slopes, level - mean @ slopes


@pytest.mark.parametrize("method", [None, jp.Newton()], ids=["closed", "newton"])
@given(
    seed=st.integers(0, 99), penalty=st.sampled_from([0, 1, 50]), offset=st.sampled_from([0, 1e8])
)
def test_ridge_is_penalised_least_squares(method, seed, penalty, offset):
    x, y = measurements(seed)
    x, y, weights = x + offset, y + offset, np.random.default_rng(seed).integers(0, 3, 120)
    model, _ = jp.fit(jp.ridge(), x, y, weights=weights, prior=jp.L2(penalty), method=method)
    slopes, intercept = ridge_line(x, y, penalty, weights)
    assert_close(model.predict(x), x @ slopes + intercept, 2e-3)
    loss = weights @ (y - x @ slopes - intercept) ** 2 + penalty * slopes @ slopes
    assert_close(model.noise_scale**2, loss / weights.sum(), rtol=1e-3)


def test_ridge_shows_its_line_and_its_objective():
    x, y = measurements()
    model, info = jp.fit(jp.ridge(), x, y, prior=jp.L2(2.0))
    assert_close(np.r_[model.coefficients, model.intercept], np.hstack(ridge_line(x, y, 2)))
    assert_close(info.objective, jp.log_posterior(model, x, y), rtol=1e-5)
    assert_close(model.predictive(x).log_prob(y).sum(), jp.log_likelihood(model, x, y), rtol=1e-5)
    with pytest.raises(TypeError, match="not a class"):
        model.predict_proba(x)
    with pytest.raises(ValueError, match="missing label.*row 3"):
        jp.fit(jp.ridge(), x, np.where(np.arange(120) == 3, np.nan, y))


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_ridge_takes_collinear_columns(noise):
    x, y = measurements()
    x[:, 3] = x[:, 0] + x[:, 1] + noise * np.random.default_rng(5).normal(size=120)
    slopes, intercept = ridge_line(x, y, 1e-12)
    assert_close(
        jp.fit(jp.ridge(), x, y, prior=jp.Flat())[0].predict(x), x @ slopes + intercept, 0.02
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_svm_matches_liblinear(classes):
    x, y = overlapping(classes=classes)
    model, info = jp.fit(jp.svm(), x, y, prior=jp.L2(2.0, intercept=True))
    peer = LinearSVC(C=0.5, tol=1e-10).fit(x, y)
    assert info.converged
    assert_close(model.margins(x), peer.decision_function(x), 1e-3)
    assert (model.predict(x) == peer.predict(x)).all()
    with pytest.raises(TypeError, match="no probabilities"):
        model.predict_proba(x)


def test_plain_hinge_matches_libsvm():
    x, y = overlapping(classes=2)
    _, info = jp.fit(jp.svm(loss="hinge"), x, y, prior=jp.L2(1.0))
    peer = SVC(kernel="linear", tol=1e-8).fit(x, y)
    loss = np.maximum(1 - (2 * y - 1) * peer.decision_function(x), 0).sum()
    assert info.converged
    assert_close(-info.objective, loss + (peer.coef_**2).sum() / 2, rtol=2e-3)
    with pytest.raises(ValueError, match="no kinks"):
        jp.fit(jp.svm(loss="hinge"), x, y, method=jp.Newton())


def test_maps_compose_and_are_reused_on_new_rows():
    (x, y), (new, _) = overlapping(), overlapping(seed=1)
    features = (
        Polynomial(3, standardise=False).on(0, 1)
        + Periodic(5.0).on(2)
        + RBF(x[:3], length_scale=2.0)
        + (Periodic(7.0).on(3), Polynomial(1, standardise=False))
    )

    def by_hand(x):
        waves = [
            wave(2 * np.pi * x[:, [j]] / p)
            for j, p in [(2, 5), (3, 7)]
            for wave in (np.sin, np.cos)
        ]
        powers = PolynomialFeatures(3, include_bias=False).fit_transform(x[:, :2])
        return np.hstack([powers, *waves[:2], rbf_kernel(x, centres, 1 / 8), *waves[2:]])

    centres = x[:3]
    model, info = jp.fit(jp.logistic(features), x, y, prior=jp.L2(1.0))
    assert_close(model.transform(new), by_hand(new), 1e-4, 1e-5)
    expected, objective = softmax_optimum(by_hand(x), y, 1.0)
    assert_close(model.predict_proba(x), expected, 1e-3)
    assert_close(info.objective, objective, 1e-3)
    assert model.column_names[:4] == ["x0", "x1", "x0^2", "x0 x1"]


@pytest.mark.parametrize(
    ("features", "error"),
    [(Kernel(3.0), 1e-4), (Nystroem(100, 3.0), 0.1), (Fourier(4000, 3.0), 0.06)],
)
def test_kernel_features_have_the_kernel_as_their_inner_product(features, error):
    x, y = overlapping()
    found = jp.initialize(jp.logistic(features), x, y).transform(x)
    assert_close(np.asarray(found, float) @ np.asarray(found).T, rbf_kernel(x, gamma=1 / 18), error)


def test_kernel_ridge_matches_its_dual_and_has_a_slope_in_the_length_scale():
    (x, y), (new, new_y) = measurements(), measurements(1)

    def dual(length):
        kernel = rbf_kernel(np.vstack([new, x]), x, 0.5 / length**2)
        system = np.block([[kernel[120:] + np.eye(120), np.ones((120, 1))], [np.ones(120), 0]])
        found = np.linalg.solve(system, np.r_[y, 0])
        return ((kernel[:120] @ found[:-1] + found[-1] - new_y) ** 2).mean()

    def ours(length):
        model, _ = jp.fit(jp.ridge(Kernel(length)), x, y, prior=jp.L2(1.0))
        return ((model.predict(new) - new_y) ** 2).mean()

    value, slope = jax.jit(jax.value_and_grad(ours))(2.0)
    assert_close(value, dual(2.0), rtol=1e-3)
    assert_close(slope, (dual(2.001) - dual(1.999)) / 0.002, rtol=1e-2)


@pytest.mark.parametrize(("features", "shape"), [(Kernel(), (5000, 2)), (Polynomial(5), (10, 100))])
def test_a_large_map_is_refused(features, shape):
    with pytest.raises(ValueError, match="Nystroem"):
        jp.fit(jp.svm(features), np.zeros(shape), np.arange(shape[0]) % 2)
