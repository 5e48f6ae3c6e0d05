"""Where arrays live: NumPy's on the "cpu", CuPy's on "cuda". No other file knows that CuPy exists.

Ops simply call NumPy, which hands a function such as `np.exp(x)` to CuPy if x is on the GPU. To
make a new array beside x, they ask `xp(x)` for its library.
"""

import functools
from typing import Any

import numpy as np

Array = Any  # a NumPy or CuPy array; in a VJP, a Tensor too
DEVICES = ("cpu", "cuda")

_default_device = "cpu"
_gpu_arrays: set[type] = set()  # holds CuPy's array type once the GPU is in use


class DeviceError(RuntimeError):
    """A device can't be used, or one op was given tensors from two."""


@functools.cache
def _cupy() -> Any:
    try:
        import cupy

        cupy.ones((1, 1)) @ cupy.ones((1, 1))  # which needs both the driver and cuBLAS
    except ImportError as error:
        raise DeviceError(
            'the device "cuda" needs CuPy with its CUDA libraries: pip install "cupy-cuda13x[ctk]",'
            f' or "cupy-cuda12x[ctk]" with a CUDA 12 driver, never both ({_first_line(error)})'
        ) from error
    except RuntimeError as error:
        raise DeviceError(
            "CuPy found no usable GPU: install an NVIDIA driver that `nvidia-smi` can see, "
            f'or use the device "cpu" ({_first_line(error)})'
        ) from error
    _gpu_arrays.add(cupy.ndarray)
    return cupy


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def library(device: str) -> Any:
    """NumPy for "cpu", and CuPy for "cuda"."""
    if device not in DEVICES:
        raise ValueError(f'the device must be "cpu" or "cuda", not {device!r}')
    return np if device == "cpu" else _cupy()


def xp(*arrays: Array) -> Any:
    """The library, NumPy or CuPy, that these arrays belong to. Plain numbers suit both."""
    return np if _gpu_arrays.isdisjoint(map(type, arrays)) else _cupy()


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or type(value) in _gpu_arrays


def raw(value: Any) -> Array:
    """The array inside a Tensor. Anything else comes back as it is."""
    return getattr(value, "array", value)


def device_of(array: Array) -> str:
    return "cuda" if type(array) in _gpu_arrays else "cpu"


def copy_to(values: Any, device: str, dtype: Any = None) -> Array:
    """The values as an array on the device, sharing no memory with the original."""
    if isinstance(values, np.generic):
        values = values[...]  # type: ignore[index]
    if device_of(values) != device:
        values = values if device == "cuda" else to_host(values)
    elif is_array(values) and type(values).__base__ is not np.ndarray:
        return values.astype(dtype or values.dtype, order="C")
    return library(device).array(values, dtype=dtype, order="C")


def to_host(values: Any) -> np.ndarray:
    """The values as a NumPy array, copied only from a GPU (which means waiting for it)."""
    if type(values) in _gpu_arrays:
        return values.get()
    return values if isinstance(values, np.ndarray) else np.asarray(values)


def running_max(x: Array, axis: int) -> Array:
    """`np.maximum.accumulate`, which CuPy lacks. There, each round doubles how far we look back."""
    if device_of(x) == "cpu":
        return np.maximum.accumulate(x, axis)
    best, reach = x.swapaxes(0, axis).copy(), 1
    while reach < len(best):
        best[reach:] = np.maximum(best[reach:], best[:-reach])
        reach *= 2
    return best.swapaxes(0, axis)


def set_device(device: str) -> None:
    """Choose where new tensors and layers are made: "cpu" or "cuda"."""
    global _default_device
    library(device)
    _default_device = device


def get_device() -> str:
    """Where new tensors and layers are made."""
    return _default_device


def synchronize() -> None:
    """Wait for the GPU, if one is in use, to finish its queue. Call it before reading a clock."""
    if _gpu_arrays:
        _cupy().cuda.get_current_stream().synchronize()
