"""Recycle large NumPy buffers.

The operating system hands out fresh memory a page at a time, which can cost more than the
arithmetic done in it. A buffer comes back here only once no array looks into it any more.
"""

import math
import weakref
from collections import deque

import numpy as np

SMALLEST = 1 << 17  # bytes; the C allocator recycles smaller blocks well enough
MOST_IDLE = 1 << 28  # bytes kept waiting, at most
ALIGNMENT = 64  # a cache line, and the widest vector register

_idle: dict[int, deque[memoryview]] = {}


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `numpy.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= MOST_IDLE:
        return np.empty(shape, dtype)
    grain = 1 << (size.bit_length() - 3)  # four sizes to each doubling, so that near sizes share
    memory = _take(-(-size // grain) * grain)
    lease = np.frombuffer(
        memory, dtype, size // dtype.itemsize
    )  # every later view keeps this array alive
    weakref.finalize(lease, _give_back, memory).atexit = False
    return lease.reshape(shape)


def _take(size: int) -> memoryview:
    try:
        return _idle[size].pop()
    except (KeyError, IndexError):
        block = np.empty(size + ALIGNMENT, np.uint8)
        start = -block.ctypes.data % ALIGNMENT
        return block[start : start + size].data


def _give_back(memory: memoryview) -> None:
    if sum(size * len(waiting) for size, waiting in list(_idle.items())) > MOST_IDLE:
        _idle.clear()
    _idle.setdefault(len(memory), deque()).append(memory)
