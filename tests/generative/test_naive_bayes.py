import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, MultinomialNB

import jaxprob as jp
from tests.model_table import MIXED, MODELS, mixed, three_levels
from tests.oracles import assert_close, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")

PEERS = {"bernoulli": BernoulliNB, "categorical": CategoricalNB, "multinomial": MultinomialNB}


@pytest.mark.parametrize(("kind", "peer"), PEERS.items())
def test_scikit_learn_agrees(kind, peer):
    x, y = MODELS[kind].data()
    x *= 0.37 if kind == "multinomial" else 1
    weights = np.random.default_rng(0).random(len(y))
    conjugate = jp.Beta(1.5, 1.5) if kind == "bernoulli" else jp.Dirichlet(1.5)
    expected = peer(alpha=0.5).fit(x, y, weights).predict_joint_log_proba(x)
    for prior in (jp.Pseudocount(0.5), conjugate):
        model, _ = jp.fit(jp.naive_bayes(kind), x, y, weights=weights, prior=prior)
        assert_close(model.predict_proba(x), softmax(expected, 1), 1e-5)
        assert_close(model.log_prob(x), logsumexp(expected, 1))


def test_missing_cells_are_left_out_of_every_kind_of_column():
    x, y = MODELS["mixed"].data()
    x[:, 1] = x[:, 1] * 1e9 + 1e15
    joint = np.tile(np.log(np.bincount(y) / len(y)), (len(y), 1))
    for k in range(3):
        count, real, level, flag = (column[~np.isnan(column)] for column in x[y == k].T)
        shares = (np.bincount(level.astype(int)) + 1) / (len(level) + 3)
        terms = [
            stats.poisson((count.sum() + 1) / len(count)).logpmf(x[:, 0]),
            stats.norm(real.mean(), real.std()).logpdf(x[:, 1]),
            stats.rv_discrete(values=(range(3), shares)).logpmf(x[:, 2]),
            stats.bernoulli((flag.sum() + 1) / (len(flag) + 2)).logpmf(x[:, 3]),
        ]
        joint[:, k] += np.nansum(terms, 0)
    frame, names = (
        pd.DataFrame(x, columns=list("abcd")),
        {"abcd"[j]: kind for j, kind in MIXED.items()},
    )
    model, _ = jp.fit(jp.naive_bayes(names), frame, y)
    assert_close(model.predict_proba(frame), softmax(joint, 1))
    assert_close(model.log_prob(frame), logsumexp(joint, 1))
    assert_close(model.predict_proba(np.full((1, 4), np.nan))[0], model.proportions)

    assert model.levels[0].tolist() == [0, 1, 2]
    assert_close(model.probs["categorical"][0][2], shares)
    assert_close(model.covariances[2], real.var(), 0, 1e-4)
    nullable = frame.astype({"c": "Int64", "d": "boolean"})
    assert_close(model.predict_proba(nullable), model.predict_proba(frame), 0)

    recipe = jp.naive_bayes(names, classes=3, levels={"c": 3})
    parts = [jp.statistics(recipe, frame[half::2], y[half::2]) for half in (0, 1)]
    assert_close(jp.from_statistics(recipe, jp.merge(*parts)).log_prob(x), model.log_prob(x))


def test_a_column_that_a_class_or_most_rows_lack():
    x, y = overlapping(2000)
    x[y == 0, 0], x[30:, 1] = np.nan, np.nan
    plain, _ = jp.fit(jp.naive_bayes(), x[::-1], y[::-1])
    assert_close(plain.means[0, 0], np.nanmean(x[:, 0]))
    x[:, 1] += 1e12
    shifted, _ = jp.fit(jp.naive_bayes(), x[::-1], y[::-1])
    assert_close(shifted.covariances, plain.covariances, 1e-3)


@pytest.mark.parametrize("levels", [[1, 2, 3], [-5, 0, 9], [7, 90210, 2**40 + 1]])
def test_levels_are_any_whole_numbers(levels):
    x, y = overlapping()
    codes = three_levels(x)
    expected = CategoricalNB().fit(codes, y).predict_proba(codes)
    x = np.array(levels)[codes]
    model, _ = jp.fit(jp.naive_bayes("categorical"), x, y)
    assert_close(model.predict_proba(x), expected)
    assert_close(jax.jit(lambda: model.predict_proba(x))(), expected)
    assert [each.tolist() for each in model.levels] == [levels] * 4
    assert_close(model.predict_proba([[4] * 4])[0], model.proportions)
    declared, _ = jp.fit(jp.naive_bayes("categorical", levels=[levels] * 4), x, y)
    assert_close(declared.probs, model.probs)


