"""All the code in the README, the manual, the examples and the notebooks runs."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import nbformat
import numpy as np
import optax
import pandas as pd
import pytest
from nbclient import NotebookClient
from sklearn.datasets import load_iris

import jaxprob as jp
from tests.test_reference import DATA

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def each(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: path.name)


def readers_names():
    """What the manual takes a reader to have at hand."""
    x, y = load_iris(return_X_y=True)
    rng = np.random.default_rng(0)
    columns = {"age": 10 * x[:, 0], "weight": 20 * x[:, 1], "north": x[:, 2], "east": x[:, 3]}
    counts = {"visits": rng.poisson(1 + y), "hour": rng.integers(24, size=150)}
    frame = pd.DataFrame(columns | counts | {"region": rng.choice(["a", "b"], 150)})
    batches = [(x[start::3], y[start::3]) for start in range(3)]
    modules = {"jp": jp, "jax": jax, "jnp": jnp, "np": np, "optax": optax, "eqx": eqx}
    return modules | {"x": x, "y": y, "frame": frame, "batches": batches, "key": jax.random.key(0)}


@pytest.mark.usefixtures("quick_compilation")
@each(PAGES)
def test_a_pages_code_runs_and_its_links_lead_somewhere(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = path.read_text(encoding="utf-8")
    names = {} if path.name == "README.md" else readers_names()
    for block in re.findall(r"(?ms)^```python\n(.*?)^```", text):
        exec(block, names)
    for target, heading in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```|`.*?`", "", text)
    ):
        page = path.parent / target if target else path
        assert page.exists()
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
            assert heading in [
                re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in titles
            ]


def test_the_reference_is_current():
    maker = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["page"]()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("quickstart", "shrinkage 1.0"),
        ("text_classifier", "['delivery']"),
        ("messy_frame", "plan=trial"),
        ("new_family", "BIC picks 2 shifts"),
        ("larger_than_memory", "plan=business"),
        ("several_devices", "stay split: P('rows'"),
        ("heart_disease", "famhist=Present"),
    ],
)
def test_an_example_runs(name, expected, tmp_path):
    if name == "heart_disease" and not DATA.is_dir():
        pytest.skip("no reference data beside the checkout")
    command = [
        sys.executable,
        ROOT / "examples" / f"{name}.py",
        DATA / "saheart.csv",
        tmp_path / "a.png",
    ]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    assert expected in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)


@each(ROOT.glob("notebooks/*.ipynb"))
def test_a_notebook_runs_and_its_claims_hold(path):
    notebook = nbformat.read(path, 4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    NotebookClient(notebook, timeout=1800).execute()
