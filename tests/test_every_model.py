"""What every model must do."""

import pickle

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxprob as jp
from tests.model_table import MODELS
from tests.oracles import assert_close, count_compilations

pytestmark = pytest.mark.usefixtures("quick_compilation")

seeds = st.integers(0, 1000)


def models(where):
    chosen = {name: row for name, row in MODELS.items() if where(row)}
    return pytest.mark.parametrize("row", chosen.values(), ids=chosen)


every_model = models(lambda row: True)
continuous_models = models(lambda row: row.continuous)
maximising_models = models(lambda row: row.maximises)
classifiers = models(lambda row: row.answer != "predict")
probabilistic_models = models(lambda row: row.answer == "predict_proba")


def answers(row, x, y, query=None, **options):
    model, info = row.fit(x, y, **options)
    assert info.converged
    return np.asarray(row.ask(model, x if query is None else query))


@probabilistic_models
def test_queries_agree_with_each_other(row):
    x, y = row.data()
    model, info = row.fit(x, y)
    p = np.asarray(model.predict_proba(x))
    assert_close(p.sum(1), 1, 1e-6)
    assert_close(np.exp(model.predict_log_proba(x)), p, 1e-6)
    assert_close(model.predictive(x).probs, p, 1e-6)
    assert (model.predict(x) == p.argmax(1)).all()
    assert model.predict_proba(x[:0]).shape == (0, row.classes)
    assert_close(model.predict_proba(x[:1]), p[:1], 1e-6)
    conditional = jp.log_likelihood(model, x, y, conditional=True)
    assert_close(conditional, np.log(p[np.arange(len(y)), y]).sum(), 1e-3)
    assert_close(info.objective, jp.log_posterior(model, x, y), rtol=1e-5)
    assert info.history[-1] == info.objective
    assert jax.tree.structure(model) == jax.tree.structure(row.fit(x, y)[0])
    assert_close(pickle.loads(pickle.dumps(model)).predict_proba(x), p, 0)


@every_model
def test_jit_and_vmap_over_data_sets_match_plain_calls(row):
    sets = [row.data(seed=seed) for seed in range(3)]
    xs, ys = map(np.stack, zip(*sets, strict=True))

    @jax.jit
    @jax.vmap
    def fit_and_ask(x, y):
        model, info = row.fit_declared(x, y)
        return row.ask(model, x), model.predict(x), info.status

    p, labels, status = fit_and_ask(xs, ys)
    assert_close(p, [answers(row, x, y) for x, y in sets], 5e-4)
    assert (labels == (p if p.ndim == 2 else p.argmax(-1))).all()
    assert (status == jp.Status.OK).all()

    xs[1, 5, 0], ys[2, 7] = np.inf, 9
    xs[2, 7] *= np.inf if row.answer == "predict" else 1  # any number is a good real y
    assert fit_and_ask(xs, ys)[2].tolist() == [0, jp.Status.BAD_INPUT, jp.Status.BAD_INPUT]


@classifiers
def test_vmap_over_weights_reports_each_member(row):
    x, y = row.data()
    fold = np.arange(len(y)) % 4 > 0
    weights = np.array([fold, y == 0, 0 * y, np.r_[-1, fold[1:]]], float)
    models, info = jax.vmap(lambda weights: row.fit_declared(x, y, weights=weights))(weights)
    status = jp.Status
    assert info.status.tolist() == [0, status.ONE_CLASS, status.TOO_FEW_ROWS, status.BAD_INPUT]
    assert info.converged.tolist() == [True, False, False, False]
    first = jax.tree.map(lambda leaf: leaf[0], models)
    assert_close(row.ask(first, x), answers(row, x[fold], y[fold], x), 5e-4)
    with pytest.raises(ValueError, match="batch of models"):
        models.predict(x)


@every_model
@pytest.mark.usefixtures("x64")
def test_gradient_through_a_fit_matches_finite_differences(row):
    (x, y), (new_x, new_y) = row.data(), row.data(seed=1)
    rng = np.random.default_rng(0)
    reweight, move = rng.normal(size=len(y)), row.continuous * rng.normal(size=x.shape)

    def held_out(t):
        moved = x + t * move if row.continuous else x
        model, info = row.fit_declared(moved, y, weights=1 + t * reweight)
        return jp.log_likelihood(model, new_x, new_y, conditional=True) + info.objective

    expected = (held_out(1e-4) - held_out(-1e-4)) / 2e-4
    assert_close(jax.jit(jax.grad(held_out))(0.0), expected, rtol=1e-4)


