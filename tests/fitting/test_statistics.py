import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxprob as jp
from tests.oracles import assert_close, gaussian_posterior, overlapping


@pytest.mark.parametrize(
    ("form", "recipe"), [("diag", jp.naive_bayes), ("tied", jp.lda), ("full", jp.qda)]
)
@given(cuts=st.lists(st.integers(0, 120), max_size=5), offset=st.sampled_from([0, 1e4, 1e9]))
def test_any_split_merges_into_the_whole(form, recipe, cuts, offset):
    x, y = overlapping()
    x, y = x[y.argsort()] + offset, np.sort(y)
    recipe = recipe(classes=3)
    parts = [
        jp.statistics(recipe, x[part], y[part]) for part in np.split(np.arange(120), sorted(cuts))
    ]
    model = jp.from_statistics(recipe, jp.merge(*parts))
    assert_close(model.predict_proba(x), gaussian_posterior(x, y, form))


def test_single_rows_still_count_past_two_to_the_24():
    recipe, x, y = jp.naive_bayes(classes=2), np.array([[-1.0], [1.0]]), np.array([0, 0])
    many = jp.statistics(recipe, x, y, weights=[2**24, 2**24])
    one = jp.statistics(recipe, np.array([[5.0]]), y[:1])
    total = jax.lax.fori_loop(0, 2**16, lambda _, total: jp.merge(total, one), many)
    assert total.weights.tolist() == [2**25 + 2**16, 0]
    with pytest.warns(jp.FitWarning, match="Only one class"):
        model = jp.from_statistics(recipe, total, prior=jp.Flat())
    mean = 5 / 513
    assert_close(model.means[0], mean, 1e-8)
    assert_close(model.covariances[0], (512 + 25) / 513 - mean**2, 1e-6)


def test_a_fit_is_exact_past_two_to_the_24_rows():
    rows = 2**25 + 2**23
    x, y = np.tile(np.float32([0.1, 0.3, 0.5, 0.9]), rows // 4)[:, None], np.zeros(rows, np.int8)
    y[-4:] = 1
    model, _ = jp.fit(jp.naive_bayes(), x, y, prior=jp.Flat())
    assert_close(model.proportions[1], 4 / rows, 0, 1e-5)
    assert_close(model.means, 0.45, 1e-6)
    assert_close(model.covariances, 0.0875, 1e-6)


def test_mismatched_statistics_are_refused():
    x, y = overlapping()
    whole = jp.statistics(jp.lda(), x, y)
    with pytest.raises(ValueError, match="different classes.*classes="):
        jp.merge(whole, jp.statistics(jp.lda(), x[y > 0], y[y > 0]))
    with pytest.raises(ValueError, match="different columns"):
        jp.merge(whole, jp.statistics(jp.lda(), x[:, :2], y))
    with pytest.raises(ValueError, match="another kind of model"):
        jp.from_statistics(jp.qda(), whole)
    with pytest.raises(TypeError, match="Only generative models"):
        jp.statistics(jp.logistic(), x, y)
