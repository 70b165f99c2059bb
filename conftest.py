"""Set-up shared by the tests and by the examples in docstrings."""

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from hypothesis import settings
from sklearn.datasets import load_iris

import jaxprob as jp

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _docstring_names(doctest_namespace):
    x, y = load_iris(return_X_y=True)
    doctest_namespace.update(jp=jp, jax=jax, jnp=jnp, np=np, x=x, y=y)


@pytest.fixture(autouse=True, scope="session")
def _shared_compilations(tmp_path_factory, worker_id):
    """Let workers and modules reuse each other's compilations, for this run only."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "compiled"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(autouse=True, scope="module")
def _release_compilations():
    """Each compiled program holds memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def quick_compilation():
    """Skip the optimiser, for modules that compile many programs and run each briefly."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param
