"""Numbers by which compiled code knows objects on the host, so that a new one compiles nothing."""

import itertools
import weakref
from typing import Any

import numpy as np

_OBJECTS: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()


def new_handle(held: Any) -> int:
    """The number holds for as long as the object lives."""
    _OBJECTS[number := next(_NUMBERS)] = held
    return number


def object_of(handle: Any) -> Any:
    return _OBJECTS[np.asarray(handle).item()]
