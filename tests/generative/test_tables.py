import jax
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp
from tests.model_table import three_levels
from tests.oracles import assert_close, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")


def small():
    x, y = overlapping(60, 3, 2)
    x = three_levels(x)
    counts = np.zeros((3, 3, 3, 2))
    np.add.at(counts, (*x.T, y), 1)
    return x, y, counts


def test_full_bayes_is_a_smoothed_table_for_each_class():
    x, y, counts = small()
    for prior, extra in [(None, 1), (jp.Flat(), 0), (jp.Dirichlet(1.25), 0.25)]:
        model, _ = jp.fit(jp.full_bayes(), x, y, prior=prior)
        assert_close(model.table(), (counts + extra) / (counts + extra).sum((0, 1, 2)), 1e-6)
    draws = np.asarray(model.component(1).sample(jax.random.key(0), 20_000), int)
    expected = np.asarray(model.table()[..., 1], float).ravel()
    found = np.bincount(draws @ [9, 3, 1], minlength=27)
    assert stats.chisquare(found, 20_000 * expected / expected.sum()).pvalue > 1e-3


def test_a_conditional_table_is_smoothed_for_each_pattern():
    x, y, counts = small()
    for prior, extra in [(None, [1, 1]), (jp.Beta(4, 2), [1, 3]), (jp.Dirichlet([2, 4]), [1, 3])]:
        model, _ = jp.fit(jp.conditional_table(), x, y, prior=prior)
        assert_close(model.table(), (counts + extra) / (counts + extra).sum(3, keepdims=True), 1e-6)
    assert_close(model.predict_proba([[0, 0, 7]]), [[0.25, 0.75]])


@pytest.mark.parametrize("recipe", [jp.full_bayes, jp.conditional_table])
@pytest.mark.parametrize("columns", [40, 200])
def test_many_columns(recipe, columns):
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 2, (501, columns))
    patterns[1] = np.r_[patterns[0, :-1], 1 - patterns[0, -1]]
    which, y = np.arange(3000) % 500, rng.random(3000) < 0.3
    counts = np.zeros((501, 2))
    np.add.at(counts, (which, y * 1), 1)
    odds = (counts + 1) * (counts.sum(0) if recipe is jp.full_bayes else 1)
    model, info = jp.fit(recipe(), patterns[which], y)
    assert_close(model.predict_proba(patterns), odds / odds.sum(1, keepdims=True))
    assert_close(info.objective, jp.log_posterior(model, patterns[which], y), rtol=1e-5)
    with pytest.raises(ValueError, match="dense table.*limit"):
        model.table()


@pytest.mark.parametrize("recipe", [jp.full_bayes, jp.conditional_table])
def test_an_unseen_pattern_has_no_maximum_likelihood_answer(recipe):
    model, _ = jp.fit(recipe(), [[0, 0], [0, 0], [1, 1]], [0, 0, 1], prior=jp.Flat())
    with pytest.warns(jp.FitWarning, match="class proportions"):
        assert_close(model.predict_proba([[1, 1], [0, 1]]), [[0, 1], [2 / 3, 1 / 3]])


@pytest.mark.parametrize("recipe", [jp.full_bayes, jp.conditional_table])
def test_bad_input(recipe):
    x, y, _ = small()
    with pytest.raises(ValueError, match="capacity is 4"):
        jp.fit(recipe(capacity=4), x, y)
    assert (
        jax.jit(lambda x: jp.fit(recipe(levels=3, capacity=4), x, y))(x)[1].status
        == jp.Status.BAD_INPUT
    )
    with pytest.raises(ValueError, match="levels=2"):
        jax.jit(lambda x: jp.fit(recipe(), x, y))(x)
    with pytest.raises(ValueError, match="NaN"):
        jp.fit(recipe(), np.where(x == 2, np.nan, x), y)
    with pytest.raises(ValueError, match="fractional"):
        jp.fit(recipe(), x, y)[0].predict(x / 2)
