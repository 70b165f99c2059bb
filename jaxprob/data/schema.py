"""What a model knows of its data."""

import dataclasses
import functools

import numpy as np

from jaxprob.data.columns import CONTINUOUS, JOINT_KDE, PATTERN, Group
from jaxprob.data.factors import Factor
from jaxprob.data.labels import Labels
from jaxprob.data.table import Names


@dataclasses.dataclass(frozen=True)
class Schema:
    """The classes and the columns. With no `groups`, all columns are real and modelled jointly.

    `names` and `factors` refer to the columns that a user gives, and `library` to their frame.
    All else refers to the columns that the model sees, in which a factor may take several.
    """

    labels: Labels
    columns: int
    names: Names | None
    groups: tuple[Group, ...] = ()
    factors: tuple[Factor, ...] = ()
    library: str | None = None

    @functools.cached_property
    def given_columns(self) -> int:
        return self.columns - sum(factor.width - 1 for factor in self.factors)

    @property
    def column_names(self) -> Names:
        given = self.names or tuple(f"x{column}" for column in range(self.given_columns))
        own = {factor.column: factor.names(given[factor.column]) for factor in self.factors}
        return tuple(each for j, name in enumerate(given) for each in own.get(j, [name]))

    @property
    def shown_names(self) -> Names | None:
        """The names for a message, if positions will not do."""
        return self.column_names if self.names or self.columns != self.given_columns else None

    @property
    def counts_tokens(self) -> bool:
        """Whether a cell of 0 needs no work, so that x can stay sparse."""
        return len(self.groups) == 1 and self.groups[0].kind in ("multinomial", "bernoulli")

    def decoded(self, values: np.ndarray) -> list[np.ndarray]:
        """Return a generative model's columns, with levels in place of their positions."""
        columns = list(values.T)
        for factor in self.factors:
            codes = np.nan_to_num(columns[factor.column]).round().astype(int)
            columns[factor.column] = np.array(factor.levels, object).take(codes, mode="clip")
        return columns

    @property
    def is_table(self) -> bool:
        return bool(self.groups) and self.groups[0].kind == PATTERN

    @property
    def kinds(self) -> set[str]:
        return {group.kind for group in self.groups}

    @property
    def has_kernels(self) -> bool:
        return not self.kinds.isdisjoint(("kde", JOINT_KDE))

    @property
    def continuous(self) -> Group | None:
        """The columns that have units."""
        groups = self.groups or (Group("gaussian", range(self.columns)),)
        found = [group for group in groups if group.kind in CONTINUOUS]
        if len(found) > 1:
            return Group("gaussian", tuple(column for group in found for column in group.columns))
        return found[0] if found else None

    @functools.cached_property
    def recoded(self) -> list[tuple[int, tuple[int, ...]]]:
        """The columns whose levels are replaced by their positions, with those levels."""
        return [
            (column, levels)
            for group in self.groups
            for column, levels in zip(group.columns, group.levels, strict=False)
            if isinstance(levels, tuple)
        ]
