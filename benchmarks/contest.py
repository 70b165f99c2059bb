"""What a workload is."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd


class Contest(NamedTuple):
    """`shortfall(ours, theirs)` is above 1 if the answers differ by more than is allowed."""

    ours: Callable
    peers: dict[str, Callable]
    shortfall: Callable


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    contest: Callable
    rows: int
    columns: int
    classes: int
    target: float = 2
    form: str = "float32"

    def vary(self, **changes):
        return dataclasses.replace(self, target=2, **changes)

    def data(self, make):
        """Return x as we get it, x as the peers do, y and the weights."""
        x, y = make(self.rows, self.columns, self.classes)
        if self.form in ("float64", "x64"):
            x = x.astype(float)
        if self.form == "frame":
            x = pd.DataFrame(x).add_prefix("x")
        weights = np.random.default_rng(1).uniform(0.5, 1.5, len(y)).astype(np.float32)
        ours = jax.device_put(x) if self.form == "device" else x
        return ours, x, y, weights if self.form == "weights" else None


def sklearn_fit(estimator, **options):
    def fit(x, y, weights):
        weighting = {} if weights is None else {"sample_weight": weights}
        return estimator(**options).fit(x, y, **weighting)

    return fit


def disagreement(ours, theirs):
    return np.abs(np.asarray(ours) - np.asarray(theirs)).max() / 1e-3
