"""EM: its step, its loop, and what it reports."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

import jaxprob as jp
from tests import model_table
from tests.oracles import (
    assert_close,
    clusters,
    count_compilations,
    gaussian_em_step,
    gaussians_of,
    marginal_joint,
    with_holes,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
seeds = st.integers(0, 1000)
every_covariance = pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
X, Y = clusters()


def start_near(x, y, covariance):
    means = [np.nanmean(x[y == label], 0) + 0.5 for label in np.unique(y)]
    return jp.Mixture.from_gaussians(means, 2.0, covariance=covariance)


def assert_same_gaussians(model, expected, atol=1e-4):
    for ours, theirs in zip(gaussians_of(model), expected, strict=True):
        assert_close(ours, theirs, atol, 2e-7)


@every_covariance
@settings(max_examples=6)
@given(seed=seeds)
def test_steps_match_the_formulas_with_missing_cells_and_labels(covariance, seed):
    x, y = clusters(gap=2, seed=seed)
    model, labels = start_near(x, y, covariance), with_holes(y, 0.8, seed)
    x, weights = with_holes(x, 0.2, seed + 1), np.random.default_rng(seed).uniform(0, 2, len(y))
    x[0] = np.nan
    allowed = np.isnan(labels)[:, None] | (labels[:, None] == np.arange(3))
    for _ in range(2):
        before = gaussians_of(model)
        model, objective = jp.em_step(model, x, labels, weights=weights)
        logs = np.where(allowed, marginal_joint(x, *before), -np.inf)
        assert_close(objective, weights @ logsumexp(logs, 1), rtol=1e-5)
        assert_same_gaussians(model, gaussian_em_step(x, weights, before, covariance, allowed))


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_a_step_on_many_rows_is_accurate_wherever_the_clusters_lie(covariance):
    """Enough rows for the expanded form, which must give way when it would lose digits."""
    x, y = clusters(gap=2)
    repeats = 400
    for offset, distance, start_off in [(0, 0, 0), (1e4, 0, 0), (0, 1e3, 0), (0, 0, 1e3)]:
        rows = (x + offset + distance * (y == 2)[:, None]).astype(np.float32).astype(float)
        if start_off:  # then all the weight goes to one component, whose mean travels far
            model = jp.Mixture.from_gaussians(
                np.c_[[1, 2, 3]] * np.full(4, start_off), covariance=covariance
            )
            stepped = jp.em_step(model, np.tile(rows, (repeats, 1)))[0]
            assert_close(np.diag(gaussians_of(stepped)[2][0]), rows.var(0), 1e-3)
            continue
        model = jp.em_step(start_near(rows, y, covariance), rows)[0]
        expected = gaussian_em_step(rows, np.ones(len(y)), gaussians_of(model), covariance)
        stepped, objective = jp.em_step(model, np.tile(rows, (repeats, 1)))
        assert_same_gaussians(stepped, expected, 1e-3 if offset else 2e-4)
        assert_close(objective / repeats, jp.log_likelihood(model, rows), rtol=1e-5)


def many_levels(x):
    return np.floor(8 * x)


FAMILIES = {
    "full": (jp.qda(classes=3), None),
    "tied": (jp.mda(2, classes=3), None),
    "spherical": (jp.gmm(3, "spherical"), None),
    "mixed": (jp.mixture(3, model_table.MIXED, levels=3), model_table.mixed),
    "multinomial": (jp.mixture(3, "multinomial"), model_table.counts),
    "many levels": (jp.mixture(3, "categorical", levels=range(-99, 99)), many_levels),
    "table": (jp.full_bayes(classes=3, levels=2), model_table.binary),
}


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=10)
@given(seed=seeds)
def test_plain_em_never_lowers_the_log_posterior(name, seed):
    recipe, cells = FAMILIES[name]
    x, y = clusters(gap=1, seed=seed)
    x, labels = x if cells is None else cells(x), with_holes(y, 0.8, seed)
    if name != "table":
        x = with_holes(x, seed=seed + 1)
        x[0] = np.nan
    weights = np.random.default_rng(seed).uniform(0.2, 2, len(y))
    model = jp.initialize(recipe, x, labels, weights=weights, key=jax.random.key(seed))
    objectives = []
    for _ in range(25):
        before = model
        model, objective = jp.em_step(model, x, labels, weights=weights)
        objectives.append(float(objective))
    assert_close(objectives[-1], jp.log_posterior(before, x, labels, weights=weights), rtol=1e-5)
    assert np.diff(objectives[1:]).min() > -2e-6 * abs(objectives[-1])
    assert objectives[-1] > objectives[0]


@pytest.mark.parametrize("name", ["mixed", "multinomial", "many levels", "table"])
def test_a_step_on_discrete_columns_is_a_weighted_fit(name):
    recipe, cells = FAMILIES[name]
    x, labels = cells(X), with_holes(Y, 0.8)
    model = jp.initialize(recipe, x, labels)
    shares = np.where(np.isnan(labels)[:, None], model.responsibilities(x), np.eye(3)[Y])
    stacked = np.tile(x, (3, 1)), np.arange(3).repeat(len(x))
    expected, _ = jp.fit(model, *stacked, weights=shares.T.ravel())
    assert_close(jp.em_step(model, x, labels)[0].predict_proba(x), expected.predict_proba(x))


def test_users_can_scan_and_vmap_the_step_to_the_same_place_as_fit():
    x = with_holes(X)
    starts = jax.vmap(lambda key: jp.initialize(jp.gmm(3), x, key=key))(jax.random.split(KEY, 2))

    @jax.jit
    @jax.vmap
    def climb(start):
        return jax.lax.scan(lambda model, _: jp.em_step(model, x), start, length=8)

    models, history = climb(starts)
    plain = jp.EM(max_steps=7, tol=0, accelerate=False)
    with pytest.warns(jp.FitWarning, match="did not converge"):
        _, info = jp.fit(jax.tree.map(lambda leaf: leaf[1], starts), x, method=plain)
    assert info.steps == 7
    assert models.means.shape == (2, 3, 4)
    assert_close(info.history, history[1, 1:], rtol=1e-5)


def test_the_default_ends_at_the_fixed_point_sooner_than_plain_em():
    steps = np.zeros(2)
    for seed in range(6):
        x, y = clusters(240, gap=2, seed=seed)
        start = start_near(x, y, "tied")
        (fast, quick), (plain, slow) = (
            jp.fit(start, x, method=jp.EM(accelerate=accelerate)) for accelerate in (True, False)
        )
        steps += quick.steps, slow.steps
        assert np.diff(quick.history).min() > -1e-3
        assert quick.history[-1] == quick.objective
        with jax.enable_x64(True):
            exact = jp.fit(start_near(x, y, "tied"), x, method=jp.EM(accelerate=False))[0]
            expected = np.asarray(exact.responsibilities(x))
        assert_close(fast.responsibilities(x), expected, 1e-3)
        assert_close(plain.responsibilities(x), expected, 1e-3)
    assert steps[0] < 0.6 * steps[1]


@settings(max_examples=10)
@given(seed=seeds, exponents=st.lists(st.integers(-20, 20), min_size=4, max_size=4))
def test_clusters_depend_on_neither_units_nor_how_rows_are_counted(seed, exponents):
    x, _ = clusters(seed=seed)
    counts = np.random.default_rng(seed).integers(0, 3, len(x))
    repeated = jp.fit(jp.gmm(3, "diag"), x.repeat(counts, 0))[0].responsibilities(x)
    converted = (x + 1e6) * 10.0 ** np.array(exponents)
    spoiled = np.where(counts[:, None] == 0, np.inf, converted)
    model, _ = jp.fit(jp.gmm(3, "diag"), spoiled, weights=counts)
    assert_close(model.responsibilities(converted), repeated, 1e-3)


def test_distant_clusters_keep_their_own_variances():
    x = X + 1e4 * (Y == 0)[:, None]
    model, info = jp.fit(jp.gmm(2, "diag"), x)
    assert info.converged
    assert_close(model.covariances[model.means[:, 0].argmax()], x[Y == 0].var(0), rtol=2e-3)


def test_a_collapsed_run_is_kept_only_if_all_collapse():
    x = np.r_[X[:110], np.full((10, 4), 30.0)]
    with pytest.warns(jp.FitWarning, match="collapsed"):
        assert jp.fit(jp.gmm(3, "diag"), x)[1].status == jp.Status.COLLAPSED
    x = np.r_[X[:117], X[:3] * 0 + 2]
    spike = jp.Mixture.from_gaussians(
        x[[0, 1, -1]], np.c_[[9, 9, 0.01]] * np.ones(4), covariance="diag"
    )
    with pytest.warns(jp.FitWarning, match="collapsed"):
        _, collapsed = jp.fit(spike, x)
    _, sound = jp.fit(spike, x, method=jp.EM(restarts=2))
    assert sound.converged
    assert sound.objective < collapsed.objective
    with pytest.warns(jp.FitWarning, match="collapsed"):
        model, _ = jp.fit(spike, x, prior=jp.Flat())
    assert np.isfinite(model.log_prob(x)).all()


def test_constant_and_copied_columns_are_no_collapse():
    x = np.c_[X[:, :2], X[:, 0] - X[:, 1], np.full(len(X), 7.0)]
    model, info = jp.fit(jp.gmm(3), x)
    assert info.converged
    plane = jp.fit(model.marginal([0, 1]), x[:, :2])[0]
    assert_close(model.responsibilities(x), plane.responsibilities(x[:, :2]), 2e-3)


def test_unlabelled_rows_improve_a_classifier_and_can_be_weighed():
    x, y = clusters(240, gap=4)
    known = np.concatenate([np.flatnonzero(y == label)[:3] for label in range(3)])
    names = np.array(["a", "b", "c"], object)
    labels = np.full(len(y), None)
    labels[known] = names[y[known]]
    model, info = jp.fit(jp.lda(), x, labels)
    few = jp.fit(jp.lda(), x[known], labels[known])[0]
    assert info.converged
    assert model.classes == ("a", "b", "c")
    assert (model.predict(x) == names[y]).mean() > max((few.predict(x) == names[y]).mean(), 0.95)
    assert_close(info.objective, jp.log_posterior(model, x, labels), rtol=1e-5)

    ignoring = jp.fit(jp.lda(), x, labels, method=jp.EM(unlabelled_weight=0))[0]
    assert_close(ignoring.predict_proba(x), few.predict_proba(x), 1e-3)
    weights = np.where(np.isin(np.arange(len(y)), known), 1, 0.1)
    weighed, info = jp.fit(jp.lda(), x, labels, method=jp.EM(unlabelled_weight=0.1))
    assert_close(info.objective, jp.log_posterior(weighed, x, labels, weights=weights), rtol=1e-5)


def test_what_is_missing_in_large_or_traced_data():
    x, y = clusters(9000)
    x[-1, 2] = np.nan
    model, info = jp.fit(jp.qda(), x, y)
    assert info.converged
    assert_close(model.means[:, 2], [np.nanmean(x[y == label, 2]) for label in range(3)], 1e-3)

    def status(method):
        return jax.jit(lambda x: jp.fit(jp.qda(), x, y[-99:], method=method)[1].status)(x[-99:])

    assert [status(None), status(jp.EM())] == [jp.Status.BAD_INPUT, jp.Status.OK]


def test_mda_has_a_mixture_for_each_class():
    x, y = clusters(240, count=4, gap=8)
    labels = np.array(["ends", "middle", "ends", "ends"])[y]
    model, info = jp.fit(jp.mda({"middle": 1, "ends": 3}), x, labels)
    assert info.converged
    assert model.component_classes.tolist() == ["ends"] * 3 + ["middle"]
    logs = marginal_joint(x, *gaussians_of(model))
    assert_close(model.responsibilities(x), softmax(logs, 1))
    assert_close(model.predict_proba(x)[:, 0], softmax(logs, 1)[:, :3].sum(1))
    assert_close(model.log_prob(x), logsumexp(logs, 1))
    assert_close(np.sort(model.component_proportions), np.sort(np.bincount(y)) / 240, 1e-3)
    ends = model.component("ends")
    assert_close(ends.log_prob(x), logsumexp(logs[:, :3], 1) - np.log(model.proportions[0]), 1e-3)
    assert (model.predict(ends.sample(KEY, 200)) == "ends").all()


@pytest.mark.usefixtures("x64")
def test_a_gradient_through_em_matches_finite_differences():
    x, y = clusters(60, 3, gap=3)
    x, labels = with_holes(x, 0.1), with_holes(y, 0.7)
    rng = np.random.default_rng(0)
    reweight, move = rng.normal(size=len(y)), rng.normal(size=x.shape)

    @jax.jit
    @jax.value_and_grad
    def held_out(t):
        method = jp.EM(tol=1e-20)
        model, info = jp.fit(
            jp.qda(), x + t * move, labels, weights=1 + t * reweight, method=method
        )
        return jp.log_likelihood(model, x + 0.3) + info.objective

    assert_close(held_out(0.0)[1], (held_out(1e-4)[0] - held_out(-1e-4)[0]) / 2e-4, rtol=1e-4)


def test_new_settings_and_row_counts_need_no_compilation():
    def use(seed):
        x = clusters(100 + 9 * seed, seed=seed)[0]
        jp.fit(jp.gmm(3, "diag"), x, method=jp.EM(tol=10.0 ** -(4 + seed)), key=keys[seed])

    keys = list(jax.random.split(KEY, 4))
    use(0)
    with count_compilations() as compilations:
        for seed in range(1, 4):
            use(seed)
    assert not compilations


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.fit(jp.gmm(5), X[:4]), "4 rows, too few for 5 components"),
        (lambda: jp.fit(jp.gmm(3), X, weights=np.arange(120) < 2), "2 rows, too few"),
        (lambda: jp.fit(jp.mda(35), X, Y), "Class 0 has 30 rows, too few for its 35"),
        (lambda: jp.fit(jp.mda([1, 2]), X, Y), "a count for each of the classes"),
        (lambda: jp.fit(jp.gmm(3), X * [1, np.nan, 1, 1]), "no value in column 1"),
        (lambda: jp.fit(jp.naive_bayes(), X * [1, 1, np.nan, 1], Y), "no value in column 2"),
        (lambda: jp.fit(jp.lda(classes=3), X, Y * np.nan), "all are missing"),
        (lambda: jp.fit(jp.gmm(3, "diag"), X * [1, 1, np.inf, 1]), "infinite value at row 0"),
        (lambda: jp.fit(jp.gmm(3), X, method=jp.ClosedForm()), "ClosedForm cannot fit"),
        (lambda: jp.fit(jp.qda(), with_holes(X), Y, method=jp.ClosedForm()), "NaN"),
        (lambda: jp.fit(jp.logistic(), X, Y, method=jp.EM()), "EM cannot fit"),
        (lambda: jp.statistics(jp.mda(2), X, Y), "each row's component"),
        (lambda: jp.em_step(jp.gmm(3), X), "jp.initialize"),
        (lambda: jp.gmm(0), "k must be a positive whole number"),
        (lambda: jp.gmm(2, "round"), "covariance must be one of"),
        (lambda: jp.mixture(2, "kde"), "EM cannot fit 'kde'"),
        (lambda: jp.EM(restarts=0), "restarts must be"),
        (lambda: jp.EM(unlabelled_weight=-1), "unlabelled_weight is -1"),
        (lambda: jp.Mixture.from_gaussians(X[:2], jnp.ones((2, 4))), r"needs \(2, 4, 4\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
