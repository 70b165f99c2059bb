"""Host arrays that JAX can read in place."""

import math

import numpy as np

ALIGNMENT = 64  # JAX reads a NumPy array in place only if it starts on such a boundary
CHEAP_TO_COPY = 2**16


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size < CHEAP_TO_COPY:
        return np.empty(shape, dtype)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)
