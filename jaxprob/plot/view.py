"""A user's rows, seen along one or two of their columns."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxprob.data.columns import position
from jaxprob.data.compressed import Compressed
from jaxprob.data.labels import as_label_array
from jaxprob.data.matrix import read_table
from jaxprob.data.table import Table, name_column
from jaxprob.plot import style

_MARGIN, _MOST_POINTS = 0.08, 5000


class View(NamedTuple):
    table: Table
    columns: tuple[int, ...]

    @classmethod
    def of(cls, model: Any, x: Any, columns: Any, count: int) -> "View":
        """By default, take the first columns that hold numbers."""
        table = read_table(x, model.schema.names)
        cells = table.cells.dense() if isinstance(table.cells, Compressed) else table.cells
        table, width = dataclasses.replace(table, cells=np.asarray(cells, float)), cells.shape[1]
        if columns is None:
            chosen = [j for j in range(width) if j not in table.categories][:count]
        else:
            chosen = [position(column, table.names, width) for column in columns]
        if len(set(chosen)) != count or len(chosen) != count:
            raise ValueError(f"This figure needs {count} different columns of numbers from x.")
        return cls(table, tuple(chosen))

    @property
    def values(self) -> np.ndarray:
        return self.table.cells[:, self.columns]

    @property
    def names(self) -> list[str]:
        names = self.table.names
        return [style.text(f"x{j}" if names is None else names[j]) for j in self.columns]

    @property
    def shown_rows(self) -> slice:
        return slice(None, None, len(self.table.cells) // _MOST_POINTS + 1)

    def ticks(self, steps: int) -> list[np.ndarray]:
        """Return evenly spaced values that span each column, and a little more."""
        for column in set(self.columns) & set(self.table.categories):
            raise ValueError(f"In x, {name_column(column, self.table.names)} holds no numbers.")
        low, high = np.nanmin(self.values, 0), np.nanmax(self.values, 0)
        margins = _MARGIN * np.where(high > low, high - low, 1)
        return list(np.linspace(low - margins, high + margins, steps).T)

    def grid(self, steps: int) -> tuple[list[np.ndarray], Table]:
        """Return the ticks, and rows for all their pairs in which other columns are typical."""
        ticks, cells = self.ticks(steps), self.table.cells
        typical = np.nanquantile(cells, 0.5, axis=0, method="lower")
        for column in self.table.categories:
            own = cells[:, column]
            typical[column] = np.bincount(own[own == own].astype(int), minlength=1).argmax()
        rows = np.tile(typical, (steps ** len(ticks), 1))
        rows[:, self.columns] = np.stack(np.meshgrid(*ticks), -1).reshape(len(rows), -1)
        return ticks, dataclasses.replace(self.table, cells=rows)

    def label(self, ax: Axes) -> None:
        ax.set(**dict(zip(("xlabel", "ylabel"), self.names, strict=False)))

    def scatter(self, ax: Axes, model: Any, y: Any) -> list[Any]:
        """Draw the rows, grey if they have no label, and return each class's handle."""
        points, count = self.values[self.shown_rows], len(model.classes)
        codes = np.full(len(points), -1)
        if y is not None:
            if len(y) != len(self.values):
                raise ValueError(f"x has {len(self.values)} rows, but y has {len(y)}.")
            codes = model.schema.labels.encode(as_label_array(y)[self.shown_rows]).astype(int)
        size, plain = (
            np.clip(4000 / max(rows.sum(), 1), 4, 45) for rows in (codes >= 0, codes < 0)
        )
        ax.scatter(*points[codes < 0].T, s=plain / 2, color="0.55", linewidths=0)
        looks: dict[str, Any] = {"s": size, "edgecolors": "white", "linewidths": size / 50}
        return [
            ax.scatter(*points[codes == k].T, color=colour, marker=style.marker(k), **looks)
            for k, colour in zip(range(count), style.colours(count), strict=True)
        ]
