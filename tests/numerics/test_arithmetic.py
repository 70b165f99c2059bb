import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxprob.numerics.groups import group_apply, group_products
from jaxprob.numerics.linalg import invert_lower, whiten
from jaxprob.numerics.safe import log_normalise
from jaxprob.numerics.sums import Sum
from tests.oracles import assert_close


@given(arrays(np.int32, 70, elements=st.integers(0, 4)))
def test_grouped_products_match_a_loop(labels):
    rng = np.random.default_rng(0)
    x, weights, matrices = rng.normal(size=(70, 3)), rng.random(70), rng.normal(size=(5, 3, 3))
    expected = [x.T * (weights * (labels == k)) @ x for k in range(5)]
    assert_close(jax.jit(group_products, static_argnums=3)(x, weights, labels, 5), expected)
    expected = np.einsum("nij,nj->ni", matrices[labels], x)
    assert_close(jax.jit(group_apply)(matrices, x, labels), expected)


@given(arrays(np.float32, 3, elements=st.floats(-40, 40, width=32)))
def test_log_normalise_keeps_relative_accuracy(logits):
    gaps = logits.astype(float) - logits[:, None]
    expected = -np.log1p(np.exp(gaps).sum(1, where=~np.eye(3, dtype=bool)))
    assert_close(log_normalise(logits), expected, 0, 2e-5)


@given(st.lists(st.integers(0, 2**24), min_size=1, max_size=30))
def test_sums_of_counts_are_exact(counts):
    total = Sum.of(np.float32(0))
    for count in counts:
        total = jax.jit(Sum.merge)(total, Sum.of(np.float32(count)))
    assert int(total.rounded) + int(total.error) == sum(counts)


@pytest.mark.parametrize("size", [5, 33, 128, 130])
def test_triangular_inverse(size):
    lower = np.linalg.cholesky(0.9 ** np.abs(np.arange(size)[:, None] - np.arange(size)))
    assert_close(jax.jit(invert_lower)(lower), np.linalg.inv(lower), 1e-5)


def test_whitening_ignores_units_and_reports_singular_matrices():
    scale = np.array([1e-8, 1, 1e8])
    covariance = (0.5 + 0.5 * np.eye(3)) * np.outer(scale, scale)
    root, singular = whiten(jax.numpy.asarray(covariance))
    assert_close(root @ covariance @ root.T, np.eye(3), 1e-5)
    assert not singular
    root, singular = whiten(jax.numpy.ones((3, 3)))
    assert singular
    assert np.isfinite(root).all()
