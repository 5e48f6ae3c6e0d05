"""Where arrays live: NumPy on the "cpu", CuPy on "cuda". Nothing outside this folder knows which.

Ops ask `xp(x)` for the array library that x belongs to. Fused kernels ask `routines(x)` for the
few operations that each device does in its own way: `cpu.py` and `cuda.py` hold the same names.
"""

import functools
from typing import Any

import numpy as np

from minigrad.backend import cpu

Array = Any  # a NumPy or CuPy array; in a derivative rule, a Tensor too
DEVICES = ("cpu", "cuda")

_default_device = "cpu"
_device_arrays: set[type] = set()  # holds CuPy's array type once the GPU is in use


class DeviceError(RuntimeError):
    """A device can't be used, or one op was given tensors from two."""


@functools.cache
def _cuda() -> Any:
    try:
        from minigrad.backend import cuda

        cuda.connect()
    except ImportError as error:
        raise DeviceError(
            'the device "cuda" needs CuPy with its CUDA libraries: pip install "cupy-cuda13x[ctk]",'
            f' or "cupy-cuda12x[ctk]" with a CUDA 12 driver, never both ({_gist(error)})'
        ) from error
    except RuntimeError as error:
        raise DeviceError(
            "CuPy found no usable GPU: install an NVIDIA driver that `nvidia-smi` can see, "
            f'or use the device "cpu" ({_gist(error)})'
        ) from error
    _device_arrays.add(cuda.xp.ndarray)
    return cuda


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def routines_on(device: str) -> Any:
    """The module, `cpu` or `cuda`, that works on this device."""
    if device not in DEVICES:
        raise ValueError(f'the device must be "cpu" or "cuda", not {device!r}')
    return cpu if device == "cpu" else _cuda()


def routines(*arrays: Array) -> Any:
    """The module, `cpu` or `cuda`, that works on these arrays. Plain numbers suit both."""
    for array in arrays:
        if type(array) in _device_arrays:
            return _cuda()
    return cpu


def xp(*arrays: Array) -> Any:
    """The library, NumPy or CuPy, that these arrays belong to."""
    return routines(*arrays).xp if _device_arrays else np


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or type(value) in _device_arrays


def raw(value: Any) -> Array:
    """The array inside a Tensor. Anything else comes back as it is."""
    return getattr(value, "array", value)


def device_of(array: Array) -> str:
    return "cuda" if type(array) in _device_arrays else "cpu"


def copy_to(array: Array, device: str, dtype: Any = None) -> Array:
    """A copy on the device, sharing no memory with the original."""
    if device == "cpu" and type(array) in _device_arrays:
        array = array.get()
    return routines_on(device).copy_of(array, dtype)


def to_host(array: Array) -> np.ndarray:
    """The values as a NumPy array, copied only from a GPU (which means waiting for it)."""
    return array.get() if type(array) in _device_arrays else np.asarray(array)


def set_device(device: str) -> None:
    """Choose where new tensors and layers are made: "cpu" or "cuda"."""
    global _default_device
    routines_on(device)
    _default_device = device


def get_device() -> str:
    """Where new tensors and layers are made."""
    return _default_device


def synchronize() -> None:
    """Wait for the GPU, if one is in use, to finish its queue. Call it before reading a clock."""
    if _device_arrays:
        _cuda().synchronize()
