"""Frames of text, categories, booleans and nulls, against the same data as coded arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxprob as jp
from tests.oracles import assert_close, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")

X, Y = overlapping()
CODES = np.c_[X[:, 0], np.digitize(X[:, 1], [-0.5, 0.5]), X[:, 2] > 0, X[:, 3] > 0]
FRAME = pd.DataFrame(
    {
        "size": X[:, 0],
        "colour": np.array(["blue", "green", "red"])[CODES[:, 1].astype(int)],
        "flag": X[:, 2] > 0,
        "sex": np.where(X[:, 3] > 0, "male", "female"),
    }
)
HOLES = np.random.default_rng(0).random(X.shape) < 0.1
KINDS = {1: "categorical", 2: "bernoulli", 3: "categorical"}
KEY = jax.random.key(0)
BACKWARDS = ["red", "unused", "green", "blue"]
FORMS = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda frame: frame.astype({"colour": pd.CategoricalDtype(BACKWARDS)}),
    "reordered": lambda frame: frame[frame.columns[::-1]].set_axis(frame.index[::-1]),
    "polars": pl.from_pandas,
    "enum": lambda frame: pl.from_pandas(frame).cast(
        {"colour": pl.Enum(BACKWARDS), "sex": pl.Categorical}
    ),
    "arrow": pa.table,
    "dictionary": lambda frame: pa.table(frame.astype({"colour": "category"})),
}
forms = st.sampled_from(list(FORMS))


def with_holes():
    return FRAME.astype({"flag": object}).mask(HOLES)


@pytest.mark.parametrize("fitted_on", FORMS)
def test_naive_bayes_picks_families_by_dtype_in_any_library(fitted_on):
    codes = np.where(HOLES, np.nan, CODES)
    expected = jp.fit(jp.naive_bayes(KINDS), codes, Y)[0].predict_proba(codes)
    model, _ = jp.fit(jp.naive_bayes(), FORMS[fitted_on](with_holes()), Y)
    for form in FORMS.values():
        assert_close(model.predict_proba(form(with_holes())), expected, 1e-5)


@pytest.mark.parametrize("prior", [None, jp.Flat()], ids=["penalised", "flat"])
@given(fitted_on=forms, asked=forms)
def test_conditional_models_encode_categories(prior, fitted_on, asked):
    marks = np.eye(3)[CODES[:, 1].astype(int)][:, prior is not None :]
    coded = np.c_[CODES[:, 0], marks, CODES[:, 2:]]
    model, _ = jp.fit(jp.logistic(), FORMS[fitted_on](FRAME), Y, prior=prior)
    expected = jp.fit(jp.logistic(), coded, Y, prior=prior)[0].predict_proba(coded)
    assert_close(model.predict_proba(FORMS[asked](FRAME)), expected, 5e-4)
    assert_close(model.predict_proba(FORMS[asked](FRAME[:1])), expected[:1], 5e-4)


def test_names_and_levels_show_in_a_summary():
    frame = FORMS["categorical"](FRAME)
    model, _ = jp.fit(jp.logistic(), frame, Y > 0, prior=jp.Flat())
    names = "intercept", "size", "colour=green", "colour=blue", "flag", "sex=male"
    assert jp.summary(model, frame, Y > 0).names == names
    assert jp.summary(jp.fit(jp.logistic(), frame, Y > 0)[0], frame, Y > 0).collinear == ()


@pytest.mark.parametrize(
    "recipe",
    [
        jp.ordinal(),
        jp.ridge(),
        jp.svm(),
        jp.mlp(2, "tanh"),
        jp.logistic(jp.features.Polynomial(2).on("size", "colour")),
    ],
)
def test_every_conditional_model_takes_text_by_value(recipe):
    model, _ = jp.fit(recipe, FRAME, Y)
    expected = model.predict(FRAME)
    assert_close(model.predict(FRAME.to_numpy()), expected)
    assert_close(jax.jit(model.predict)(jnp.asarray(CODES)), expected)
    with pytest.raises(TypeError, match="column 'colour'.*not codes"):
        model.predict(CODES)


def test_categories_that_are_numbers_match_by_value():
    frame = FRAME.assign(colour=pd.Categorical(10 * CODES[:, 1].astype(int) + 5))
    for recipe in (jp.logistic(), jp.naive_bayes()):
        expected = jp.fit(recipe, FRAME, Y)[0].predict_proba(FRAME)
        model, _ = jp.fit(recipe, frame, Y)
        assert_close(model.predict_proba(frame.astype({"colour": float})), expected)


def test_an_unseen_level_is_missing_to_naive_bayes_and_an_error_to_a_conditional():
    novel = FRAME.assign(colour="pink")
    model, _ = jp.fit(jp.naive_bayes(), FRAME, Y)
    assert_close(model.predict_proba(novel), model.predict_proba(FRAME.assign(colour=None)))
    with pytest.raises(ValueError, match="'pink' at row 0, column 'colour'"):
        jp.fit(jp.logistic(), FRAME, Y)[0].predict(novel)


@pytest.mark.parametrize("recipe", [jp.naive_bayes(), jp.logistic()])
def test_a_row_of_zero_weight_adds_no_level(recipe):
    frame, weights = FRAME.copy(), np.arange(len(Y)) > 0
    frame.loc[0, "colour"] = "aqua"
    expected = jp.fit(recipe, FRAME[1:], Y[1:])[0].predict_proba(FRAME)
    assert_close(jp.fit(recipe, frame, Y, weights=weights)[0].predict_proba(FRAME), expected)
    assert np.isfinite(jp.cross_validate(recipe, frame, Y).loss)


@pytest.mark.parametrize("form", FORMS)
def test_samples_and_imputed_frames_hold_levels(form):
    frame = FORMS[form](with_holes())
    model, _ = jp.fit(jp.naive_bayes(), frame, Y)
    drawn, filled = model.sample(KEY, 200), jp.impute(model, frame)
    assert type(drawn) is type(filled) is type(frame)
    assert np.isfinite(model.log_prob(drawn)).all()
    drawn, filled = (
        pd.DataFrame({name: np.asarray(each[name]) for name in FRAME}) for each in (drawn, filled)
    )
    assert set(drawn.colour) == set(filled.colour) == {"blue", "green", "red"}
    assert (filled.to_numpy() == FRAME.to_numpy())[~HOLES].all()
    assert filled.flag.dtype == bool


def test_marginals_conditionals_and_tables_know_the_levels():
    model, _ = jp.fit(jp.naive_bayes(), FRAME, Y)
    assert [list(each) for each in model.levels] == [["blue", "green", "red"], ["female", "male"]]
    row = pd.DataFrame({"sex": ["male"], "colour": ["red"]})
    expected = model.marginal(["sex", "colour"]).predict_proba(row)[0]
    assert_close(model.conditional({"colour": "red", "sex": "male"}).proportions, expected)
    assert np.isfinite(jp.outlier_threshold(model, false_alarm_rate=0.5))
    table, _ = jp.fit(jp.conditional_table(), FRAME[["sex", "colour"]], Y)
    assert_close(table.table()[1, 2], table.predict_proba(row)[0])


def test_declared_words_let_batches_merge():
    recipe = jp.naive_bayes(
        classes=3, levels={"colour": ["red", "green", "blue"], "sex": ["male", "female"]}
    )
    parts = (jp.statistics(recipe, part, Y[part.index]) for _, part in FRAME.groupby("colour"))
    expected = jp.fit(jp.naive_bayes(), FRAME, Y)[0].predict_proba(FRAME)
    assert_close(jp.from_statistics(recipe, jp.merge(*parts)).predict_proba(FRAME), expected)


ORDER = ["low", "mid", "high"]
GRADES = pd.Categorical.from_codes(Y, ORDER, ordered=True)


@pytest.mark.parametrize(
    "y",
    [
        GRADES,
        pd.Series(GRADES),
        pl.Series(list(GRADES), dtype=pl.Enum(ORDER)),
        pa.table({"y": GRADES})["y"],
    ],
)
def test_an_ordered_categorical_gives_the_order(y):
    model, _ = jp.fit(jp.ordinal(), X, y)
    assert model.classes == tuple(ORDER)
    assert_close(model.predict_proba(X), jp.fit(jp.ordinal(), X, Y)[0].predict_proba(X))


@pytest.mark.parametrize("recipe", [jp.naive_bayes(), jp.logistic()])
@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(when=pd.Timestamp("2020-01-01")), "column 'when' holds Datetime"),
        (FRAME.assign(when=pd.Timestamp("2020-01-01").date()), "column 'when' holds date"),
        (FRAME.assign(when="2020-01-01"), "column 'when' holds numbers or dates as text"),
        (FRAME.assign(size=[*map(str, X[1:, 0]), "?"]), "column 'size' holds numbers.* as text"),
        (FRAME.assign(size=[*X[1:, 0], "?"]), "'\\?' at row 119, column 'size'"),
        (FRAME.assign(bag=[[1]] * 120), "column 'bag' holds lists"),
        (FRAME[["size", "sex", "sex"]], "'sex' 2 times"),
        (FRAME[1:], "119 rows, but y has 120"),
        (FRAME.assign(sex=None), "column 'sex'"),
    ],
)
def test_bad_frames_name_their_column(recipe, frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jp.fit(recipe, frame, Y)


def test_text_where_numbers_belong_names_its_column():
    with pytest.raises(TypeError, match="text 'big' at row 0, column 'size'"):
        jp.fit(jp.naive_bayes(), FRAME, Y)[0].predict(FRAME.assign(size="big"))
    with pytest.raises(TypeError, match="column 'colour'.*naive_bayes"):
        jp.fit(jp.lda(), FRAME, Y)


def test_a_column_of_identifiers_is_refused():
    frame = pd.DataFrame({"id": [f"user{index}" for index in range(20_000)]})
    with pytest.raises(ValueError, match="column 'id' has 20,000 levels"):
        jp.fit(jp.logistic(), frame, np.arange(20_000) % 2)


@pytest.mark.parametrize("form", ["{:.1f} mm", "{:.2f}kg", "{:.1f} °C", "{:.1f} km/h"])
def test_measurements_with_a_unit_do_not_pass_for_levels(form):
    sizes, y = np.linspace(30, 60, 40), np.arange(40) % 2
    with pytest.raises(TypeError, match="column 'size' holds numbers or dates as text"):
        jp.fit(jp.naive_bayes(), pd.DataFrame({"size": list(map(form.format, sizes))}), y)


def test_a_few_numbered_words_are_levels():
    x = pd.DataFrame({"deck": ["1st", "2nd", "3rd", "1st"]})
    model, _ = jp.fit(jp.naive_bayes(), x, [0, 0, 1, 1])
    assert model.levels[0].tolist() == ["1st", "2nd", "3rd"]
