"""The routines of `cpu.py`, for CuPy. None of them waits for the GPU.

Launching a kernel takes longer than most of our kernels run, so each routine is as few launches as
it can be. The kernels are in `kernels.cu`.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from minigrad.backend import capture, cublas
from minigrad.backend.capture import Capture as Capture
from minigrad.backend.cublas import matmul as matmul
from minigrad.backend.tracing import as_c

xp = cupy
empty, packed, where = cupy.ndarray, cupy.ascontiguousarray, cupy.where
Array = Any

JOIN_BELOW = 0  # one launch updates many parameters, so there is no need to join small ones
JOBS = 32  # that many, to be exact
WHOLE_LOOP_BYTES = 3 << 19  # up to this size, a block reads U faster than cuBLAS can be launched
_C_TYPES = {"f4": "float", "f8": "double", "i4": "int", "i8": "long long"}


def connect() -> None:
    """Raises RuntimeError if there is no driver, and ImportError if there is no cuBLAS."""
    cupy.empty(1)
    cublas.handle()


def synchronize() -> None:
    cupy.cuda.get_current_stream().synchronize()


def _c_type(dtype: np.dtype) -> str:
    if dtype.str[1:] not in _C_TYPES:
        raise TypeError(f"on the GPU this needs 32-bit or 64-bit numbers, not {dtype}")
    return _C_TYPES[dtype.str[1:]]


@functools.cache
def _kernel(name: str, dtype: np.dtype, id_type: Any = None, **defines: Any) -> Any:
    defines |= {name.upper(): "", "T": _c_type(dtype), "I": _c_type(id_type or np.dtype("i8"))}
    lines = [f"#define {key} {value}".replace("\n", " \\\n") for key, value in defines.items()]
    source = Path(__file__).with_name("kernels.cu").read_text(encoding="utf-8")
    return cupy.RawKernel("\n".join([*lines, source]), name)


def _launch(kernel: Any, size: int, *args: Any) -> None:
    """Run a kernel over `size` elements, which is its last argument."""
    if size:
        kernel((min(-(-size // 256), 2048),), (256,), (*args, size))


def _ids(ids: Array) -> Array:
    return packed(ids, None if ids.dtype.str[1:] in _C_TYPES else np.int64)


def copy_of(values: Any, dtype: Any = None) -> Array:
    if type(values) is not cupy.ndarray and (capturing := capture.current.get()):
        return capturing.upload(values, dtype)
    if type(values) is not np.ndarray or not 0 < values.nbytes <= 1 << 16:
        return cupy.array(values, dtype=dtype, order="C")
    # The driver takes a copy this small straight into its queue, with no pinned buffer between.
    values = np.asarray(values, dtype, order="C")
    copy = empty(values.shape, values.dtype)
    copy.set(values)
    return copy


def split(length: int, work: int, most: int = 0) -> list[slice]:
    return [slice(0, length)]


_remembered = functools.lru_cache(maxsize=64)(cupy.full)


def constant(shape: tuple[int, ...], value: float, dtype: np.dtype) -> Array:
    # A graph would outlive what we remember, so it makes its own.
    return (cupy.full if capture.current.get() else _remembered)(shape, value, dtype)


def sum_rows(x: Array, out: Array = None) -> Array:
    out = empty(x.shape[:-2] + x.shape[-1:], x.dtype) if out is None else out
    matmul(constant((1, x.shape[-2]), 1, x.dtype), x, out.reshape(*x.shape[:-2], 1, x.shape[-1]))
    return out


def add_rows(table: Array, ids: Array, rows: Array) -> None:
    ids, rows = _ids(ids), packed(rows)
    _launch(_kernel("add_rows", table.dtype, ids.dtype), rows.size, table, ids, rows, *table.shape)


def _launch_jobs(kernel: Any, jobs: Sequence[Sequence[Array]], *args: Any) -> None:
    """Run a kernel over many jobs at once. Their addresses and sizes are its first argument."""
    for first in range(0, len(jobs), JOBS):
        rows = [[a[0].size, *[array.data.ptr for array in a]] for a in jobs[first : first + JOBS]]
        table = np.zeros((JOBS, len(rows[0])), np.int64)
        table[: len(rows)] = rows
        blocks = min(max([row[0] for row in rows]) // 1024 + 1, 1024)
        kernel((blocks, len(rows)), (256,), (table.reshape(-1).view(f"V{table.nbytes}"), *args))


@functools.cache
def _formula(formula: Callable[..., None], dtype: np.dtype, arrays: int, kinds: tuple) -> Any:
    """A kernel for a formula of some arrays, then of numbers: None, floats, or on the GPU."""
    parameters, places = "", [[f"job.arrays[{i}][i]"] for i in range(arrays)]
    numbers: list[list[str] | None] = []
    for i, kind in enumerate(kinds):
        pointer = "*" if kind is cupy.ndarray else ""
        parameters += "" if kind is type(None) else f", const double{pointer} n{i}"
        numbers.append(None if kind is type(None) else [f"{pointer}n{i}"])
    step = as_c(formula, [*places, *numbers])
    return _kernel("apply", dtype, JOBS=JOBS, ARRAYS=arrays, NUMBERS=parameters, STEP=step)


def apply(formula: Callable[..., None], jobs: Sequence[Sequence[Array]], *numbers: Any) -> None:
    kernel = _formula(formula, jobs[0][0].dtype, len(jobs[0]), tuple(map(type, numbers)))
    whole = [[a if a.flags.c_contiguous else a.copy() for a in arrays] for arrays in jobs]
    given = [n if type(n) is cupy.ndarray else float(n) for n in numbers if n is not None]
    _launch_jobs(kernel, whole, *given)
    for array, result in zip(itertools.chain(*jobs), itertools.chain(*whole), strict=True):
        if result is not array:
            array[...] = result


def clipping(arrays: Sequence[Array], most: float) -> tuple[Array, Array]:
    norm, scale = cupy.zeros((), np.float64), empty((), np.float64)
    for dtype in {array.dtype for array in arrays}:
        jobs = [[packed(array)] for array in arrays if array.dtype == dtype]
        _launch_jobs(_kernel("add_squares", dtype, JOBS=JOBS, ARRAYS=1), jobs, norm)
    _launch(_kernel("clipping", norm.dtype), 1, norm, scale, float(most))
    return norm, scale


def dropout_mask(shape: tuple[int, ...], p: float, dtype: np.dtype, rng: Any) -> Array:
    def draw(hosts: Any = None) -> int:
        return int(rng.bit_generator.random_raw()) >> 1

    mask, capturing = empty(shape, dtype), capture.current.get()
    seed = capturing.feed((), np.int64, draw) if capturing else copy_of(np.array(draw()))
    _launch(_kernel("dropout_mask", dtype), mask.size, mask, seed, float(p))
    return mask


def unfold(x: Array, window: Any, fill: float) -> Array:
    (batch, time, channels), count = x.shape, window.count(x.shape[1])
    out = empty((batch, count, window.width, channels), x.dtype)
    arrays, sizes = (packed(x), out), (time, channels, count, *window[:4])
    _launch(_kernel("unfold", x.dtype), out.size, *arrays, float(fill), *sizes)
    return out


def fold(windows: Array, window: Any, out: Array) -> None:
    sizes = (*out.shape[1:], windows.shape[1], *window[:4])
    _launch(_kernel("fold", out.dtype), out.size, packed(windows), out, *sizes)


def positive_part(x: Array) -> Array:
    return cupy.maximum(x, 0)


def running_sum(x: Array) -> Array:
    return x.cumsum(axis=1)


def _along_lanes(name: str, *arrays: Array) -> Array:
    out = empty(arrays[0].shape, arrays[0].dtype)
    before, time, after = out.shape
    _launch(
        _kernel(name, out.dtype),
        before * after if time else 0,
        *map(packed, arrays),
        out,
        time,
        after,
    )
    return out


def running_max(x: Array) -> Array:
    return _along_lanes("running_max", x)


def running_max_gradient(grad: Array, x: Array, out: Array) -> Array:
    return _along_lanes("running_max_gradient", grad, x, out)


def softmax_errors(
    product: Callable[[slice], Array], blocks: list[slice], b: Array, targets: Array, scale: float
) -> tuple[Array, Array, list[Array]]:
    errors, targets = product(blocks[0]), _ids(targets)
    rows, size = errors.shape
    losses = empty(rows, errors.dtype)
    if rows:
        bias = errors if b is None else packed(b)
        block = min(max(1 << (size // 8).bit_length(), 32), 1024)
        kernel = _kernel("softmax_errors", errors.dtype, targets.dtype)
        kernel((rows,), (block,), (errors, bias, targets, losses, scale, int(b is not None), size))
    return losses, constant((rows, 1), scale, errors.dtype), [errors]


@functools.cache
def _loop(name: str, step: Any, dtype: np.dtype, count: int, slots: int, kept: int) -> Any:
    """The time loop round a cell with `count` gates, `slots` saved arrays and `kept` states."""
    gates = [f"gates[(t * {slots} + {k}) * slab + i]" for k in range(slots)]
    old = [f"states[({s} * (time + 1) + t) * slab + i]" for s in range(kept)]
    new = [f"states[({s} * (time + 1) + t + 1) * slab + i]" for s in range(kept)]
    if name == "loop_forward":
        places = [gates, [f"Uh[{g} * slab + i]" for g in range(count)], old, new]
    else:
        places = [gates, old, new, [f"d_state[{s} * slab + i]" for s in range(kept)]]
        for array in ("d_Wx", "d_Uh"):
            places.append([f"{array}[({g} * time + t) * slab + i]" for g in range(count)])
    return _kernel(name, dtype, STEP=as_c(step, places), GATES=count, STATES=kept)


def _stepper(name: str, step: Any, *arrays: Array) -> tuple[Callable[[int, int], None], bool]:
    """A function that launches some steps of a loop, and whether it can take them all at once."""
    gates, states, U = arrays[:3]
    time, slots, batch, hidden = gates.shape
    kernel = _loop(name, step, U.dtype, len(U), slots, len(states))
    whole = U.nbytes * -(-batch // 128) <= WHOLE_LOOP_BYTES
    block = min(-(-hidden * (len(U) if whole else 1) // 32) * 32, 1024)

    def launch(first: int, last: int) -> None:
        kernel((batch,), (block,), (*arrays, time, hidden, first, last, int(whole)))

    return launch, whole


def loop_forward(step: Callable[..., None], gates: Array, states: Array, U: Array) -> None:
    U, Uh = packed(U), empty((len(U), *states.shape[2:]), U.dtype)
    launch, whole = _stepper("loop_forward", step, gates, states, U, Uh)
    if whole:
        return launch(0, len(gates))
    for t, h in enumerate(states[0, :-1]):
        matmul(h, U, Uh)
        launch(t, t + 1)


def loop_backward(
    step: Callable[..., None],
    gates: Array,
    states: Array,
    U_T: Array,
    d_out: Array,
    d_state: Array,
    d_Wx: Array,
    d_Uh: Array,
) -> None:
    through_U = empty((len(U_T), *states.shape[2:]), U_T.dtype)
    arrays = (gates, states, U_T, through_U, packed(d_out), d_state, d_Wx, d_Uh)
    launch, whole = _stepper("loop_backward", step, *arrays)
    if whole:
        return launch(-1, len(gates))
    for t in reversed(range(len(gates))):
        launch(t, t + 1)
        matmul(d_Uh[:, t], U_T, through_U)
    launch(-1, 0)
