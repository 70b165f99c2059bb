"""Sharded rows give the in-memory answer. test_devices.py runs these with four CPU devices."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jaxprob as jp
from tests.data.test_frames import FRAME, with_holes
from tests.oracles import assert_close, clusters, overlapping
from tests.test_every_model import models

pytestmark = pytest.mark.usefixtures("quick_compilation")
MESHES = {
    "auto": jax.make_mesh((4,), ("data",), (AxisType.Auto,)),
    "explicit": jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2),
}
meshes = pytest.mark.parametrize("mesh", MESHES.values(), ids=MESHES)


@meshes
@models(lambda row: row.maximises)
def test_every_model(row, mesh):
    x, y = row.data(121)
    x, y = x[y.argsort()], np.sort(y)
    expected, best = row.fit(x, y)
    xs, ys, weights = jp.shard(x, y, mesh=mesh)
    model, info = row.fit(xs, ys, weights=weights)
    assert_close(info.objective, best.objective, 1e-3, 1e-5)
    assert_close(np.asarray(row.ask(model, xs))[:121], row.ask(expected, x), row.close)
    assert_close(row.ask(model, x), row.ask(expected, x), row.close)


@meshes
@pytest.mark.parametrize(
    ("recipe", "method"),
    [
        (jp.qda(classes=3), None),
        (jp.logistic(classes=3), None),
        (jp.mda(1, classes=3), None),
        (jp.logistic(classes=3), jp.Minibatch()),
    ],
)
def test_only_summaries_travel(mesh, recipe, method):
    @jax.jit
    def fit(x, y, weights):
        model, info = jp.fit(recipe, x, y, weights=weights, method=method)
        return model.predict_proba(x), info.status

    def exchanges(rows):
        program = fit.lower(*jp.shard(*overlapping(rows), mesh=mesh)).compile().as_text()
        assert not re.search("all-gather|all-to-all|collective-permute", program)
        sums = re.findall(r"= (.*) all-reduce\(", program)
        return {shape for each in sums for shape in re.findall(r"\[[\d,]*\]", each)}

    assert exchanges(80_000) == exchanges(320_000) != set()
    x, y = overlapping(40_000)
    p, status = fit(*jp.shard(x, y, mesh=mesh))
    assert status == 0
    assert_close(p, jp.fit(recipe, x, y)[0].predict_proba(x), 1e-2 if method else 1e-3)


@meshes
def test_arrays_placed_by_hand_with_labels_on_the_host(mesh):
    x, y = overlapping()
    labels = np.array(["u", "v", "w"])[y]
    placed = jax.device_put(x, NamedSharding(mesh, jax.P(mesh.axis_names[0])))
    with jax.set_mesh(mesh):
        model, _ = jp.fit(jp.logistic(), placed, labels, weights=1 + y)
        found = model.predict(placed)
    assert (found == jp.fit(jp.logistic(), x, labels, weights=1 + y)[0].predict(x)).all()


@meshes
@pytest.mark.parametrize("recipe", [jp.naive_bayes(), jp.logistic()], ids=repr)
def test_frames_and_text_labels(mesh, recipe):
    frame = (with_holes() if "bayes" in repr(recipe) else FRAME)[:119]
    y = np.array(["u", "v", "w"])[overlapping()[1][:119]]
    xs, ys, weights = jp.shard(frame, y, mesh=mesh)
    model, _ = jp.fit(recipe, xs, ys, weights=weights)
    expected = jp.fit(recipe, frame, y)[0].predict_proba(frame)
    assert_close(model.predict_proba(frame), expected, 1e-3)
    assert_close(np.asarray(model.predict_proba(xs))[:119], expected, 1e-3)


def test_em_with_missing_cells_resumes(tmp_path):
    x, _ = clusters(122)
    start = jp.initialize(jp.gmm(3), x)
    x[::7, 1] = np.nan
    xs, _, weights = jp.shard(x)
    for _ in range(2):
        model, _ = jp.fit(start, xs, weights=weights, checkpoint=tmp_path / "state")
        assert_close(model.means, jp.fit(start, x)[0].means, 1e-3)


@meshes
def test_a_derivative_counts_each_device_once(mesh):
    x, y = overlapping()

    def held_out(precision, x, y):
        model, _ = jp.fit(jp.logistic(classes=3), x, y, prior=jp.L2(precision))
        return jp.log_likelihood(model, x, y)

    slope = jax.jit(jax.grad(held_out))
    assert_close(slope(2.0, *jp.shard(x, y, mesh=mesh)[:2]), slope(2.0, x, y), rtol=1e-3)


def test_bad_shards_name_their_cause():
    x, y = overlapping()
    with pytest.raises(TypeError, match="keeps every row"):
        jp.fit(jp.kde(), jp.shard(x)[0])
    with pytest.raises(ValueError, match="column 0 varies by only"):
        jp.shard(x + 1e9)
    x[100, 1] = np.inf
    with pytest.raises(ValueError, match="infinite value.*column 1"):
        jp.fit(jp.lda(), *jp.shard(x, y)[:2])
