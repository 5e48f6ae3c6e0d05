"""New tensors, and the random numbers behind them.

Random numbers are drawn on the host, so a seed gives the same weights on every device.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.tensors import Tensor, as_tuple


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
    made = Tensor(backend.copy_to(data, device or backend.get_device(), dtype.type), requires_grad)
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
    device = device or backend.get_device()
    array = backend.routines_on(device).xp.full(shape, value, dtype)
    return tensor(array, device=device, **options) if options else Tensor(array)


def rand(*shape: Any, dtype: Any = np.float32, **options: Any) -> Tensor:
    """Uniform on [0, 1)."""
    return tensor(generator().random(as_tuple(shape), dtype), **options)


def randn(*shape: Any, dtype: Any = np.float32, **options: Any) -> Tensor:
    """Standard normal."""
    return tensor(generator().standard_normal(as_tuple(shape), dtype), **options)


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
