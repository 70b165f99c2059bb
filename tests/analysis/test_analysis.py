import jax
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp
from tests.model_table import MODELS
from tests.oracles import assert_close, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize("name", ["bernoulli", "multinomial", "poisson", "lda"])
@pytest.mark.parametrize("classes", [2, 3])
def test_to_linear_keeps_the_probabilities(name, classes):
    row = MODELS[name]._replace(classes=classes)
    x, y = row.data()
    x += 1e6 * row.continuous
    model, _ = row.fit(x, y)
    assert_close(jp.to_linear(model).predict_proba(x), model.predict_proba(x), 1e-5)


def test_logistic_regression_improves_on_its_naive_bayes_start():
    x, y = MODELS["bernoulli"]._replace(classes=2).data()
    model, _ = jp.fit(jp.naive_bayes("bernoulli"), x, y)
    start, odds = jp.to_linear(model), np.log(model.probs / (1 - model.probs))
    assert_close(start.coefficients, odds[1] - odds[0])
    fitted, _ = jp.fit(start, x, y, prior=jp.Flat())
    assert jp.log_likelihood(fitted, x, y) > jp.log_likelihood(model, x, y, conditional=True)
    with pytest.raises(ValueError, match="not linear"):
        jp.to_linear(jp.fit(jp.qda(), x, y)[0])


def test_queries_of_a_predictive():
    x, y = overlapping(classes=2)
    model, _ = jp.fit(jp.lda(), x, y)
    p, belief = np.asarray(model.predict_proba(x[:5]))[:, 1], model.predictive(x[:5])
    positive = belief.event(1)
    assert_close(np.exp(positive.repeated(10).log_prob(3)), stats.binom(10, p).pmf(3))
    assert_close(positive.until_success().mean, 1 / p)
    assert_close((positive & model.predictive(x[0:1]).event(1)).probs, p * p[0])
    assert_close(belief.sample(jax.random.key(0), 10_000).mean(0), p, 0.02)


def test_decisions():
    x, y = overlapping(classes=2)
    model, _ = jp.fit(jp.lda(), x, np.array(["ham", "spam"])[y])
    p = np.asarray(model.predict_proba(x))[:, 1]
    expected = np.where(p > 0.8, "spam", "ham").tolist()
    assert jp.decide(model, x, threshold=0.8).tolist() == expected
    assert jp.decide(model, x, costs=[[0, 4], [1, 0]]).tolist() == expected
    assert (jp.decide(model, x) == model.predict(x)).all()
    unsure = abs(p - 0.5) < 0.3
    assert [label is None for label in jp.decide(model, x, abstain=0.2)] == unsure.tolist()
    traced = jax.jit(lambda x, cost: jp.decide(model.predictive(x), abstain=cost))(x, 0.2)
    assert (traced == np.where(unsure, -1, p > 0.5)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.5}, "needs two classes"),
        ({"threshold": 0.5, "abstain": 1}, "stands alone"),
        ({"costs": np.ones((2, 2))}, r"needs \(3, 3\)"),
        ({"costs": np.full((3, 3), np.nan)}, "finite"),
    ],
)
def test_bad_decisions(options, message):
    with pytest.raises(ValueError, match=message):
        jp.decide(jp.Categorical([0, 1, 2]), **options)
