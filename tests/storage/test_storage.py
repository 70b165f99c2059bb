"""Saved models open whole, and damaged files never do."""

import datetime
import json
import os
import pickle
import subprocess
import sys

import chex
import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxprob as jp
from jaxprob.storage import files
from jaxprob.storage.kinds import KINDS as CLASSES
from tests.conditional.test_networks import Probit
from tests.oracles import assert_close
from tests.storage.kinds import FOLDER, FRAME, KINDS, WORDS, X, Y, answers

pytestmark = pytest.mark.usefixtures("quick_compilation")
SAVED = sorted(FOLDER.glob("*/*.safetensors"))
SAMPLE = FOLDER / "version-1" / "frame_bayes.safetensors"

_ELSEWHERE = """
import pathlib, pickle, sys, jax, numpy as np, jaxprob as jp
from tests.storage.kinds import answers
jax.config.update("jax_disable_most_optimizations", True)
for path in pathlib.Path(sys.argv[1]).glob("*.model"):
    pickled, x, expected = pickle.loads(path.with_suffix(".pickle").read_bytes())
    for model in jp.load(path), pickled:
        np.testing.assert_array_equal(answers(model, x), expected, path.name)
    print(path.stem)
"""


def test_every_model_survives_a_new_process(tmp_path):
    for name, make in KINDS.items():
        model, x = make()
        jp.save(tmp_path / f"{name}.model", model)
        chex.assert_trees_all_equal(jp.load(tmp_path / f"{name}.model"), model)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps((model, x, answers(model, x))))
    command = [sys.executable, "-c", _ELSEWHERE, tmp_path]
    opened = subprocess.check_output(command, cwd=FOLDER.parents[2], text=True)
    assert sorted(opened.split()) == sorted(KINDS)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_files_open(path):
    kept = np.load(path.with_suffix(".npz"))
    assert_close(answers(jp.load(path), kept.get("x", FRAME[:8])), kept["answers"], 1e-4, 1e-5)


def test_the_kept_files_hold_every_model_and_class():
    assert {path.stem for path in SAVED} >= set(KINDS)
    contents = b"".join(path.read_bytes() for path in SAVED)
    assert [name for name in CLASSES if f'[\\"{name}\\"'.encode() not in contents] == []


@pytest.mark.parametrize(
    "labels",
    [[True, False], [0.5, np.inf], [b"a", b"b"], [datetime.date(2020, 1, d) for d in (1, 2)]],
)
def test_labels_keep_their_type(tmp_path, labels):
    model, _ = jp.fit(jp.lda(), X, np.array(labels)[Y % 2])
    jp.save(tmp_path / "model", model)
    np.testing.assert_array_equal(
        jp.load(tmp_path / "model").predict(X), model.predict(X), strict=True
    )


def test_a_float64_model_keeps_its_offsets_in_float32(tmp_path):
    with jax.enable_x64(True):
        model, _ = jp.fit(jp.naive_bayes(), FRAME, WORDS)
        expected = np.asarray(model.predict_proba(FRAME))
        jp.save(tmp_path / "model", model)
    assert_close(jp.load(tmp_path / "model").predict_proba(FRAME), expected)


def test_a_users_own_parts_come_from_like(tmp_path):
    module, blank = (eqx.nn.MLP(4, 1, 3, 1, key=jax.random.key(seed)) for seed in (0, 1))
    model = jp.initialize(jp.network(module, Probit()), X, Y > 0)
    jp.save(path := tmp_path / "model", model)
    for like in ((blank, Probit()), jp.network(blank, Probit()), model):
        assert_close(jp.load(path, like=like).predict_proba(X), model.predict_proba(X), 0)
    for like in (None, (eqx.nn.MLP(4, 1, 5, 1, key=jax.random.key(0)), Probit())):
        with pytest.raises(ValueError, match="your own 'MLP'.*like="):
            jp.load(path, like=like)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="descriptor"):
        jp.save(path, jp.Poisson(1.0))
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]


@settings(max_examples=400)
@given(data=st.data())
def test_any_damage_gives_the_clear_error(tmp_path_factory, data):
    whole = SAMPLE.read_bytes()
    start = data.draw(st.integers(0, len(whole) - 1))
    stop = data.draw(st.sampled_from([start + 1, start + 8, len(whole)]))
    damaged = whole[:start] + data.draw(st.binary(max_size=8)) + whole[stop:]
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(damaged)
    try:
        model = jp.load(path)
    except ValueError as error:
        assert "truncated or damaged" in str(error) or "newer" in str(error)  # noqa: PT017
    else:  # the change was none, or in the header's padding
        chex.assert_trees_all_equal(model, jp.load(SAMPLE))


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (None, "not a jaxprob model"),
        ({"version": 99}, "version 99, from a newer jaxprob"),
        ({"version": 1, "model": {"object": ["os.system", {}]}}, "not a jaxprob model"),
        ({"version": 1, "model": {"object": ["Poisson", {}]}}, "not a jaxprob model"),
        ({"version": 1, "model": 7}, "not a jaxprob model"),
    ],
)
def test_foreign_and_newer_files_are_refused(tmp_path, description, message):
    text, array = json.dumps(description), np.zeros(1)
    metadata = description and {"jaxprob": text, "sha256": files._digest(text, [array])}
    safetensors.numpy.save_file({"0": array}, tmp_path / "file", metadata)
    with pytest.raises(ValueError, match=message):
        jp.load(tmp_path / "file")
