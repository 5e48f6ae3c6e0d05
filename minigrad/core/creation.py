"""New tensors, and the random numbers behind them.

Random numbers are drawn on the host, so a seed gives the same weights on every device.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.tensors import Tensor, as_tuple

_shapes_only = ContextVar("shapes_only", default=False)


@contextmanager
def shapes_only() -> Iterator[None]:
    """Inside `with shapes_only():`, zeros, ones, rand and randn take no room and hold no values."""
    token = _shapes_only.set(True)
    try:
        yield
    finally:
        _shapes_only.reset(token)


class _Hollow(np.ndarray):
    """An array whose elements all lie at one address. Elementwise arithmetic gives another."""

    def __new__(cls, shape: tuple, dtype: Any) -> _Hollow:
        if math.prod(shape) > sys.maxsize // 8:
            raise MemoryError(f"no array can have the shape {shape}")
        return super().__new__(cls, shape, dtype, np.ones(1, dtype), strides=(0,) * len(shape))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature:
            return NotImplemented
        return _Hollow(np.broadcast_shapes(*map(np.shape, args)), self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        pass


def tensor(
    data: Any,
    requires_grad: bool = False,
    name: str | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """A new leaf with a copy of `data`. Arrays keep their dtype; Python floats become float32."""
    if isinstance(data, Tensor):
        data, device = data.array, device or data.device
    elif not backend.is_array(data) and not isinstance(data, np.generic):
        data = np.array(data, dtype)
        if dtype is None and (data.dtype == np.float64 or requires_grad):
            data = data.astype(np.float32) if data.dtype.kind in "fiub" else data
    dtype = np.dtype(dtype or data.dtype).newbyteorder("=")
    if dtype.kind not in "fiub":
        raise TypeError(f"a tensor holds real numbers or booleans, not {dtype}")
    if requires_grad and dtype not in (np.float32, np.float64):
        raise TypeError(f"only float32 and float64 tensors can have gradients, not {dtype}")
    if isinstance(data, _Hollow):
        array = _Hollow(data.shape, dtype)
    else:
        array = backend.copy_to(data, device or backend.get_device(), dtype.type)
    made = Tensor(array, requires_grad)
    made.name = name
    return made


def zeros(*shape: Any, dtype: Any = np.float32, **options: Any) -> Tensor:
    """Zeros. The options, here and below, are those of `tensor`."""
    return _filled(0, as_tuple(shape), dtype, **options)


def ones(*shape: Any, dtype: Any = np.float32, **options: Any) -> Tensor:
    return _filled(1, as_tuple(shape), dtype, **options)


def _filled(
    value: int, shape: tuple, dtype: Any, device: str | None = None, **options: Any
) -> Tensor:
    if _shapes_only.get():
        return tensor(_Hollow(shape, dtype), **options)
    device = device or backend.get_device()
    array = backend.routines_on(device).xp.full(shape, value, dtype)
    return tensor(array, device=device, **options) if options else Tensor(array)


def rand(*shape: Any, dtype: Any = np.float32, **options: Any) -> Tensor:
    """Uniform on [0, 1)."""
    draw = _Hollow if _shapes_only.get() else generator().random
    return tensor(draw(as_tuple(shape), dtype), **options)


def randn(*shape: Any, dtype: Any = np.float32, **options: Any) -> Tensor:
    """Standard normal."""
    draw = _Hollow if _shapes_only.get() else generator().standard_normal
    return tensor(draw(as_tuple(shape), dtype), **options)


@functools.cache
def generator() -> np.random.Generator:
    """The source of all of minigrad's randomness. It is separate from `numpy.random`'s."""
    return np.random.default_rng()


def seed(value: int) -> None:
    """Make initial weights and dropout masks repeatable."""
    set_rng_state(dict(np.random.PCG64(value).state))


def get_rng_state() -> dict[str, Any]:
    """The generator's state, as data that JSON can hold."""
    return dict(generator().bit_generator.state)


def set_rng_state(state: dict[str, Any]) -> None:
    generator().bit_generator.state = state
