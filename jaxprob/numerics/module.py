"""The base class of every pytree in the library."""

import copy
import dataclasses
from typing import Any, Self

import equinox as eqx


class Module(eqx.Module):
    """An Equinox module with plain attribute look-up."""

    # Equinox builds a pytree at each method look-up, which takes longer than a small prediction.
    __getattribute__ = object.__getattribute__

    def __getstate__(self) -> dict[str, Any]:
        """Give the fields alone, so that copies and pickles leave cached values behind."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed
