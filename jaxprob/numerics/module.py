"""The base class of every pytree in the library."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax

M = TypeVar("M", bound="Module")
T = TypeVar("T")


class Module(eqx.Module):
    """An Equinox module with plain attribute look-up, and room for cached values."""

    # Anything but fields in `__dict__` would change the tree's structure.
    __slots__ = ("_cache",)
    # Equinox builds a pytree at each method look-up, which takes longer than a small prediction.
    __getattribute__ = object.__getattribute__

    def __getstate__(self) -> dict[str, Any]:
        """Give the fields alone, so that copies and pickles leave cached values behind."""
        return vars(self)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def cached(method: Callable[[M], T]) -> Callable[[M], T]:
    """Run a method only once for each module."""

    @functools.wraps(method)
    def look_up(module: M) -> T:
        cache = getattr(module, "_cache", {})
        if method not in cache:
            object.__setattr__(module, "_cache", cache)
            cache[method] = method(module)
        return cache[method]

    return look_up


def replace_all(tree: T, kind: type[Module], **changes: Any) -> T:
    """Change some fields of every module of a kind, wherever it is in a pytree."""

    def change(node: Any) -> Any:
        return node.replace(**changes) if isinstance(node, kind) else node

    return jax.tree.map(change, tree, is_leaf=lambda node: isinstance(node, kind))
