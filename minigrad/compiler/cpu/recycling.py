"""Recycle large NumPy buffers.

The operating system hands out fresh memory a page at a time, which can cost more than the
arithmetic done in it. A buffer comes back here only once no array looks into it any more.
"""

import contextlib
import math
import weakref
from collections import deque

import numpy as np

SMALLEST = 1 << 16  # bytes; the C allocator recycles smaller blocks well enough
MOST_IDLE = 1 << 28  # bytes: with more than this waiting, and none that fits, all are freed
ALIGNMENT = 64  # a cache line, and the widest vector register


class _Lease(weakref.ref):
    """Watches the array that was handed out. Every later view keeps that alive."""

    __hash__ = object.__hash__  # an array has no hash
    memory: memoryview


_leases: set[_Lease] = set()
_ended: deque[_Lease] = deque()  # its `append` is the callback: in Python, one would swallow Ctrl-C
_idle: dict[int, list[memoryview]] = {}  # by size


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `numpy.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, aligned(size))


def aligned(size: int) -> np.ndarray:
    """At least so many bytes, from the start of a cache line."""
    grain = max(1 << max(size.bit_length() - 4, 0), ALIGNMENT)  # so that near sizes share
    memory = _take(-(-(size + 1) // grain) * grain)
    array = np.frombuffer(memory, np.uint8)
    if len(memory) <= MOST_IDLE:
        lease = _Lease(array, _ended.append)
        lease.memory = memory
        _leases.add(lease)
    return array


def _take(size: int) -> memoryview:
    with contextlib.suppress(IndexError):
        while lease := _ended.popleft():
            _leases.discard(lease)
            _idle.setdefault(len(lease.memory), []).append(lease.memory)
    with contextlib.suppress(LookupError):
        return _idle[size].pop()
    if sum(size * len(waiting) for size, waiting in list(_idle.items())) > MOST_IDLE:
        _idle.clear()
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size].data
