"""Matrix products on the GPU, straight through cuBLAS's C interface.

`cupy.matmul` copies slices and stacks of matrices before it multiplies them, and can't be captured
in a CUDA graph. cuBLAS reads such operands where they lie, in a single launch, and can.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

Array = Any
# cuBLAS computes α a b + β out, and wants α = 1 and β = 0 by their addresses.
_FACTORS = [np.array([1, 0], dtype) for dtype in ("float32", "float64")]
_ADDRESSES = {pair.itemsize: (pair.ctypes.data, pair[1:].ctypes.data) for pair in _FACTORS}
WORKSPACE = 32 << 20  # bytes, as NVIDIA advises for its largest cards


@functools.cache
def _library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib  # how CuPy itself finds it

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except RuntimeError as error:
        raise ImportError(error) from error


@functools.cache
def _function(name: str, types: str) -> Callable[..., None]:
    """A function of cuBLAS, by its arguments: p for a pointer, i for 32 bits and l for 64."""
    function = getattr(_library(), f"cublas{name}")
    kinds = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_int64}
    function.argtypes = [kinds[letter] for letter in types]

    def call(*args: Any) -> None:
        if status := function(*args):
            raise RuntimeError(f"cublas{name} failed with status {status}")

    return call


@functools.cache
def _handle(stream: int, device: int, thread: int) -> tuple[Any, Array]:
    made, workspace = ctypes.c_void_p(), cupy.ndarray(WORKSPACE, np.uint8)
    _function("Create_v2", "p")(ctypes.addressof(made))
    _function("SetStream_v2", "pp")(made, stream)
    _function("SetWorkspace_v2", "ppl")(made, workspace.data.ptr, WORKSPACE)
    return made, workspace


def handle() -> Any:
    """cuBLAS's state for work on the current stream."""
    stream, device = cupy.cuda.get_current_stream().ptr, cupy.cuda.runtime.getDevice()
    return _handle(stream, device, threading.get_ident())[0]


def matmul(a: Array, b: Array, out: Array = None) -> Array:
    """(..., n, k) @ (..., k, m)"""
    dtype = a.dtype
    if dtype != b.dtype or dtype.char not in "fd" or not a.size or not b.size:
        return cupy.matmul(a, b, out=out)
    if out is None:
        out = cupy.ndarray(_product_shape(a.shape, b.shape), dtype)
    if out.ndim > 3:  # cuBLAS takes one stack of matrices
        a, b = (cupy.broadcast_to(x, out.shape[:-2] + x.shape[-2:]) for x in (a, b))
        matmul(*[x.reshape(-1, *x.shape[-2:]) for x in (a, b, out)])
        return out
    launch = _launcher(a.shape, a.strides, b.shape, b.strides, out.strides, dtype.itemsize)
    if launch is None:
        return matmul(cupy.ascontiguousarray(a), cupy.ascontiguousarray(b), out)
    launch(a.data.ptr, b.data.ptr, out.data.ptr)
    return out


@functools.lru_cache(maxsize=1024)
def _product_shape(a: tuple, b: tuple) -> tuple:
    return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


class Layout(NamedTuple):
    turned: bool  # stored by columns
    lead: int  # elements from one row, or column, to the next
    step: int  # and from one matrix to the next


def _layout(shape: tuple, strides: tuple, size: int) -> Layout | None:
    """How a matrix, or a stack of them, lies in memory; None if cuBLAS can't read it there."""
    (rows, columns), down, across = shape[-2:], strides[-2] // size, strides[-1] // size
    step = strides[0] // size if len(shape) == 3 and shape[0] > 1 else 0
    if step >= 0 and (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Layout(False, max(down, columns), step)
    if step >= 0 and (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Layout(True, max(across, rows), step)
    return None


@functools.lru_cache(maxsize=1024)
def _launcher(
    a: tuple, a_strides: tuple, b: tuple, b_strides: tuple, out_strides: tuple, size: int
) -> Callable[[int, int, int], None] | None:
    """A function that multiplies arrays of these shapes and strides, given their addresses."""
    out = _product_shape(a, b)
    of_a, of_b = _layout(a, a_strides, size), _layout(b, b_strides, size)
    of_out = _layout(out, out_strides, size)
    assert of_out is not None
    if of_a is None or of_b is None:
        return None
    # cuBLAS writes its result by columns. If we want rows, we ask it for outᵀ = bᵀ aᵀ.
    by_rows = not of_out.turned
    left, right = (of_b, of_a) if by_rows else (of_a, of_b)
    turns = [int(layout.turned == by_rows) for layout in (left, right)]
    sizes = (*turns, *(out[:-3:-1] if by_rows else out[-2:]), a[-1])
    stacked, (one, zero) = len(out) == 3, _ADDRESSES[size]
    name, types = ("StridedBatched", "piiiiippilpilppili") if stacked else ("_v2", "piiiiippipippi")
    gemm = _function(("Sgemm" if size == 4 else "Dgemm") + name, types)
    steps = [layout[1 : 2 + stacked] for layout in (left, right, of_out)]

    def launch(a: int, b: int, c: int) -> None:
        a, b = (b, a) if by_rows else (a, b)
        gemm(handle(), *sizes, one, a, *steps[0], b, *steps[1], zero, c, *steps[2], *out[:-2])

    return launch
