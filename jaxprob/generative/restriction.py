"""A mixture's marginal over some columns, and its conditional on others."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.data.boundary import read
from jaxprob.data.columns import position
from jaxprob.data.schema import Schema
from jaxprob.numerics.tracing import is_traced
from jaxprob.priors import Floor, as_tuple, combine


def marginal(model: Any, columns: Any) -> Any:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    return _restrict(model, _positions(model.schema, columns), None)


def conditional(model: Any, given: Mapping[Any, Any], row: Any) -> Any:
    """Restrict a model whose proportions already take the row into account."""
    fixed = _positions(model.schema, given.keys())
    kept = tuple(column for column in range(model.schema.columns) if column not in fixed)
    if not kept:
        raise ValueError("given holds every column, which leaves none. Use predict_proba.")
    return _restrict(model, kept, read(row, None, None, model.schema).rows(model.units).resident())


def read_row(schema: Schema, given: Mapping[Any, Any]) -> Any:
    """Return one row, with NaN in the columns that are not given."""
    if not hasattr(given, "items"):
        raise TypeError(f"given must map columns to values, such as {{0: 1.5}}; got {given!r}.")
    given = dict(given.items())
    if any(map(np.ndim, given.values())):
        raise ValueError("given must hold one value for each column. For many, use jax.vmap.")
    cells = dict(zip(_positions(schema, given), given.values(), strict=True))
    row = [[cells.get(column, np.nan) for column in range(schema.columns)]]
    return jnp.array(row, float) if any(map(is_traced, cells.values())) else np.array(row, object)


def _positions(schema: Schema, columns: Any) -> tuple[int, ...]:
    columns = [column.item() if hasattr(column, "item") else column for column in columns]
    if any(isinstance(column, bool) for column in columns):
        raise TypeError("Give columns by position or name, not as a mask.")
    found = tuple(position(column, schema.names, schema.columns) for column in columns)
    if len(set(found)) < max(len(found), 1):
        raise ValueError(f"Give at least one column, and each only once; got {columns}.")
    return found


@jax.jit(static_argnums=1)
def _restrict(model: Any, kept: tuple[int, ...], given: Any) -> Any:
    schema, columns = model.schema, np.array(kept)
    if given is None:
        components = model.components.keep(columns)
    else:
        components = model.components.given(given.whole().x[0], columns)
    gaussian = schema.groups[0].restricted(kept)[0] if schema.groups else columns
    prior = [
        jax.tree.map(lambda leaf: leaf[gaussian], each) if isinstance(each, Floor) else each
        for each in as_tuple(model.prior)
    ]
    schema = dataclasses.replace(
        schema,
        columns=len(kept),
        names=schema.names and tuple(schema.names[column] for column in kept),
        factors=tuple(
            dataclasses.replace(factor, column=kept.index(factor.column))
            for factor in schema.factors
            if factor.column in kept
        ),
        groups=tuple(filter(None, (group.restricted(kept)[1] for group in schema.groups))),
    )
    units = model.units.keep(columns)
    model = model.replace(components=components, schema=schema, units=units)
    return model.replace(prior=combine(*filter(model.is_reached_by, prior)))
