"""Build a model without its memory, to find out how large it would be."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

sizing = ContextVar("sizing", default=False)


@contextmanager
def shapes_only() -> Iterator[None]:
    """Inside it, `zeros`, `ones`, `rand` and `randn` take no room, and hold no values."""
    token = sizing.set(True)
    try:
        yield
    finally:
        sizing.reset(token)


class Hollow(np.ndarray):
    """An array that has a shape but takes no memory. Elementwise arithmetic gives another."""

    def __new__(cls, shape: tuple, dtype: Any) -> Hollow:
        if math.prod(shape) > sys.maxsize // 8:
            raise MemoryError(f"no array can have the shape {shape}")
        return super().__new__(cls, shape, dtype, np.ones(1, dtype), strides=(0,) * len(shape))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature:
            return NotImplemented
        return Hollow(np.broadcast_shapes(*map(np.shape, args)), self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        pass
