"""Filling in missing cells."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxprob.classifier import Scorer
from jaxprob.data.blocks import Block
from jaxprob.data.boundary import Data, read
from jaxprob.data.matrix import filled_in
from jaxprob.data.rows import DeviceRows
from jaxprob.data.sources import in_one_place
from jaxprob.generative.gaussian_gaps import gap_block
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.tracing import is_traced, under_transformation


def impute(model: Mixture, x: Any, y: Any = None, *, key: PRNGKeyArray | None = None) -> Any:
    """Return x with each missing cell at its mean given the rest of its row, and any label.

    With a `key`, a row's missing cells are drawn together instead. A categorical column has no
    mean, and gets its most probable level. The other cells, and the type of x, are kept.

    >>> model, _ = jp.fit(jp.gmm(2), x)
    >>> jp.impute(model, np.array([[5.0, 3.4, np.nan, 0.2]])).round(1)
    array([[5. , 3.4, 1.4, 0.2]])
    """
    if not isinstance(model, Mixture):
        raise TypeError(f"impute takes a fitted generative model, not {type(model).__name__}.")
    model.refuse_batch()
    in_one_place(x, "impute")
    data = read(x, y, None, model.schema)
    data.allows_gaps = data.allows_hidden = True
    if under_transformation() or not isinstance(data.x, np.ndarray):
        filled = jnp.where(jnp.isnan(data.x), model.units.restore(_fill(model, data, key)), data.x)
        return filled_in(x, data.x, filled, model.schema)
    data.check_values()
    before = data.x
    filled = data.x.astype(data.x.dtype if data.x.dtype.kind == "f" else float)
    rows = np.flatnonzero(np.isnan(filled).any(1))
    if len(rows):
        gaps = np.isnan(filled[rows]).sum(1)
        rows = rows[np.argsort(gaps, kind="stable")]  # like rows are faster together
        data.x, data.y = filled[rows], None if y is None else data.y[rows]
        cells = model.units.restore_on_host(np.asarray(_fill(model, data, key))[: len(rows)])
        filled[rows] = np.where(np.isnan(data.x), cells, data.x)
    return filled_in(x, before, filled, model.schema)


def _fill(model: Mixture, data: Data, key: PRNGKeyArray | None) -> Float[Array, "n d"]:
    scorer = model.allowing_gaps(model.posterior().replace(members=None), data)
    filled, failed = _fill_rows(model, scorer, data.rows(model.units).resident(), key, data.gaps())
    if not is_traced(failed) and failed:
        raise data.blame()
    return filled


@jax.jit(static_argnums=4)
def _fill_rows(model: Mixture, scorer: Any, rows: DeviceRows, key: Any, gaps: int) -> tuple:
    correlated = gap_block(model.members.count * model.schema.columns, gaps)
    block = model.scoring_block if model.schema.groups else correlated
    return rows.map(functools.partial(_fill_block, gaps), model, scorer, key, block=block)


def _fill_block(gaps: int, model: Mixture, scorer: Scorer, key: Any, block: Block) -> tuple:
    value, shares = model.members.assign(scorer(block.x), jnp.zeros(model.members.count), block)
    if key is not None:
        component_key, key = jax.random.split(jax.random.fold_in(key, block.start))
        drawn = jax.random.categorical(component_key, jnp.log(shares), axis=0)
        shares = jax.nn.one_hot(drawn, len(shares), axis=0)
    return model.components.fill(block.x, shares, gaps, key), jnp.isnan(value).astype(int)
