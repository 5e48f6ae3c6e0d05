"""Where arrays live: NumPy's on the "cpu", CuPy's on "cuda". No other file knows that CuPy exists.

Ops simply call NumPy, which hands a function such as `np.exp(x)` to CuPy if x is on the GPU. To
make a new array beside x, they ask `xp(x)` for its library.
"""

import ctypes
import functools
from contextvars import ContextVar
from typing import Any

import numpy as np

Array = Any  # a NumPy or CuPy array; in a VJP, a Tensor too
DEVICES = ("cpu", "cuda")

_default_device = "cpu"
_gpu_arrays: set[type] = set()  # holds CuPy's array type once the GPU is in use

# While the compiler records a function, it has stand-ins for CuPy and for its arrays.
cupy_stand_in: ContextVar[Any] = ContextVar("cupy_stand_in", default=None)


class GpuStandIn:
    """The `__class__` of a stand-in for an array on the GPU."""

    __array_function__: Any


class DeviceError(RuntimeError):
    """A device can't be used, or one op was given tensors from two."""


@functools.cache
def cupy() -> Any:
    try:
        import cupy

        _check_card(int(cupy.cuda.Device().compute_capability), cupy.cuda.nvrtc.getVersion()[0])
        cupy.ones((1, 1)) @ cupy.ones((1, 1))  # which needs both the driver and cuBLAS
    except DeviceError:
        raise
    except ImportError as error:
        raise DeviceError(
            'the device "cuda" needs CuPy with its CUDA libraries: pip install "cupy-cuda13x[ctk]",'
            ' or "cupy-cuda12x[ctk]" with a CUDA 12 driver or a V100, P100 or GTX 10xx; never both'
            f" ({_first_line(error)})"
        ) from error
    except RuntimeError as error:
        raise DeviceError(
            "CuPy found no usable GPU: install an NVIDIA driver that `nvidia-smi` can see, "
            f'or use the device "cpu" ({_first_line(error)})'
        ) from error
    _gpu_arrays.update([cupy.ndarray, GpuStandIn])
    return cupy


def _check_card(capability: int, cuda: int) -> None:
    if capability < 75 and cuda >= 13:
        raise DeviceError(
            f"CUDA {cuda} can't compile for a GPU of compute capability {capability / 10}, such "
            "as a V100, P100 or GTX 10xx. Whatever its driver, it needs the cuda12 extra: in a "
            'new environment, pip install "cupy-cuda12x[ctk]" in place of cupy-cuda13x'
        )


@functools.cache
def cublas() -> Any:
    """The library of cuBLAS's C functions, found as CuPy itself finds it."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def real_library(device: str) -> Any:
    """NumPy for "cpu", and CuPy for "cuda"."""
    if device not in DEVICES:
        raise ValueError(f'the device must be "cpu" or "cuda", not {device!r}')
    return np if device == "cpu" else cupy()


def library(device: str) -> Any:
    """The same; or for CuPy, the compiler's stand-in while it records."""
    real = real_library(device)
    return real if real is np else cupy_stand_in.get() or real


def gpu_in_use() -> bool:
    return bool(_gpu_arrays)


def xp(*arrays: Array) -> Any:
    """The library, NumPy or CuPy, that these arrays belong to. Plain numbers suit both."""
    return library("cuda") if _gpu_arrays and "cuda" in map(device_of, arrays) else np


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or value.__class__ in _gpu_arrays


def raw(value: Any) -> Array:
    """The array inside a Tensor. Anything else comes back as it is."""
    return getattr(value, "array", value)


def device_of(array: Array) -> str:
    return "cuda" if array.__class__ in _gpu_arrays else "cpu"


def copy_to(values: Any, device: str, dtype: Any = None) -> Array:
    """The values as an array on the device, sharing no memory with the original."""
    if isinstance(values, np.generic):
        values = values[...]  # type: ignore[index]
    if device == "cpu" and device_of(values) == "cuda":
        values = to_host(values)
    is_there = is_array(values) and device_of(values) == device
    if is_there and type(values).__base__ is not np.ndarray:
        return values.astype(dtype or values.dtype, order="C")
    return library(device).array(values, dtype=dtype, order="C")


def to_host(values: Any) -> np.ndarray:
    """The values as a NumPy array, copied only from a GPU (which means waiting for it)."""
    if device_of(values) == "cuda":
        return values.get()
    return values if isinstance(values, np.ndarray) else np.asarray(values)


def running_max(x: Array, axis: int) -> Array:
    """`np.maximum.accumulate`, which CuPy lacks. There, each round doubles how far we look back."""
    if device_of(x) == "cpu":
        return np.maximum.accumulate(x, axis)
    if x.__class__ is GpuStandIn:  # the compiler makes one kernel of it
        return x.__array_function__(running_max, (), (x, axis), {})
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


def choose_gpu(number: int) -> None:
    """Make "cuda" mean the GPU with this number, modulo their count. Call it before using one."""
    try:
        from cupy import cuda

        count = cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):
        library("cuda")  # raises a DeviceError that says what to install
        raise
    cuda.Device(number % count).use()


def get_device() -> str:
    """Where new tensors and layers are made."""
    return _default_device


def synchronize() -> None:
    """Wait for the GPU, if one is in use, to finish its queue. Call it before reading a clock."""
    if gpu_in_use():
        cupy().cuda.get_current_stream().synchronize()
