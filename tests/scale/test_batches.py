"""Batches give the in-memory answer, in the passes that are promised."""

import itertools
import threading
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import sparse

import jaxprob as jp
from jaxprob.fitting import fit
from tests.data.test_frames import FRAME, with_holes
from tests.data.test_sparse import documents
from tests.oracles import assert_close, clusters, count_compilations, overlapping
from tests.test_every_model import models, seeds

pytestmark = pytest.mark.usefixtures("quick_compilation")
X, Y = overlapping()


class Counted:
    """Uneven batches, of which some are empty and some hold one row."""

    def __init__(self, *arrays, seed=0):
        rows = arrays[0].shape[0]
        cuts = np.sort(np.r_[0, 0, 1, np.random.default_rng(seed).integers(0, rows, 4), rows])
        self.batches = [tuple(each[a:b] for each in arrays) for a, b in itertools.pairwise(cuts)]
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(self.batches)


@pytest.fixture(autouse=True)
def _short_head(monkeypatch):
    """So that new classes and levels come after the fit has begun."""
    monkeypatch.setattr("jaxprob.data.sources._HEAD_ROWS", 1)


@models(lambda row: row.maximises)
@settings(max_examples=3)
@given(seed=seeds)
def test_batches_sorted_by_class_give_the_same_model(row, seed):
    x, y = row.data(seed=seed)
    x, y, weights = x[y.argsort()[::-1]], np.sort(y)[::-1], 1.0 + np.arange(len(y)) % 3
    x = x + 1e6 * row.continuous
    expected, best = row.fit(x, y, weights=weights)
    batches = jp.Batches(Counted(x, y, weights, seed=seed))
    model, info = row.fit(batches, None)
    assert info.converged
    assert model.classes == expected.classes
    assert_close(info.objective, best.objective, 1e-3, 1e-5)
    assert_close(row.ask(model, batches), row.ask(expected, x), row.close)
    assert_close(jp.log_posterior(model, batches), best.objective, 1e-3, 1e-5)


@pytest.mark.parametrize("recipe", [jp.naive_bayes(), jp.lda(), jp.qda(), jp.ridge()], ids=repr)
def test_a_closed_form_takes_one_pass_of_a_generator(recipe):
    x, y = overlapping(300, classes=9)
    x, y = x[y.argsort()], np.sort(y)
    model, _ = jp.fit(recipe, jp.Batches(iter(Counted(x, y))))
    assert_close(model.predict(x), jp.fit(recipe, x, y)[0].predict(x))


@pytest.mark.parametrize(
    ("recipe", "method", "extra"),
    [
        (jp.logistic(), jp.Newton(), 4),
        (jp.mda(1), None, 4),
        (jp.logistic(), jp.Minibatch(epochs=300), 5),
    ],
)
def test_an_iterative_method_takes_one_pass_a_step(recipe, method, extra):
    source = Counted(X, Y)
    _, info = jp.fit(recipe, jp.Batches(source), method=method)
    assert info.steps < source.passes <= info.steps + extra
    with count_compilations() as compilations:
        jp.fit(recipe, jp.Batches(Counted(X[9:], Y[9:], seed=1)), method=method)
    assert not compilations


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_em_from_the_same_start_with_missing_cells(covariance):
    x, _ = clusters()
    start = jp.initialize(jp.gmm(3, covariance), x)
    x[::7, 1] = np.nan
    model, _ = jp.fit(start, jp.Batches(Counted(x)))
    assert_close(model.means, jp.fit(start, x)[0].means, 1e-3)


def test_what_is_found_missing_on_the_way_turns_to_em():
    x, y = X.copy(), Y.astype(float)
    x[100, 2], y[110] = np.nan, np.nan
    for arrays in ((x, Y), (X, y)):
        model, _ = jp.fit(jp.lda(), jp.Batches(Counted(*arrays)))
        assert_close(model.predict_proba(X), jp.fit(jp.lda(), *arrays)[0].predict_proba(X), 1e-3)


@pytest.mark.parametrize("recipe", [jp.naive_bayes(), jp.logistic()], ids=repr)
def test_levels_that_appear_late_are_matched_by_value(recipe):
    frame = with_holes() if "bayes" in repr(recipe) else FRAME
    order = np.argsort(FRAME.colour.to_numpy())[::-1]
    frame, y = frame.iloc[order], np.array(["u", "v", "w"])[Y[order]]
    source = Counted(frame, pd.Series(y))
    source.batches[3] = source.batches[3][0][frame.columns[::-1]], source.batches[3][1]
    model, _ = jp.fit(recipe, jp.Batches(source))
    assert_close(model.predict_proba(frame), jp.fit(recipe, frame, y)[0].predict_proba(frame), 1e-3)
    assert source.passes == 1 or isinstance(model, jp.Conditional)


