"""Matrix products on the GPU, straight through cuBLAS.

`cupy.matmul` copies slices and stacks of matrices before it multiplies them, and our models are
bound by the number of launches. cuBLAS reads such operands where they lie, in a single launch.
"""

from typing import Any

import cupy
import numpy as np

Array = Any
_ONE_AND_ZERO = {"f": np.array([1, 0], np.float32), "d": np.array([1, 0], np.float64)}
_ADDRESSES = {char: pair.ctypes.data for char, pair in _ONE_AND_ZERO.items()}


def matmul(a: Array, b: Array, out: Array = None) -> Array:
    """(..., n, k) @ (..., k, m)"""
    dtype = a.dtype
    if dtype != b.dtype or dtype.char not in "fd" or not a.size or not b.size:
        return cupy.matmul(a, b, out=out)
    batch = a.shape[:-2] or b.shape[:-2]
    if a.ndim > 2 and b.ndim > 2:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if out is None:
        out = cupy.empty((*batch, a.shape[-2], b.shape[-1]), dtype)
    if len(batch) > 1:
        a, b = (cupy.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        _multiply(*[x.reshape(-1, *x.shape[-2:]) for x in (a, b, out)])
    elif _layout(out)[1]:  # (a b)ᵀ = bᵀ aᵀ
        _multiply(b.swapaxes(-1, -2), a.swapaxes(-1, -2), out.swapaxes(-1, -2))
    else:
        _multiply(a, b, out)
    return out


def _layout(x: Array) -> tuple[Array, int, int, int]:
    """x or a copy; whether it is transposed; and its steps from row to row and matrix to matrix."""
    shape, strides, size = x.shape, x.strides, x.itemsize
    rows, columns, down, across = shape[-2], shape[-1], strides[-2] // size, strides[-1] // size
    step = strides[0] // size if len(shape) == 3 and shape[0] > 1 else 0
    if step >= 0 and (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return x, 0, max(down, columns), step
    if step >= 0 and (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return x, 1, max(across, rows), step
    return _layout(x.copy())


def _multiply(a: Array, b: Array, out: Array) -> None:
    # cuBLAS stores columns where we store rows, so to it our out = a b is outᵀ = bᵀ aᵀ.
    (a, turn_a, ld_a, step_a), (b, turn_b, ld_b, step_b) = _layout(a), _layout(b)
    _, _, ld_out, step_out = _layout(out)
    cublas, handle = cupy.cuda.cublas, cupy.cuda.device.get_cublas_handle()
    single = out.dtype.char == "f"
    one = _ADDRESSES[out.dtype.char]
    sizes = (handle, turn_b, turn_a, b.shape[-1], *a.shape[-2:], one)
    of_a, of_b, of_out = (a.data.ptr, ld_a), (b.data.ptr, ld_b), (out.data.ptr, ld_out)
    zero = one + out.itemsize
    if out.ndim == 2:
        (cublas.sgemm if single else cublas.dgemm)(*sizes, *of_b, *of_a, zero, *of_out)
    else:
        stacked = cublas.sgemmStridedBatched if single else cublas.dgemmStridedBatched
        stacked(*sizes, *of_b, step_b, *of_a, step_a, zero, *of_out, step_out, len(out))
