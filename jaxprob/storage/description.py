"""A model as JSON and a list of arrays, and back. Nothing that a description names is imported."""

import dataclasses
import datetime
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxprob.conditional.networks import Wrapped
from jaxprob.data.units import Units
from jaxprob.numerics.tracing import float_type
from jaxprob.storage.kinds import KINDS

# Each kind of plain value, with the way to its JSON and the way back.
_VALUES: dict[str, tuple[type, Callable, Callable]] = {
    "float": (float, repr, float),
    "range": (range, lambda own: [own.start, own.stop], lambda ends: range(*ends)),
    "dtype": (np.dtype, lambda own: own.str if own.kind != "T" else "O", np.dtype),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, lambda own: own.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "set": (frozenset, sorted, frozenset),
}


class NeedsTemplateError(ValueError):
    """A file holds a user's own code, and `like=` does not supply it."""


@dataclasses.dataclass
class Writer:
    """Describes a tree, and gathers its `arrays` and the parts that are a user's `own`."""

    arrays: list[np.ndarray] = dataclasses.field(default_factory=list)
    own: list[Any] = dataclasses.field(default_factory=list)

    def describe(self, node: Any) -> Any:
        node = node.item() if isinstance(node, np.generic) else node
        if (
            node is None
            or type(node) in (bool, int, str)
            or (type(node) is float and math.isfinite(node))
        ):
            return node
        if eqx.is_array(node):
            self.arrays.append(np.asarray(node, order="C"))
            return {"array": len(self.arrays) - 1}
        if isinstance(node, list | tuple) and not hasattr(node, "_fields"):
            return list(map(self.describe, node))
        if KINDS.get(name := type(node).__name__) is type(node):
            fields = {field: self.describe(getattr(node, field)) for field in _fields(type(node))}
            return {"object": [name, fields]}
        if isinstance(node, Wrapped):
            return {"network": [self.describe(node.module), node.free]}
        for tag, (kind, encode, _) in _VALUES.items():
            if isinstance(node, kind):
                return {tag: encode(node)}
        if not (callable(node) or isinstance(node, eqx.Module)):
            raise TypeError(
                f"The model holds {node!r}, a {name}, which cannot be saved. Use labels and "
                "column names that are numbers, text or dates."
            )
        self.own.append(node)
        return {"own": [_name(node), list(map(self.describe, _arrays(node)))]}


@dataclasses.dataclass
class Reader:
    """Builds what a `Writer` described, taking a user's own parts from those in `own`."""

    arrays: list[np.ndarray]
    own: list[Any]

    def build(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.build, node))
        if not isinstance(node, dict):
            return node
        ((tag, body),) = node.items()
        match tag:
            case "array":
                return _in_working_precision(self.arrays[body])
            case "object":
                return self._object(KINDS[body[0]], body[1])
            case "network":
                return Wrapped.of(self.build(body[0]), None).replace(free=tuple(body[1]))
            case "own":
                return self._users(body[0], self.build(body[1]))
        return _VALUES[tag][2](body)

    def _object(self, kind: Any, described: dict[str, Any]) -> Any:
        if set(described) != set(_fields(kind)):
            raise ValueError(f"a {kind.__name__} has the fields {list(described)}")
        fields = {name: self.build(described[name]) for name in _fields(kind)}
        if issubclass(kind, tuple):
            return kind(**fields)
        if kind is Units:  # a float64 origin needs both of the two floats that hold it
            high, low = self.arrays[described["origin"]["array"]].astype(float).swapaxes(0, -2)
            rounded = high.astype(float_type())
            origin = np.stack([rounded, (high - rounded) + low]).swapaxes(0, -2)
            fields["origin"] = _in_working_precision(origin)
        built = object.__new__(kind)  # a constructor takes a user's arguments, not the fields
        for name, value in fields.items():
            object.__setattr__(built, name, value)
        return built

    def _users(self, name: str, arrays: tuple[Any, ...]) -> Any:
        shapes = [each.shape for each in arrays]
        for template in self.own:
            if _name(template) == name and [each.shape for each in _arrays(template)] == shapes:
                own, rest = eqx.partition(template, eqx.is_array)
                return eqx.combine(jax.tree.structure(own).unflatten(arrays), rest)
        raise NeedsTemplateError(
            f"The file holds your own {name!r}, with arrays of shapes {shapes}. Give load such a "
            "one, or a model that has it, as like=."
        )


def _fields(kind: Any) -> list[str]:
    return list(getattr(kind, "_fields", None) or (each.name for each in dataclasses.fields(kind)))


def _name(node: Any) -> str:
    return getattr(node, "__name__", type(node).__name__)


def _arrays(node: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(node) if eqx.is_array(leaf)]


def _in_working_precision(array: np.ndarray) -> jax.Array:
    if array.dtype not in (np.float32, np.float64):
        return jnp.asarray(array)
    if np.abs(array[np.isfinite(array)]).max(initial=0) > np.finfo(float_type()).max:
        raise OverflowError("The model has values beyond float32. Turn on jax_enable_x64.")
    return jax.device_put(array.astype(float_type()))
