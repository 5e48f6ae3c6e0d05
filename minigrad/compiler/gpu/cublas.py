"""Matrix products, straight through cuBLAS's C interface.

`cupy.matmul` copies slices and stacks of matrices before it multiplies them, and can't be captured
in a CUDA graph. cuBLAS reads such operands where they lie, in a single launch, and can.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import backend
from minigrad.compiler.layouts import Layout, dense

LONGEST = 2**31 - 1  # its sizes have 32 bits
WORKSPACE = 32 << 20  # bytes, as NVIDIA advises for its largest cards
# It computes α a b + β c, and wants α = 1 and β = 0 by their addresses.
_FACTORS = {size: np.array([1, 0], f"f{size}") for size in (4, 8)}


@functools.cache
def _function(name: str, types: str) -> Callable[..., None]:
    """A function of cuBLAS, by its arguments: p for a pointer, i for 32 bits and l for 64."""
    function = getattr(backend.cublas(), f"cublas{name}")
    kinds = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_int64}
    function.argtypes = [kinds[letter] for letter in types]

    def call(*args: Any) -> None:
        if status := function(*args):
            raise RuntimeError(f"cublas{name} failed with status {status}")

    return call


@functools.cache
def _handle(stream: int, device: int, thread: int) -> tuple[Any, Any]:
    made, workspace = ctypes.c_void_p(), backend.cupy().empty(WORKSPACE, np.uint8)
    _function("Create_v2", "p")(ctypes.addressof(made))
    _function("SetStream_v2", "pp")(made, stream)
    _function("SetWorkspace_v2", "ppl")(made, workspace.data.ptr, WORKSPACE)
    return made, workspace


def queue() -> tuple[int, int]:
    """The current stream, and its device."""
    cuda = backend.cupy().cuda
    return cuda.get_current_stream().ptr, cuda.runtime.getDevice()


def handle() -> Any:
    """cuBLAS's state for work on the current stream."""
    return _handle(*queue(), threading.get_ident())[0]


class Matrix(NamedTuple):
    by_columns: bool
    lead: int  # elements from one row, or column, to the next
    step: int  # and from one matrix of a stack to the next


def matrix(layout: Layout) -> Matrix | None:
    """How a matrix, or a stack of them, lies in memory; None if cuBLAS can't read it there."""
    (rows, columns), (*steps, down, across) = layout.shape[-2:], layout.strides
    if min(layout.strides) < 0 or max(down, across) > LONGEST:
        return None
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Matrix(False, max(down, columns), sum(steps))
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Matrix(True, max(across, rows), sum(steps))
    return None


@functools.lru_cache(maxsize=4096)
def product(a: Layout, b: Layout, dtype: np.dtype) -> Callable[[int, int, int], None]:
    """The function that makes a dense c = a b, given the three addresses.

    cuBLAS stores matrices by columns, so we ask it for cᵀ = bᵀ aᵀ.
    """
    *stack, rows, depth = a.shape
    shape = (*stack, rows, b.shape[-1])
    of_a, of_b, of_c = (matrix(x) or Matrix(False, 0, 0) for x in (a, b, dense(shape)))
    name, types = ("StridedBatched", "piiiiippilpilppili") if stack else ("_v2", "piiiiippipippi")
    gemm = _function(("Sgemm" if dtype == np.float32 else "Dgemm") + name, types)
    sizes = of_b.by_columns, of_a.by_columns, b.shape[-1], rows, depth
    in_a, in_b, in_c = (each[1 : 2 + len(stack)] for each in (of_a, of_b, of_c))
    one = _FACTORS[dtype.itemsize].ctypes.data
    zero = one + dtype.itemsize

    def launch(a: int, b: int, c: int) -> None:
        gemm(handle(), *sizes, one, b, *in_b, a, *in_a, zero, c, *in_c, *stack)

    return launch