@maximising_models
def test_the_fit_is_stationary_and_any_step_leaves_a_valid_model(row):
    x, y = row.data()
    model, info = row.fit(x, y)
    slope = jax.jit(jax.grad(lambda model: -jp.log_posterior(model, x, y)))(model)
    fitted = slope.replace(features=None) if isinstance(slope, jp.Conditional) else slope
    assert max(jnp.abs(leaf).max() for leaf in jax.tree.leaves(fitted)) < 1e-2

    parameters, rest = jp.partition(model)
    optimizer = optax.chain(optax.add_noise(1.0, 0.0, key=0), optax.adamw(1.0))
    updates, _ = jax.jit(optimizer.update)(
        jp.partition(slope)[0], optimizer.init(parameters), parameters
    )
    moved = eqx.combine(optax.apply_updates(parameters, updates), rest)
    assert row.answer != "predict_proba" or abs(moved.predict_proba(x).sum(1) - 1).max() < 1e-5
    assert -np.inf < jp.log_posterior(moved, x, y) < info.objective
    chex.assert_trees_all_equal(moved.prior, model.prior)

    assert_close(row.ask(jp.fit(moved, x, y, method=row.method)[0], x), row.ask(model, x), 5e-4)


@maximising_models
def test_an_optimiser_takes_an_initial_model_to_the_fit(row):
    x, y = row.data()
    parameters, rest = jp.partition(jp.initialize(row.recipe(), x, y))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 1500))

    def step(state, _):
        loss = jax.grad(lambda p: -jp.log_posterior(eqx.combine(p, rest), x, y))
        updates, inner = optimizer.update(loss(state[0]), state[1])
        return (optax.apply_updates(state[0], updates), inner), None

    (parameters, _), _ = jax.lax.scan(step, (parameters, optimizer.init(parameters)), length=1500)
    assert_close(row.ask(eqx.combine(parameters, rest), x), answers(row, x, y), 2e-3)


@every_model
@given(seed=seeds)
def test_weights_equal_repeated_rows(row, seed):
    x, y = row.data(seed=seed)
    counts = np.random.default_rng(seed).integers(0, 3, len(y))
    repeated = answers(row, x.repeat(counts, 0), y.repeat(counts), x)
    spoiled = np.where(counts[:, None] == 0, [np.nan, np.inf, 1e30, -7.5], x)
    labels = np.where(counts == 0, 99, y)
    assert_close(answers(row, spoiled, labels, x, weights=counts), repeated, 5e-4)


@continuous_models
@given(
    seed=seeds,
    exponents=st.lists(st.integers(-25, 25), min_size=4, max_size=4),
    offsets=st.lists(st.sampled_from([0, 30, -1e3, 1e6, 1e9]), min_size=4, max_size=4),
)
def test_units_do_not_matter(row, seed, exponents, offsets):
    x, y = row.data(seed=seed)
    converted = (x + offsets) * 10.0 ** np.array(exponents)
    assert_close(answers(row, converted, y), answers(row, x, y), 5e-4)


@models(lambda row: row.symmetric)
@given(seed=seeds)
def test_the_order_of_labels_and_rows_does_not_matter(row, seed):
    x, y = row.data(seed=seed)
    rng = np.random.default_rng(seed)
    renamed, order = rng.permutation(row.classes), rng.permutation(len(y))
    shuffled = answers(row, x[order], renamed[y[order]], x)
    assert_close(shuffled[:, renamed], answers(row, x, y), 5e-4)


@every_model
@given(seed=seeds, offset=st.sampled_from([0, 50, 1e4]))
def test_float32_matches_float64(row, seed, offset):
    x, y = row.data(seed=seed)
    if row.continuous:
        x = ((x + offset) * [1e-3, 1, 1e2, 1e5]).astype(np.float32)
    with jax.enable_x64(True):
        exact = answers(row, x, y)
    assert exact.dtype == np.float64
    assert_close(answers(row, x, y), exact, 5e-4)


@probabilistic_models
def test_a_declared_class_without_rows_is_never_predicted(row):
    x, y = row.data()
    model, info = jp.fit(row.recipe(classes=row.classes + 1), x, y + 1, method=row.method)
    assert info.converged
    p = np.asarray(model.predict_proba(x))
    assert p[:, 0].max() < 1e-20
    if row.classes > 2:  # a third class changes what a penalty on two means
        assert_close(p[:, 1:], answers(row, x, y), 5e-4)


@every_model
def test_new_data_and_row_counts_need_no_compilation(row):
    def use(rows, seed):
        x, y = row.data(rows, seed)
        model, _ = row.fit(x, y, key=keys[seed])
        return row.ask(model, x), model.predict(x), jp.log_posterior(model, x, y)

    keys = list(jax.random.split(jax.random.key(0), 20))
    use(120, 0)
    with count_compilations() as compilations:
        for seed in range(20):
            use(100 + 7 * seed, seed)
    assert not compilations
