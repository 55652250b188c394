"""Arrays that JAX reads in place."""

import numpy as np


def aligned(shape: int | tuple[int, ...], dtype: type = float) -> np.ndarray:
    """Zeros that start on a 64-byte boundary, which JAX reads in place and does not copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray, dtype: type = float) -> np.ndarray:
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy
