"""Rough costs of a linear fit's parts, in multiply-adds at a matrix product's speed."""

from typing import NamedTuple

_HESSIAN_ROWS_PER_COLUMN = 64
_SMALLEST_SAMPLE = 2048


class Size(NamedTuple):
    """`columns` includes the intercept. `sparse` rows never give a matrix of columns."""

    rows: int
    columns: int
    classes: int
    sparse: bool = False

    @property
    def parameters(self) -> int:
        return self.columns * (self.classes - 1)

    @property
    def gradient(self) -> float:
        outputs = 1 if self.classes == 2 else self.classes
        return self.rows * (self.columns * (16 + 2 * outputs) + 150.0 * outputs) + 2e5

    @property
    def hessian(self) -> float:
        pairs = self.classes * (self.classes - 1) / 2
        return self.rows * pairs * self.columns * (self.columns + 20) + factoring(self.parameters)

    @property
    def covariance(self) -> float:
        return self._replace(classes=2).hessian

    def sampled(self, rows_per_column: int = _HESSIAN_ROWS_PER_COLUMN) -> "Size":
        """Return the size of a sample that gives the curvature well, or this one if it is near."""
        rows = max(rows_per_column * self.columns, _SMALLEST_SAMPLE)
        return self._replace(rows=rows) if 4 * rows <= self.rows and not self.sparse else self

    @property
    def favours_newton(self) -> bool:
        """L-BFGS takes some tens more gradients than Newton, and a second more to compile."""
        cheap = self.parameters <= 64 or self.sampled().hessian <= 8 * self.gradient + 1e8
        return cheap and not self.sparse

    def can_whiten(self, most_columns: int = 4096) -> bool:
        return self.columns <= min(self.rows, most_columns) and not self.sparse


def factoring(size: int) -> float:
    return size**2 * (2.0 * size + 300)
