"""Class labels of any type, and the positions that stand for them in arrays."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxprob.numerics.tracing import is_traced, on_host

UNKNOWN, MISSING = -1, -2
_SCAN_ROWS = 2**20
_NUMERIC = "biuf"


@dataclasses.dataclass(frozen=True)
class Labels:
    """The classes in order. The dtype tells 0 and 1 from False and True in `jit`'s cache."""

    values: tuple[Any, ...]
    dtype: np.dtype

    @classmethod
    def declare(cls, classes: int | Iterable[Any]) -> "Labels":
        """Read a recipe's `classes=`: a count, or the labels in order."""
        if isinstance(classes, numbers.Integral):
            classes = range(classes)
        if not isinstance(classes, Iterable) or isinstance(classes, str | set | frozenset):
            raise TypeError(f"classes must be a count or the labels in order, not {classes!r}.")
        array = as_label_array(classes if hasattr(classes, "__array__") else list(classes))
        values = tuple(array.tolist())
        if array.ndim != 1 or len(set(values)) < max(2, len(values)):
            raise ValueError(f"classes must list at least two labels, each once; got {values}.")
        if any(map(is_missing, values)):
            raise ValueError(f"classes holds a missing label: {values}. Remove it.")
        return cls(values, array.dtype)

    @classmethod
    def positions(cls, count: int) -> "Labels":
        """Return the labels of a clustering."""
        return cls(tuple(range(count)), np.dtype(int))

    @classmethod
    def find(cls, y: np.ndarray, weights: np.ndarray | None) -> "Labels":
        """Return the sorted labels of the rows that have weight."""
        found: set[Any] = set()
        for start in range(0, len(y), _SCAN_ROWS):
            part = slice(start, start + _SCAN_ROWS)
            found.update(_distinct(y[part] if weights is None else y[part][weights[part] > 0]))
        present = [label for label in found if not is_missing(label)]
        return cls(tuple(sorted_labels(present)), y.dtype)

    @property
    def real(self) -> bool:
        """Whether y holds measurements. All rows then count as one class."""
        return self.values == (None,)

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        shown = ", ".join(map(repr, self.values[:10]))
        return f"[{shown}, ...]" if len(self) > 10 else f"[{shown}]"

    def position(self, label: Any) -> int:
        label = label.item() if hasattr(label, "item") else label
        if label not in self.values:
            raise ValueError(f"{label!r} is not one of the classes {self}.")
        return self.values.index(label)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return each label's position, or else `UNKNOWN` or `MISSING`."""
        if y.dtype.kind in "biu" and self._are_positions and len(y):
            if y.min() >= 0 and y.max() < len(self):
                return y
        if y.dtype.kind in _NUMERIC and self.dtype.kind in _NUMERIC:
            return np.where(y != y, np.int32(MISSING), search(np, self._array, y))
        positions = {label: position for position, label in enumerate(self.values)}
        codes = map(positions.get, y.tolist(), itertools.repeat(UNKNOWN))
        codes = np.fromiter(codes, np.int32, len(y))
        others = np.flatnonzero(codes == UNKNOWN)
        codes[others] = [MISSING if is_missing(label) else UNKNOWN for label in y[others].tolist()]
        return codes

    def encode_on_device(self, y: Array) -> Int[Array, " n"]:
        return jnp.where(y != y, MISSING, search(jnp, self._on_device("y"), y))

    def decode(self, positions: Any) -> Any:
        if is_traced(positions):
            return self._on_device("predict")[positions]
        if self._are_positions and self.dtype.kind in "iu" and np.ndim(positions):
            return on_host(positions).astype(self.dtype)
        return self._array[on_host(positions)]

    @functools.cached_property
    def _array(self) -> np.ndarray:
        return np.array(self.values, self.dtype)

    @functools.cached_property
    def _are_positions(self) -> bool:
        return self.values == tuple(range(len(self)))

    def _on_device(self, needed_by: str) -> Array:
        array = np.array(self.values)
        if array.dtype.kind not in _NUMERIC or _too_wide(array):
            raise TypeError(
                f"A traced {needed_by} needs classes that are numbers JAX can hold, not {self}. "
                "Use their positions as labels, or take the argmax of predict_proba."
            )
        return jnp.asarray(array)


@dataclasses.dataclass(frozen=True)
class CodedLabels:
    """Labels that JAX cannot hold, as their positions among `labels`, with NaN if missing."""

    codes: Array
    labels: Labels
    order: list[Any] | None

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """Return this process's labels."""
        codes = on_host(self.codes)
        labels, missing = self.labels.decode(np.nan_to_num(codes).astype(int)), np.isnan(codes)
        return np.where(missing, None, labels) if missing.any() else labels  # pyright: ignore


REAL = Labels((None,), np.dtype(float))


def as_label_array(labels: Any) -> np.ndarray:
    if isinstance(labels, np.ma.MaskedArray):
        labels = labels.tolist()  # which puts None where the mask is set
    array = np.asarray(labels)
    if array.dtype.kind == "U" and isinstance(labels, list | tuple) and array.ndim == 1:
        if not all(isinstance(label, str) for label in labels):
            return np.array(labels, object)  # NumPy would have turned numbers and NaN into text
    return array


def is_missing(label: Any) -> bool:
    # NaN differs from itself, and pandas' NA answers a comparison with NA.
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _distinct(y: np.ndarray) -> Iterable[Any]:
    if y.dtype.kind in "biu" and len(y) and y.min() >= 0 and y.max() < _SCAN_ROWS:
        return np.bincount(y.astype(int, copy=False)).nonzero()[0].astype(y.dtype).tolist()
    return (np.unique(y) if y.dtype.kind in _NUMERIC else y).tolist()


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    return sorted(labels, key=_sort_key)


def _sort_key(label: Any) -> tuple[str, Any]:
    return "" if isinstance(label, numbers.Real | np.bool_) else type(label).__name__, label


def search(xp: Any, classes: Any, y: Any) -> Any:
    """Return each value's position among `classes`, or `UNKNOWN`."""
    if classes.dtype.kind == y.dtype.kind == "f":  # 0.1 is one label in either precision
        narrower = min(classes.dtype, y.dtype, key=lambda dtype: dtype.itemsize)
        classes, y = classes.astype(narrower), y.astype(narrower)
    order = xp.argsort(classes)
    positions = order[xp.minimum(xp.searchsorted(classes[order], y), len(classes) - 1)]
    return xp.where(classes[positions] == y, positions, UNKNOWN).astype(xp.int32)


def _too_wide(array: np.ndarray) -> bool:
    narrowed = array.astype(jnp.result_type(array))
    return array.dtype.kind != "f" and (narrowed != array).any()
