import jax
import numpy as np
import pytest
from hypothesis import given

from jaxprob.numerics.sums import rounded_once
from tests.test_every_model import seeds

add_up = jax.jit(rounded_once)


@given(seed=seeds)
def test_a_sum_is_within_one_rounding(seed):
    rng = np.random.default_rng(seed)
    terms = (-rng.exponential(size=500) * 10.0 ** rng.integers(-6, 7)).astype(np.float32)
    found = add_up(terms)
    assert abs(float(found) - terms.sum(dtype=float)) <= 0.51 * abs(np.spacing(found))


@pytest.mark.parametrize("odd", [0.0, -np.inf, np.nan])
def test_zeros_infinities_and_nan_add_up_as_usual(odd):
    terms = np.array([0, odd, 0], np.float32)
    np.testing.assert_array_equal(add_up(terms), odd)
    np.testing.assert_array_equal(jax.grad(add_up)(terms), 1)
