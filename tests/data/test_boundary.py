"""The same data in another form gives the same model, and bad data names its cause."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxprob as jp
from tests.oracles import assert_close, gaussian_posterior, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")

X, Y = overlapping()
X = (10 * X).round()
NAMES = list("abcd")
FORMS = {
    "list": X.tolist(),
    "int8": X.astype(np.int8),
    "float16": X.astype(np.float16),
    "object": X.astype(object),
    "fortran": np.asfortranarray(X),
    "strided": X.repeat(2, 1)[:, ::2],
    "big-endian": X.astype(">f4"),
    "timestamps": X.astype(np.int64) + 1_700_000_000_000,
    "nanoseconds": X.astype(np.int64) + 1_700_000_000_000_000_000,
    "jax": jnp.asarray(X),
    "bfloat16": jnp.asarray(X, jnp.bfloat16),
    "pandas": pd.DataFrame(X, columns=NAMES).astype({"a": int, "b": "Int64", "c": "float32"}),
    "polars": pl.DataFrame(X, NAMES),
}


def spoiled(values, place, value):
    values = np.array(values, float)
    values[place] = value
    return values


@pytest.mark.parametrize("x", FORMS.values(), ids=FORMS)
def test_forms_of_x(x):
    assert_close(jp.fit(jp.lda(), x, Y)[0].predict_proba(x), gaussian_posterior(X, Y, "tied"))


@pytest.mark.parametrize(
    "labels", [[-1, 0, 1], [1, 2, 3], [0.5, 1.5, 2.5], ["a", "b", "c"], [2**40, 2**41, 2**62]]
)
@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, pl.Series])
def test_labels_come_back_as_given(labels, wrap):
    model, _ = jp.fit(jp.lda(), X, wrap([labels[position] for position in Y]))
    assert model.classes == tuple(labels)
    assert model.predict(X).tolist() == [
        labels[k] for k in gaussian_posterior(X, Y, "tied").argmax(1)
    ]


def test_booleans_and_numbers_do_not_share_a_compiled_fit():
    assert jp.fit(jp.lda(), X, (Y > 0) * 1)[0].predict(X).dtype == int
    assert jp.fit(jp.lda(), X, Y > 0)[0].predict(X).dtype == bool


def test_declared_classes_set_the_order_of_the_columns():
    model, _ = jp.fit(jp.lda(classes=[2, 0, 1]), X, Y)
    assert_close(model.predict_proba(X), gaussian_posterior(X, Y, "tied")[:, [2, 0, 1]])


def test_a_frames_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=NAMES)
    model, _ = jp.fit(jp.lda(), frame, Y)
    assert_close(
        model.predict_proba(frame[NAMES[::-1]].assign(note="text")), model.predict_proba(X), 0
    )
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(frame.drop(columns="b"))


def test_large_offsets_survive_a_transformation_over_other_arguments():
    x = X + 1e12
    model, _ = jax.jit(lambda weights: jp.fit(jp.lda(), x, Y, weights=weights))(np.ones(len(Y)))
    assert_close(model.predict_proba(x), gaussian_posterior(X, Y, "tied"))


@pytest.mark.parametrize("recipe", [jp.qda, jp.logistic])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:, 0]}, r"shape \(rows, columns\).*x\[:, None\]"),
        ({"x": X[:, :0]}, "no columns"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X + 1j}, "real numbers"),
        ({"x": spoiled(X, (7, 2), np.inf)}, "infinite value at row 7, column 2"),
        ({"x": spoiled(X, (7, 2), 1e300)}, "1e\\+300 in column 2"),
        ({"x": pd.DataFrame(X, columns=NAMES).assign(c="1,5")}, "column 'c'"),
        ({"y": None}, "y is missing"),
        ({"y": Y[1:]}, "120 rows, but y has 119"),
        ({"y": np.eye(3)[Y]}, "y must be 1-D"),
        ({"y": np.nan * Y}, "all are missing"),
        ({"y": 0 * Y}, "only one class"),
        ({"y": np.linspace(0, 1, 120)}, "looks continuous"),
        ({"weights": spoiled(Y, 3, -1)}, r"weights\[3\] is negative"),
        ({"weights": spoiled(Y, 3, np.nan)}, r"weights\[3\] is not finite"),
        ({"weights": 0 * Y}, "weights are all zero"),
        ({"weights": Y[1:]}, "weights has 119"),
        ({"prior": 1.0}, "prior must be like"),
        ({"method": "newton"}, "method must be"),
    ],
)
def test_bad_input_to_fit(recipe, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jp.fit(recipe(), **{"x": X, "y": Y, **change})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.fit(jp.lda(classes=2), X, Y), "y holds 2 at row .* not one of the classes"),
        (lambda: jp.fit(jp.logistic(), spoiled(X, (7, 2), np.nan), Y), "NaN.*row 7, column 2"),
        (lambda: jp.fit(jp.logistic(), X, spoiled(Y, 4, np.nan)), "missing label.*row 4"),
        (lambda: jp.fit(jp.lda, X, Y), r"Call it: jp.lda\(\)"),
        (lambda: jp.fit(jp.lda(), X, Y, prior=jp.L2(1.0)), "L2 reaches no part"),
        (lambda: jp.fit(jp.lda(), X, Y, prior=jp.Shrinkage(0.5, "pooled")), "reaches no part"),
        (
            lambda: jp.fit(jp.kde_classifier(), X, Y, method=jp.Newton()),
            "Newton cannot fit this Mixture",
        ),
        (lambda: jp.fit(jp.lda(proportions=[1, 1]), X, Y), "proportions has 2"),
        (lambda: jp.fit(jp.logistic(reference=7), X, Y), "reference is 7"),
        (lambda: jp.fit(jp.logistic(), X, Y, prior=jp.L2([1, 2])), "2 precisions"),
        (lambda: jp.fit(jp.qda(), np.ones((4, 9000)), [0, 0, 1, 1]), "exceed the limit"),
        (lambda: jp.fit(jp.logistic(), np.ones((2, 9000)), [0, 1], method=jp.Newton()), "at most"),
        (lambda: jax.jit(lambda y: jp.fit(jp.lda(), X, y))(Y), "classes=3"),
        (lambda: jp.lda(proportions=[1, -1, 1]), "none negative"),
        (lambda: jp.lda(classes=[0, 0, 1]), "each once"),
        (lambda: jp.lda(unbiased="yes"), "unbiased must be"),
        (lambda: jp.lda(solver="svd"), "solver"),
        (lambda: jp.naive_bayes(columns="normal"), "columns must be"),
        (lambda: jp.L2(-1), "not negative"),
        (lambda: jp.Shrinkage(2), "from 0 to 1"),
        (lambda: jp.Shrinkage(0.5, toward="zero"), "toward must be"),
        (lambda: jp.Newton(max_steps=0), "max_steps must be"),
        (lambda: jp.FullBatch("adam"), "optax transformation"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("recipe", [jp.naive_bayes, jp.lda, jp.qda, jp.logistic])
def test_bad_input_to_a_query(recipe):
    model, _ = jp.fit(recipe(), X, Y)
    with pytest.raises(ValueError, match="3 columns, but the model has 4"):
        model.predict(X[:, :3])
    with pytest.raises(ValueError, match="infinite value at row 7, column 2"):
        model.predict(spoiled(X, (7, 2), -np.inf))
    with pytest.raises(ValueError, match="y holds 5 at row"):
        jp.log_likelihood(model, X, Y + 5 * (Y == 0))


def test_importing_starts_no_back_end_and_changes_no_setting():
    script = (
        "import jax; before = dict(jax.config.values); import jaxprob;"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "jax.config.update('jax_num_cpu_devices', 3); print(len(jax.devices('cpu')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "3"
