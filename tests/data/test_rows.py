"""The fold sees each row once, whatever the source, the row count and the block size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from jaxprob.data.boundary import read_new
from tests.oracles import assert_close, count_compilations, overlapping


def totals(block):
    return block.weights.sum(), block.weights @ block.x, block.weights @ block.y


def doubled(block):
    return 2 * block.x[:, 0], block.weights.sum()


@pytest.mark.parametrize("rows", [1, 33, 257, 5000, 140_001])
@pytest.mark.parametrize("source", ["host", "resident", "traced"])
def test_fold_and_map(rows, source):
    rng = np.random.default_rng(rows)
    x, y, weights = rng.integers(-3, 4, (rows, 3)), np.arange(rows) % 2, rng.integers(1, 3, rows)

    def visit(x, weights):
        data = read_new(x, y, weights, jp.lda(classes=2).classes)
        found = data.rows(units)
        found = found.resident() if source == "resident" else found
        return found.fold(totals, block=512), found.map(doubled, block=512)

    units = read_new(0 * x, y, None, None).choose_units()
    sums, (answers, weight) = (jax.jit(visit) if source == "traced" else visit)(x, weights)
    assert_close(np.hstack(sums), np.r_[weights.sum(), weights @ x, weights @ y], 0)
    assert_close(answers[:rows], 2 * x[:, 0], 0)
    assert weight == weights.sum()


def test_fifty_row_counts_cost_a_handful_of_compilations():
    x, y = overlapping(200_000)
    model, _ = jp.fit(jp.naive_bayes(), x, y)
    with count_compilations() as compilations:
        for rows in np.geomspace(1, len(x), 50).astype(int):
            assert len(model.predict_proba(x[:rows])) == rows
    assert len(compilations) <= 8


@pytest.mark.parametrize("recipe", [jp.naive_bayes, jp.lda, jp.qda])
def test_working_memory_does_not_grow_with_the_rows(recipe):
    def fit_and_score(x, y):
        return jp.log_likelihood(jp.fit(recipe(classes=10), x, y)[0], x)

    rows = 5_000_000
    shapes = jax.ShapeDtypeStruct((rows, 64), jnp.float32), jax.ShapeDtypeStruct((rows,), jnp.int32)
    memory = jax.jit(fit_and_score).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2**28


@pytest.mark.parametrize("skipped", [0, 1, 7])
def test_large_arrays_are_read_in_place_from_any_address(skipped):
    rows, columns = 20_001, 1001
    memory = np.random.default_rng(0).integers(0, 2, rows * columns + skipped).astype(np.float32)
    x = memory[skipped:].reshape(rows, columns)
    data = read_new(x, np.arange(rows) % 2, None, None)
    assert_close(data.rows(data.choose_units()).fold(totals, block=512)[1], x.sum(0), 0)


@pytest.mark.parametrize("skipped", [0, 1, 7])
def test_a_long_query_is_read_in_place_from_any_address(skipped):
    rows, columns = 20_001, 1001
    memory = np.random.default_rng(0).normal(size=rows * columns + skipped).astype(np.float32)
    x = memory[skipped:].reshape(rows, columns)
    model, _ = jp.fit(jp.ridge(), x[:2000], x[:2000, 0] + 1e3)
    expected = x @ np.asarray(model.coefficients, float) + float(model.intercept)
    assert_close(model.predict(x), expected, 1e-3)
    x[-1, 5] = np.inf
    with pytest.raises(ValueError, match="infinite value at row 20000, column 5"):
        model.predict(x)
