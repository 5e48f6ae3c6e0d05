"""New tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.random import draw
from minigrad.core.sizing import Hollow, sizing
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
        from_python = dtype is None and not hasattr(data, "dtype")
        data = np.asarray(data, dtype)
        if from_python and data.dtype.kind in ("fiub" if requires_grad else "f"):
            data = data.astype(np.float32)
    dtype = np.dtype(dtype or data.dtype).newbyteorder("=")
    if dtype.kind not in "fiub":
        raise TypeError(f"a tensor holds real numbers or booleans, not {dtype}")
    if requires_grad and dtype not in (np.float32, np.float64):
        raise TypeError(f"only float32 and float64 tensors can have gradients, not {dtype}")
    if not isinstance(data, Hollow):
        data = backend.copy_to(data, device or backend.get_device(), dtype.type)
    made = Tensor(data, requires_grad)
    made.name = name
    return made


def zeros(*shape: Any, **options: Any) -> Tensor:
    """Zeros. The options, here and below, are those of `tensor`."""
    return _filled(_library(options).zeros, shape, **options)


def ones(*shape: Any, **options: Any) -> Tensor:
    return _filled(_library(options).ones, shape, **options)


def rand(*shape: Any, **options: Any) -> Tensor:
    """Uniform on [0, 1)."""
    return _filled(lambda *size: draw(lambda rng: rng.random(*size)), shape, **options)


def randn(*shape: Any, **options: Any) -> Tensor:
    """Standard normal."""
    return _filled(lambda *size: draw(lambda rng: rng.standard_normal(*size)), shape, **options)


def arange(*limits: float, **options: Any) -> Tensor:
    """As in NumPy: `arange(stop)`, or `arange(start, stop, step)`. Floats become float32."""
    values = np.arange(*limits)  # type: ignore[call-overload]
    if values.dtype.kind == "f" or options.get("requires_grad"):
        options["dtype"] = options.get("dtype") or np.float32
    return tensor(values, **options)


def _filled(fill: Callable, shape: tuple, dtype: Any = np.float32, **options: Any) -> Tensor:
    return tensor((Hollow if sizing.get() else fill)(as_tuple(shape), dtype), **options)


def _library(options: dict) -> Any:
    return backend.library(options.get("device") or backend.get_device())
