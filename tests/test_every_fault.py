"""The kinds of fault in test_hard_cases.py, on every model that they can reach.

A default fit is finite, and is either right or says what is wrong.
"""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxprob as jp
from tests.oracles import assert_close
from tests.test_every_model import (
    answers,
    continuous_models,
    every_model,
    models,
    probabilistic_models,
    seeds,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")


def with_column(x, values):
    return np.c_[x[:, :1], np.broadcast_to(values, len(x)), x[:, 2:]]


DEGENERACIES = {
    "constant column": lambda x, y: (with_column(x, 1.0), y),
    "all constant": lambda x, y: (np.ones_like(x), y),
    "copied column": lambda x, y: (with_column(x, x[:, 0]), y),
    "label as a column": lambda x, y: (with_column(x, 1.0 * (y > 0)), y),
    "flag in one class": lambda x, y: (with_column(x, 1.0 * (y == 1) * (np.arange(len(y)) < 9)), y),
    "class of two rows": lambda x, y: (x, np.r_[0, 0, np.maximum(y[2:], 1)]),
    "few distinct rows": lambda x, y: (x[np.arange(len(y)) % 5], y),
    "sorted by class": lambda x, y: (x[y.argsort()], np.sort(y)),
}


@every_model
@settings(max_examples=40)
@given(seed=seeds, fault=st.sampled_from(list(DEGENERACIES)))
def test_degenerate_data_fit_as_in_float64_or_warn(row, seed, fault):
    x, y = DEGENERACIES[fault](*row.data(seed=seed))
    x = np.nan_to_num(x) if fault == "few distinct rows" else x
    with warnings.catch_warnings(record=True, action="always") as caught:
        model, info = row.fit(x, y)
    found = np.asarray(row.ask(model, x))
    assert np.isfinite(found).all()
    assert np.isfinite(info.objective)
    assert bool(info.converged) == (not caught)
    if info.converged and row.unique:
        with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
            assert_close(found, row.ask(row.fit(x, y)[0], x), row.close)


@every_model
@given(
    seed=seeds,
    place=st.tuples(st.integers(0, 119), st.integers(0, 3)),
    sign=st.sampled_from([1, -1]),
)
def test_an_infinite_cell_is_located(row, seed, place, sign):
    x, y = row.data(seed=seed)
    model, _ = row.fit(x, y)
    x[place] = sign * np.inf
    for call in (
        lambda: row.fit(x, y),
        lambda: model.predict(x),
        lambda: jp.log_likelihood(model, x, y),
    ):
        with pytest.raises(ValueError, match="infinite value at row {}, column {}".format(*place)):
            call()


@every_model
@settings(max_examples=8)
@given(seed=seeds, place=st.tuples(st.integers(0, 119), st.integers(0, 3)))
def test_a_missing_cell_is_integrated_out_or_located(row, seed, place):
    x, y = row.data(seed=seed)
    model, _ = row.fit(x, y)
    x[place] = np.nan
    if isinstance(model, jp.Conditional) or model.schema.is_table:
        with pytest.raises(ValueError, match="NaN.* at row {}, column {}".format(*place)):
            model.predict(x)
    elif "multinomial" not in model.schema.kinds:
        own, kept = x[place[0], None], [j for j in range(4) if j != place[1]]
        assert_close(
            model.predict_proba(own), model.marginal(kept).predict_proba(own[:, kept]), 5e-4
        )


@continuous_models
@given(seed=seeds, distance=st.sampled_from([1e2, 1e4, 1e7]))
def test_a_far_query_has_finite_answers(row, seed, distance):
    x, y = row.data(seed=seed)
    model, _ = row.fit(x, y)
    assert np.isfinite(row.ask(model, distance * x)).all()
    if row.answer == "predict_proba":
        assert np.isfinite(model.predict_log_proba(distance * x)).all()
        assert_close(model.predict_proba(distance * x).sum(1), 1, 1e-5)


@models(lambda row: row.continuous and row.unique)
@given(seed=seeds, size=st.sampled_from([1e3, 1e5]))
def test_a_wild_row_fits_as_in_float64_or_warns(row, seed, size):
    x, y = row.data(seed=seed)
    x[seed % 120, seed % 4] = size
    with warnings.catch_warnings(action="ignore"):
        model, info = row.fit(x, y)
        found, others = np.asarray(row.ask(model, x)), np.arange(120) != seed % 120
        with jax.enable_x64(True):
            exact = np.asarray(row.ask(row.fit(x, y)[0], x))
    assert np.isfinite(found).all()
    if info.converged:
        assert_close(found[others], exact[others], row.close)


@probabilistic_models
@given(seed=seeds, size=st.sampled_from([1e-6, 1e-2, 1e4, 1e9]))
def test_weights_of_any_size_give_probabilities(row, seed, size):
    x, y = row.data(seed=seed)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model, info = row.fit(x, y, weights=np.full(len(y), size))
    assert bool(info.converged) == (not caught)
    assert_close(model.predict_proba(x).sum(1), 1, 1e-5)


@every_model
def test_the_form_of_the_data_does_not_matter(row):
    x, y = row.data()
    x = x.astype(np.float32)
    expected, frozen = answers(row, x, y), x.copy()
    frozen.flags.writeable = False
    for form in (np.asfortranarray(x), frozen, x.astype(float), jax.numpy.asarray(x), x.tolist()):
        assert_close(answers(row, form, y), expected, 5e-4)
    frame = pd.DataFrame(x, columns=list("abcd"))
    assert_close(
        answers(row, frame, pd.Series(y), frame[list("dcba")].astype("Float64")), expected, 5e-4
    )


@models(lambda row: row.answer == "predict_proba")
def test_samples_come_in_random_order_of_class(row):
    x, y = row.data()
    model, _ = row.fit(x, y)
    if isinstance(model, jp.Conditional):
        drawn = model.predictive(x).sample(jax.random.key(0), 50)
        shares, expected = np.eye(row.classes)[drawn].mean((0, 1)), model.predict_proba(x).mean(0)
    else:
        prefix = model.sample(jax.random.key(0), 6001)[:2000]
        shares, expected = model.predict_proba(prefix).mean(0), model.proportions
    assert_close(shares, expected, 0.04)
