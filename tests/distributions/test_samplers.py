import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import jaxprob as jp
from tests.oracles import assert_close

KEY = jax.random.key(0)
both_samplers = pytest.mark.parametrize("sampler", [jp.Categorical, jp.AliasTable])


@given(
    arrays(
        float, st.sampled_from([1, 3, 64, 200]), elements=st.sampled_from([0, 1e-9, 0.3, 1, 2, 50])
    )
)
def test_an_alias_table_implies_its_input(weights):
    weights[0] += not weights.any()
    table = jp.AliasTable.from_probs(weights)
    thresholds = np.asarray(table.thresholds, float)
    implied = thresholds + np.bincount(table.aliases, 1 - thresholds, len(thresholds))
    expected = np.pad(weights / weights.sum(), (0, len(implied) - len(weights)))
    assert_close(implied / len(implied), expected, 0, 1e-5)
    assert_close(table.probs, weights / weights.sum(), 0, 1e-5)


@both_samplers
def test_a_million_tiny_probabilities_each_get_their_due(sampler):
    p = np.r_[0.99, np.full(1_000_000, 1e-8)]
    draws = np.asarray(sampler.from_probs(p).sample(KEY, 5_000_000))
    rare = draws[draws > 0]
    assert abs(len(rare) - 50_000) < 4 * 50_000**0.5
    assert abs(len(np.unique(rare)) + 1e6 * np.expm1(-len(rare) / 1e6)) < 150
    assert stats.kstest(rare / 1e6, "uniform").pvalue > 1e-3


@both_samplers
@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_tables_are_built_and_used_under_vmap(sampler, generator):
    p = np.array([[0.4, 0.2, 0.3, 0.1, 0], [0, 0.5, 0, 0, 0.5]])
    keys = jax.random.split(jax.random.key(0, impl=generator))
    mapped = jax.jit(jax.vmap(lambda p, key: sampler.from_probs(p).sample(key, 20_000)))(p, keys)
    batched = sampler.from_probs(p).sample(keys[0], 20_000).T
    for draws, shares in zip([*mapped, *batched], [*p, *p], strict=True):
        found = np.bincount(draws, minlength=5)
        assert stats.chisquare(found[shares > 0], 20_000 * shares[shares > 0]).pvalue > 1e-3


def test_draws_without_replacement():
    p = np.array([0.5, 0.3, 0.2, 0])
    keys = jax.random.split(KEY, 20_000)
    pairs = np.asarray(
        jax.vmap(lambda key: jp.Categorical.from_probs(p).sample_distinct(key, 2))(keys)
    )
    expected = (np.outer(p / (1 - p), p) * (1 - np.eye(4))).ravel()
    found = np.bincount(pairs @ [4, 1], minlength=16)
    assert stats.chisquare(found[expected > 0], 20_000 * expected[expected > 0]).pvalue > 1e-3
    assert jax.jit(lambda p: jp.Categorical.from_probs(p).sample_distinct(KEY, 4))(p)[-1] == 4
