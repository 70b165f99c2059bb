"""Models and their info, as text and in a notebook."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxprob as jp
from tests.oracles import overlapping
from tests.storage.kinds import FOLDER

pytestmark = pytest.mark.usefixtures("quick_compilation")
X, Y = overlapping()


@pytest.mark.parametrize(
    "path", sorted((FOLDER / "version-1").glob("*.safetensors")), ids=lambda path: path.stem
)
def test_every_model_prints_a_few_lines(path):
    model = jp.load(path)
    if isinstance(model, jp.Mixture | jp.Conditional):
        assert 3 < len(str(model).splitlines()) < 9
        assert "<table>" in model._repr_html_()
        assert all(type(model).__name__ in repr(half) for half in jp.partition(model))
    else:
        assert "Poisson" in repr(model)


def test_users_text_stays_text():
    frame = pd.DataFrame(X, columns=["<script>", "a\nb", "c" * 500, "d"])
    model, info = jp.fit(jp.lda(), frame, np.array(["<b>", "&", "c"])[Y])
    assert "&lt;script&gt;" in model._repr_html_()
    assert "<b>" not in model._repr_html_()
    assert [len(line) < 100 for line in str(model).splitlines()] == [True] * 5
    assert str(info).split()[:5] == ["Info", "status", "OK", "converged", "True"]


def test_batches_and_tracers_print():
    def fit(weights):
        found = jp.fit(jp.lda(), X, Y, weights=weights)
        assert "Mixture" in repr(found)
        return found

    assert "2 OK, 1 TOO_FEW_ROWS" in repr(jax.vmap(fit)(np.outer([1.0, 2, 0], Y + 1)))


def test_a_recipe_prints_as_its_call():
    assert repr(jp.gmm(3, covariance="diag")) == "gmm(3, covariance='diag')"