@pytest.mark.parametrize("recipe", [jp.naive_bayes("multinomial"), jp.logistic()], ids=repr)
def test_sparse_batches(recipe):
    x, y = documents()
    model, _ = jp.fit(recipe, jp.Batches(Counted(sparse.csr_array(x), y)))
    assert_close(model.predict_proba(x), jp.fit(recipe, x, y)[0].predict_proba(x), 1e-3)


def test_a_mixture_of_sparse_batches():
    x, _ = documents(signal=30.0)
    model, info = jp.fit(jp.mixture(3), jp.Batches(Counted(sparse.csr_array(x))))
    assert_close(info.objective, jp.fit(model, x)[1].objective, 1e-2)


def test_a_network_stops_early_on_batches():
    z = np.random.default_rng(0).normal(size=(3000, 2))
    y = (z**2).sum(1) > 1.4
    model, _ = jp.fit(jp.mlp(), jp.Batches(Counted(z[y.argsort()], np.sort(y))))
    assert (model.predict(z) == y).mean() > 0.96


def test_a_summary_and_a_criterion_of_batches():
    model, _ = jp.fit(jp.logistic(), X, Y)
    batches = jp.Batches(Counted(X, Y))
    assert_close(
        jp.summary(model, batches).standard_errors, jp.summary(model, X, Y).standard_errors
    )
    assert_close(jp.bic(model, batches), jp.bic(model, X, Y), 1e-3)


def test_a_memory_map_is_streamed(tmp_path, monkeypatch):
    x, y = overlapping(400_000, 16, 2)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    monkeypatch.setattr(fit, "_LARGE_MAP", 0)
    monkeypatch.setattr("jaxprob.data.streamed.chunk_rows", lambda _: 2**13)
    monkeypatch.setattr("jaxprob.data.batches._SLICE_CELLS", 2**17)
    jp.fit(jp.logistic(), mapped, y)
    tracemalloc.start()
    model, _ = jp.fit(jp.logistic(), mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert_close(model.coefficients, jp.fit(jp.logistic(), x, y)[0].coefficients)


def test_the_next_batch_is_read_while_this_one_is_in_use():
    asked = threading.Event()

    def source():
        yield X
        asked.set()
        yield X

    answers = iter(jp.fit(jp.lda(), X, Y)[0].predict(jp.Batches(source)))
    next(answers)
    assert asked.wait(30)


def test_a_source_may_compute_with_jax():
    def source():
        for seed in range(3):
            x = jax.random.normal(jax.random.key(seed), (20_000, 3))
            yield x, x[:, 0] + x[:, 2] > 0.3

    x, y = map(np.concatenate, zip(*source(), strict=True))
    model, _ = jp.fit(jp.logistic(), jp.Batches(source), prior=jp.L2(100.0))
    assert_close(
        model.coefficients, jp.fit(jp.logistic(), x, y, prior=jp.L2(100.0))[0].coefficients, 1e-3
    )


def spoiled():
    x = X.copy()
    x[65, 2] = np.inf
    return [(x[:60], Y[:60]), (x[60:], Y[60:])]


def exhausted():
    once = iter([(X, Y)])
    return lambda: once


@pytest.mark.parametrize(
    ("recipe", "source", "message"),
    [
        (jp.logistic(), iter([(X, Y)]), "several passes"),
        (jp.logistic(), exhausted(), "120 rows on one pass and 0 on another"),
        (jp.kde_classifier(), [(X, Y)], "keeps every row"),
        (jp.svm(jp.features.Kernel()), [(X, Y)], "one place"),
        (jp.lda(), [], "no rows"),
        (jp.lda(), [X], "y is missing"),
        (jp.lda(), [(X, Y), (X[:, :2], Y)], "batch 1.*columns"),
        (jp.lda(), [(X, Y), (X, Y[1:])], "batch 1.*119"),
        (jp.lda(), [(X, 0 * Y)], "only one class"),
        (jp.lda(classes=2), [(X, Y)], "holds 2.*not one of the classes"),
        (jp.lda(), spoiled(), "batch 1.*infinite value at row 5, column 2"),
        (jp.logistic(), spoiled(), "batch 1.*infinite value at row 5, column 2"),
    ],
)
def test_bad_batches_name_their_cause(recipe, source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jp.fit(recipe, jp.Batches(source))


def test_decisions_and_outlier_scores_stream():
    model, _ = jp.fit(jp.lda(), X, Y)
    batches, costs = jp.Batches([X[:7], X[7:]]), 1 - np.eye(len(model.classes))
    decided = np.asarray(jp.decide(model, batches, costs=costs))
    np.testing.assert_array_equal(decided, model.predict(X))
    scores = np.asarray(jp.outlier_scores(model, batches))
    np.testing.assert_allclose(scores, -model.log_prob(X), rtol=1e-5)
