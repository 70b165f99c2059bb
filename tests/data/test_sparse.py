"""A sparse matrix gives what its dense form gives, in memory that follows its entries."""

import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import jaxprob as jp
from jaxprob.data import compressed, sparse_rows
from tests.oracles import assert_close

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(autouse=True, scope="module")
def _keep_small_matrices_sparse():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compressed, "_SMALL", 0)
        patch.setattr(compressed, "_DENSE_ENOUGH", 0)
        yield


def documents(seed=0, rows=200, signal=2.0):
    """Counts in rows of very uneven length, with an empty row and a full one."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    rates = rng.lognormal(-2.5, 0.7, (rows, 1)) * (1 + signal * (np.arange(60) % 3 == y[:, None]))
    x = rng.poisson(rates).astype(float)
    x[0], x[1] = 0, 1
    return x, y


RECIPES = {
    "multinomial": (jp.naive_bayes("multinomial"), "predict_proba"),
    "bernoulli": (jp.naive_bayes("bernoulli"), "predict_proba"),
    "softmax": (jp.logistic(), "predict_proba"),
    "no intercept": (jp.logistic(intercept=False), "predict_proba"),
    "ordinal": (jp.ordinal(), "predict_proba"),
    "svm": (jp.svm(), "margins"),
    "ridge": (jp.ridge(), "predict"),
    "lda": (jp.lda(), "predict_proba"),
}


@pytest.mark.parametrize("name", RECIPES)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 99),
    form=st.sampled_from([sparse.csr_array, sparse.csc_matrix, sparse.coo_array]),
)
def test_sparse_equals_dense(name, seed, form):
    (recipe, query), (x, y) = RECIPES[name], documents(seed)
    x = 1.0 * (x > 0) if name == "bernoulli" else x
    if name in ("multinomial", "bernoulli"):
        x[5, :9] = np.nan
    elif name != "no intercept":
        x[:, 7] += 1.7e9
    weights = np.random.default_rng(seed).integers(0, 3, len(y))
    expected, best = jp.fit(recipe, x, y, weights=weights)
    spoiled = np.where((weights == 0)[:, None] & (x == 1), np.inf, x)
    model, info = jp.fit(recipe, form(spoiled), y, weights=weights)
    assert_close(info.objective, best.objective, rtol=1e-5)
    close = 4e-3 if query == "margins" else 1e-3  # a probability moves a quarter as far
    assert_close(getattr(model, query)(form(x)), getattr(expected, query)(x), close)
    assert_close(jp.log_likelihood(model, form(x), y), jp.log_likelihood(model, x, y), rtol=1e-5)


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli"])
def test_mixtures_find_the_topics(kind):
    x, y = documents(rows=5000, signal=20.0)
    x = 1.0 * (x > 0) if kind == "bernoulli" else x
    model, info = jp.fit(jp.mixture(3, kind), sparse.csr_array(x), method=jp.EM(restarts=2))
    assert info.converged
    assert_close(info.objective, jp.log_posterior(model, x), rtol=1e-5)
    counts = np.zeros((3, 3))
    np.add.at(counts, (y, np.asarray(model.clusters(sparse.csr_array(x)))), 1)
    assert counts.max(1).sum() > 0.95 * len(y)
    assert_close(jp.em_step(model, x)[0].probs, model.probs, 1e-3)


def test_chunks_and_repeated_entries_change_nothing(monkeypatch):
    x, y = documents()
    monkeypatch.setattr(sparse_rows, "_CHUNK_WORK", 3000)
    own = sparse.csr_array(x / 2)
    twice = sparse.csr_array((own.data.repeat(2), own.indices.repeat(2), 2 * own.indptr), x.shape)
    for recipe, dense in [(jp.naive_bayes(), jp.naive_bayes("multinomial")), (jp.logistic(),) * 2]:
        expected = jp.fit(dense, x, y)[0].predict_proba(x)
        assert_close(jp.fit(recipe, twice, y)[0].predict_proba(twice), expected, 1e-3)
    assert twice.nnz == 2 * own.nnz


def test_minibatches_and_derivatives_take_sparse_rows():
    x, y = documents()

    def held_out(precision, x):
        train = np.arange(len(y)) < 150
        model, _ = jp.fit(jp.logistic(), x, y, weights=train, prior=jp.L2(precision))
        return jp.log_likelihood(model, x, y, weights=~train)

    assert_close(jax.grad(held_out)(2.0, sparse.csr_array(x)), jax.grad(held_out)(2.0, x), 0, 1e-2)
    _, info = jp.fit(jp.logistic(), sparse.csr_array(x), y, method=jp.Minibatch(batch_size=64))
    assert_close(info.objective, jp.fit(jp.logistic(), x, y)[1].objective, 0.02)


@pytest.mark.parametrize(
    ("recipe", "value", "message"),
    [(jp.naive_bayes(), -1, "negative"), (jp.logistic(), np.nan, "NaN"), (jp.svm(), np.inf, "inf")],
)
def test_a_bad_entry_is_located(recipe, value, message):
    x, y = documents()
    x[17, 41] = value
    with pytest.raises(ValueError, match=f"{message}.* at row 17, column 41"):
        jp.fit(recipe, sparse.csr_array(x), y)


def test_one_long_row_costs_only_its_own_entries():
    size = 100_000
    x = sparse.vstack([np.ones((1, size)), sparse.eye_array(size)], format="csr")
    y = np.arange(size + 1) % 2
    jp.fit(jp.naive_bayes(), x, y)[0].predict(x)
    tracemalloc.start()
    assert (jp.fit(jp.naive_bayes(), x, y)[0].predict(x[1:]) == y[1:]).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    with pytest.raises(ValueError, match="needs it dense.*134,217,728"):
        jp.fit(jp.naive_bayes("gaussian"), x, y)
