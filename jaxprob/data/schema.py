"""What a model knows of its data."""

import dataclasses
import functools

from jaxprob.data.columns import CONTINUOUS, JOINT_KDE, PATTERN, Group
from jaxprob.data.labels import Labels
from jaxprob.data.matrix import Names


@dataclasses.dataclass(frozen=True)
class Schema:
    """The classes and the columns. With no `groups`, all columns are real and modelled jointly."""

    labels: Labels
    columns: int
    names: Names | None
    groups: tuple[Group, ...] = ()

    @property
    def column_names(self) -> Names:
        return self.names or tuple(f"x{column}" for column in range(self.columns))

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