def test_a_declared_level_gets_its_pseudocount():
    model, _ = jp.fit(jp.naive_bayes("categorical", levels=3), [[0], [0], [1]], [0, 0, 1])
    assert_close(model.probs[0], [[3 / 5, 1 / 5, 1 / 5], [1 / 4, 2 / 4, 1 / 4]])


def test_class_counts_are_smoothed_only_when_asked():
    x, y = [[0], [0], [1]], [0, 0, 1]
    for prior, expected in [
        (jp.Pseudocount(2), [2 / 3, 1 / 3]),
        (jp.Pseudocount(2, proportions=True), [4 / 7, 3 / 7]),
        (jp.Pseudocount(proportions=[0, 1]), [0.5, 0.5]),
    ]:
        assert_close(
            jp.fit(jp.naive_bayes("bernoulli"), x, y, prior=prior)[0].proportions, expected
        )


@pytest.mark.parametrize("rates", [[3, 4, 1e6], [1e6, 1.001e6, 1.002e6]])
def test_large_poisson_counts(rates):
    y = np.arange(300) % 3
    x = np.random.default_rng(0).poisson(np.array(rates)[y, None], (300, 2))
    model, info = jp.fit(jp.naive_bayes("poisson"), x, y, prior=jp.Flat())
    joint = np.log(1 / 3) + np.transpose(
        [stats.poisson(x[y == k].mean(0)).logpmf(x).sum(1) for k in range(3)]
    )
    assert_close(model.predict_proba(x), softmax(joint, 1), 1e-3)
    assert_close(info.objective, joint[np.arange(300), y].sum(), 0, 1e-4)


def test_samples_refit_to_the_same_model():
    x, y = overlapping()
    x = np.c_[mixed(x), np.floor(np.exp(x))]
    recipe = jp.naive_bayes({**MIXED, **dict.fromkeys(range(4, 8), "multinomial")})
    model, _ = jp.fit(recipe, x, y)
    draws = [model.component(k).sample(jax.random.key(k), 10_000) for k in range(3)]
    again, _ = jp.fit(recipe, np.concatenate(draws), np.arange(3).repeat(10_000))
    for k in range(3):
        assert_close(
            (model.component(k).log_prob(draws[k]) - again.component(k).log_prob(draws[k])).mean(),
            0,
            3e-3,
        )


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("bernoulli", 2, "2.0 at row 3, column 1.*only 0 or 1"),
        ("categorical", 0.5, "fractional category code, 0.5, at row 3, column 1"),
        ("multinomial", -1, "negative count, -1.0, at row 3, column 1"),
        ("poisson", 1.5, "fractional count"),
        ("poisson", np.inf, "infinite"),
    ],
)
def test_bad_cells(kind, value, message):
    x, y = MODELS[kind].data()
    model, _ = jp.fit(jp.naive_bayes(kind), x, y)
    x[3, 1] = value
    with pytest.raises(ValueError, match=message):
        jp.fit(jp.naive_bayes(kind), x, y)
    with pytest.raises(ValueError, match=message):
        model.predict(x)


@pytest.mark.parametrize(
    ("options", "prior", "message"),
    [
        ({"columns": "categorical", "levels": 2}, None, "2.0, which is not a level"),
        ({"columns": "categorical", "levels": [3, 3]}, None, "each of the 4 categorical"),
        ({"columns": {9: "poisson"}}, None, "no column 9"),
        ({"levels": 3}, None, "no column is categorical"),
        ({"columns": "categorical", "levels": 4}, jp.Dirichlet(0.5), "no mode"),
        ({"columns": "categorical"}, jp.Dirichlet([1, 1]), "there are 3 outcomes"),
        ({"columns": "poisson"}, jp.Beta(2, 2), "Beta reaches no part"),
        ({}, jp.Pseudocount(1), "Pseudocount reaches no part"),
    ],
)
def test_bad_options(options, prior, message):
    with pytest.raises(ValueError, match=message):
        jp.fit(jp.naive_bayes(**options), *MODELS["categorical"].data(), prior=prior)
