"""Arrays that touch an unreadable page, so that an access past their end kills the test."""

import ctypes
import math
import mmap

import numpy as np

_libc = ctypes.CDLL(None)


def empty(shape, dtype, at_end=True):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + room):
        assert (
            _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + guard), ctypes.c_size_t(mmap.PAGESIZE), 0)
            == 0
        )
    start = mmap.PAGESIZE + (room - size if at_end else 0)
    memory[start : start + size] = 0xFF  # NaN, which shows up any element that is never written
    return memory[start : start + size].view(dtype).reshape(shape)


def copy(array, at_end=True):
    if array is None:
        return None
    result = empty(array.shape, array.dtype, at_end)
    result[...] = array
    return result
