"""What a model knows of its data."""

import dataclasses
import functools

from jaxprob.data.columns import PATTERN, Group
from jaxprob.data.labels import Labels
from jaxprob.data.matrix import Names


@dataclasses.dataclass(frozen=True)
class Schema:
    """The classes and the columns. With no `groups`, all columns are real and never missing."""

    labels: Labels
    columns: int
    names: Names | None
    groups: tuple[Group, ...] = ()

    @property
    def is_table(self) -> bool:
        return bool(self.groups) and self.groups[0].kind == PATTERN

    @property
    def continuous(self) -> Group | None:
        """The columns that have units."""
        groups = self.groups or (Group("gaussian", range(self.columns)),)
        return groups[0] if groups[0].kind == "gaussian" else None

    @functools.cached_property
    def recoded(self) -> list[tuple[int, tuple[int, ...]]]:
        """The columns whose levels are replaced by their positions, with those levels."""
        return [
            (column, levels)
            for group in self.groups
            for column, levels in zip(group.columns, group.levels, strict=False)
            if isinstance(levels, tuple)
        ]
