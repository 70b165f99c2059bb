"""A fit that is stopped and resumed ends where an undisturbed one does."""

import signal
import subprocess
import sys

import chex
import numpy as np
import pytest

import jaxprob as jp
from tests.oracles import assert_close, clusters

# No quick_compilation here: unoptimised, a loop that writes checkpoints rounds differently.
X, Y = clusters(2400, gap=2.0)


class Failing:
    """Twelve batches, which fail once so many have been read."""

    def __init__(self, lasting=np.inf, error=OSError):
        self.lasting, self.error, self.read = lasting, error, 0

    def __iter__(self):
        for batch in zip(np.split(X, 12), np.split(Y, 12), strict=True):
            if self.read >= self.lasting:
                raise self.error("the disk is gone")
            self.read += 1
            yield batch


@pytest.mark.parametrize(
    ("recipe", "method", "error"),
    [
        (jp.qda(), None, OSError),
        (jp.logistic(), jp.Newton(), KeyboardInterrupt),
        (jp.logistic(), jp.FullBatch(), OSError),
        (jp.mlp(4), jp.Minibatch(validation=0.2, patience=3), OSError),
        (jp.mda(2), jp.EM(restarts=2, tol=1e-5), OSError),
    ],
)
def test_a_failing_source_loses_only_the_last_step(tmp_path, recipe, method, error):
    def fit(source, **options):
        return jp.fit(recipe, jp.Batches(source), method=method, **options)

    expected = fit(whole := Failing())
    with pytest.raises(error, match="disk is gone"):
        fit(Failing(whole.read * 3 // 4, error), checkpoint=tmp_path / "state")
    assert (tmp_path / "state").exists()
    chex.assert_trees_all_close(
        fit(rest := Failing(), checkpoint=tmp_path / "state"), expected, atol=1e-5, rtol=1e-5
    )
    assert rest.read < whole.read or method is None


_KILLED = """
import os, signal, sys, numpy as np, jaxprob as jp
from jaxprob.fitting.checkpoint import Checkpoint

def write_and_die(self, write=Checkpoint.write):
    write(self)
    os.kill(os.getpid(), signal.SIGKILL)

Checkpoint.write = write_and_die
jp.fit(jp.logistic(), np.load(sys.argv[1]), np.arange(2400) % 3, checkpoint=sys.argv[2])
"""


def test_a_killed_fit_resumes_in_another_process(tmp_path):
    y = np.arange(2400) % 3
    np.save(tmp_path / "x.npy", x := X + y[:, None])
    ended = subprocess.run([sys.executable, "-c", _KILLED, tmp_path / "x.npy", tmp_path / "state"])
    assert ended.returncode == -signal.SIGKILL
    model, info = jp.fit(jp.logistic(), x, y, checkpoint=tmp_path / "state")
    expected, best = jp.fit(jp.logistic(), x, y)
    assert_close(model.coefficients, expected.coefficients, 1e-5)
    assert_close(info.history, best.history, rtol=1e-6)


def test_another_fits_file_is_refused_and_kept(tmp_path):
    jp.fit(jp.logistic(), X, Y, checkpoint=(path := tmp_path / "state"))
    kept = path.read_bytes()
    for recipe, changes in [
        (jp.logistic(), {"x": X + (np.arange(2400) == 101)[:, None]}),
        (jp.logistic(), {"prior": jp.L2(1.0)}),
        (jp.logistic(), {"weights": 1 + Y}),
        (jp.ordinal(), {}),
    ]:
        with pytest.raises(ValueError, match="not a checkpoint of this fit"):
            jp.fit(recipe, **{"x": X, "y": Y} | changes, checkpoint=path)
    assert path.read_bytes() == kept


@pytest.mark.parametrize(("recipe", "method"), [(jp.logistic(), jp.Newton), (jp.mda(1), jp.EM)])
def test_a_fit_goes_on_with_more_steps(tmp_path, recipe, method):
    y = np.where(np.arange(2400) % 9 > 0, np.nan, Y) if method is jp.EM else Y
    with pytest.warns(jp.FitWarning, match="did not converge"):
        jp.fit(recipe, X, y, method=method(max_steps=2), checkpoint=tmp_path / "state")
    model, _ = jp.fit(recipe, X, y, method=method(), checkpoint=tmp_path / "state")
    assert_close(model.predict_proba(X), jp.fit(recipe, X, y)[0].predict_proba(X), 1e-3)


def test_a_changed_batch_is_refused_by_a_closed_form(tmp_path):
    jp.fit(jp.lda(), jp.Batches([(X, Y), (X, Y)]), checkpoint=tmp_path / "state")
    for batches in ([(X, Y), (X + 1, Y)], [(X, Y)]):
        with pytest.raises(ValueError, match="not a checkpoint of this fit"):
            jp.fit(jp.lda(), jp.Batches(batches), checkpoint=tmp_path / "state")
