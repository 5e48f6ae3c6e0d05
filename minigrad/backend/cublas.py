"""Matrix products on the GPU, straight through cuBLAS.

`cupy.matmul` copies slices and stacks of matrices before it multiplies them, and our models are
bound by the number of launches. cuBLAS reads such operands where they lie, in a single launch.
"""

from typing import Any

import cupy
import numpy as np

Array = Any
# cuBLAS computes α a b + β out, and wants α = 1 and β = 0 by their addresses.
_FACTORS = [np.array([1, 0], dtype) for dtype in ("float32", "float64")]
_ADDRESSES = {pair.itemsize: (pair.ctypes.data, pair[1:].ctypes.data) for pair in _FACTORS}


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
    into = out
    if len(batch) > 1:
        a, b = (cupy.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        a, b, into = (x.reshape(-1, *x.shape[-2:]) for x in (a, b, out))
    _multiply(a, b, into)
    return out


def _layout(x: Array) -> tuple[Array, int, int, int]:
    """x or a copy; whether it is transposed; and its steps from row to row and matrix to matrix."""
    *stack, rows, columns = x.shape
    *between, down, across = x.strides
    size = x.itemsize
    step = between[0] // size if stack and stack[0] > 1 else 0
    if step >= 0 and (across == size or columns == 1) and (down >= columns * size or rows == 1):
        return x, 0, max(down // size, columns), step
    if step >= 0 and (down == size or rows == 1) and (across >= rows * size or columns == 1):
        return x, 1, max(across // size, rows), step
    return _layout(x.copy())


def _multiply(a: Array, b: Array, out: Array) -> None:
    _, turned, ld_out, step_out = _layout(out)
    if turned:  # (a b)ᵀ = bᵀ aᵀ
        a, b = b.swapaxes(-1, -2), a.swapaxes(-1, -2)
    (a, turn_a, ld_a, step_a), (b, turn_b, ld_b, step_b) = _layout(a), _layout(b)
    # cuBLAS stores columns where we store rows, so to it our out = a b is outᵀ = bᵀ aᵀ.
    cublas, handle = cupy.cuda.cublas, cupy.cuda.device.get_cublas_handle()
    single = out.itemsize == 4
    one, zero = _ADDRESSES[out.itemsize]
    sizes = (handle, turn_b, turn_a, b.shape[-1], *a.shape[-2:], one)
    of_a, of_b, of_out = (a.data.ptr, ld_a), (b.data.ptr, ld_b), (out.data.ptr, ld_out)
    if out.ndim == 2:
        (cublas.sgemm if single else cublas.dgemm)(*sizes, *of_b, *of_a, zero, *of_out)
    else:
        stacked = cublas.sgemmStridedBatched if single else cublas.dgemmStridedBatched
        stacked(*sizes, *of_b, step_b, *of_a, step_a, zero, *of_out, step_out, len(out))
