"""Between a table and a schema: finding a new model's columns, and reading those of an old one."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxprob.data import factors
from jaxprob.data.columns import PATTERN, Declaration
from jaxprob.data.compressed import Compressed
from jaxprob.data.factors import UNSEEN, Factor
from jaxprob.data.schema import Schema
from jaxprob.data.table import Table, name_column

# From a factor's place among the factors, and its count of levels, to how many get no indicator.
Dropping = Callable[[int, int], int]


def find_factors(
    table: Table, weights: np.ndarray | None, columns: Declaration | None, dropping: Dropping | None
) -> tuple[Factor, ...]:
    """Return the columns of categories that a model can take as such."""
    found: list[Factor] = []
    kinds = columns.kinds_of(table) if columns and table.categories else {}
    for column, categories in table.categories.items():
        name, kind = name_column(column, table.names), kinds.get(column)
        # Whole numbers can be levels as they are.
        whole = categories.numeric and all(value % 1 == 0 for value in categories.values)
        coded = kind == "bernoulli" or (kind in ("categorical", PATTERN) and not whole)
        if dropping is None and not coded:
            continue
        levels = factors.seen_levels(table, column, weights)
        levels = levels if columns is None else columns.words_of(column, table) or levels
        if not categories.declared and (columns is None or not columns.names_kind(column, table)):
            factors.refuse_measurements(levels, name)
        if kind == "bernoulli" and len(levels) > 2:
            raise ValueError(f"In x, {name} has {len(levels)} levels, but a Bernoulli one has two.")
        if kind != "bernoulli" or not whole:
            dropped = None if dropping is None else dropping(len(found), len(levels))
            found.append(Factor(column, levels, dropped and min(dropped, len(levels) - 1)))
    return tuple(found)


def match(table: Table, schema: Schema, weights: Any, strict: bool) -> Any:
    """Return the numbers that a model sees. If `strict`, refuse a level that it never saw."""
    cells = table.cells
    if cells.shape[1] != schema.given_columns:
        raise ValueError(
            f"x has {cells.shape[1]} columns, but the model has {schema.given_columns}. "
            "Give the columns that it was fitted on, in the same order."
        )
    if not schema.factors and not table.categories:
        return cells
    if isinstance(cells, Compressed):
        return match(Table(cells.dense()), schema, weights, strict)
    factors.refuse_many_indicators(schema.factors, len(cells), schema.names)
    coded = {factor.column: factor for factor in schema.factors}
    binary = {j for group in schema.groups if group.kind == "bernoulli" for j in group.columns}

    def convert(column: int) -> Any:
        if (factor := coded.get(column)) is None:
            plain = column not in table.categories
            return (cells[:, column] if plain else factors.as_plain_numbers(table, column))[None]
        name = name_column(column, schema.names)
        positions = factor.positions(table, name)
        if isinstance(positions, np.ndarray) and strict:
            factor.refuse_unseen(table, positions, weights, name)
        if isinstance(positions, np.ndarray) and column in binary:
            positions = np.where(positions == UNSEEN, np.nan, positions)
        return factor.encoded(positions)

    xp: Any = np if isinstance(cells, np.ndarray) else jnp
    return xp.concatenate([convert(column) for column in range(cells.shape[1])]).T
