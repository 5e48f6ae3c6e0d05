"""The routines that fused kernels need, tuned for NumPy. `cuda.py` has the same ones for CuPy."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad.backend import threads
from minigrad.backend.buffers import empty as empty

xp = np

# Work is counted in the multiply-adds of a matrix product.
BLAS_THREADS_FROM = 1 << 18  # below this, BLAS itself stays on one thread
WORTH_A_THREAD = 1 << 23  # waking a thread costs about a third of this
BLOCK = 1 << 16  # elements that an elementwise formula takes at a time, to stay in the cache
JOIN_BELOW = 1 << 13  # for arrays this small, calling NumPy costs more than the arithmetic
SAFE_TOTALS = (1e-18, 1e18)  # sums of exponentials that leave float32 room on both sides


def copy_of(values: Any, dtype: Any = None) -> ndarray:
    """A copy of the values on this device."""
    if type(values) is not ndarray or values.size < BLOCK:
        return np.array(values, dtype, order="C")
    copy = empty(values.shape, np.dtype(dtype or values.dtype))
    copy[...] = values
    return copy


def packed(x: ndarray) -> ndarray:
    """x with its elements in order in memory: itself, or a copy."""
    return x if x.flags.c_contiguous else copy_of(x)


def split(length: int, work: int, most: int = 0) -> list[slice]:
    """Cut range(length) into a part for each thread that the work pays for, or up to `most`."""
    if work < 2 * WORTH_A_THREAD or threads.sharing.active:
        return [slice(0, length)]
    parts = min(work // WORTH_A_THREAD, most or threads.count(), length)
    edges = [length * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def matmul(a: ndarray, b: ndarray, out: Any = None) -> ndarray:
    """(..., n, k) @ (..., k, m), on several threads when it is large."""
    work = a.size * b.shape[-1] if a.ndim >= b.ndim else b.size * a.shape[-2]
    if work < BLAS_THREADS_FROM:
        return np.matmul(a, b, out)
    if out is None:
        batch = a.shape[:-2] or b.shape[:-2]
        if a.ndim > 2 and b.ndim > 2:
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        out = empty((*batch, a.shape[-2], b.shape[-1]), np.result_type(a, b))
    if threads.sharing.active:
        return np.matmul(a, b, out)
    if work < 2 * WORTH_A_THREAD:
        with threads.serial_blas:
            return np.matmul(a, b, out)

    def by_batch(part: slice) -> None:
        np.matmul(a[part], b[part], out[part])

    def by_rows(part: slice) -> None:
        np.matmul(a[..., part, :], b, out[..., part, :])

    def by_columns(part: slice) -> None:
        np.matmul(a, b[..., part], out[..., part])

    with threads.serial_blas:
        if a.ndim == b.ndim > 2 and len(a) == len(b) >= 4:
            threads.each(by_batch, split(len(a), work))
        elif a.shape[-2] >= b.shape[-1]:
            threads.each(by_rows, split(a.shape[-2], work))
        else:
            threads.each(by_columns, split(b.shape[-1], work))
    return out


@functools.lru_cache(maxsize=64)
def constant(shape: tuple[int, ...], value: float, dtype: np.dtype) -> ndarray:
    """An array of one value, made once. Nobody may write to it."""
    array = np.full(shape, value, dtype)
    array.flags.writeable = False
    return array


def sum_rows(x: ndarray, out: Any = None) -> ndarray:
    """(..., n, m) -> (..., m). BLAS does it several times faster than `sum`."""
    ones = constant((1, x.shape[-2]), 1, x.dtype)
    return matmul(ones, x, None if out is None else out[..., None, :])[..., 0, :]


def add_rows(table: ndarray, ids: ndarray, rows: ndarray) -> None:
    """table[ids[i]] += rows[i] for every i, in contiguous arrays. Ids may repeat."""
    size, width = table.shape
    if size <= min(128, 8 * width):  # a one-hot matrix is fast, if it is not far larger than rows
        one_hot = np.zeros((size, len(ids)), table.dtype)
        one_hot[ids, np.arange(len(ids))] = 1
        with np.errstate(invalid="ignore"):
            sums = matmul(one_hot, rows)
        if np.isfinite(sums).all():  # or 0 * inf has spread to rows that were never looked up
            table += sums
            return
    if width % 2 == 0 and table.dtype == rows.dtype and table.dtype.char in "fd":
        # `add.at` takes an element at a time, so let each element be a pair: a complex number.
        pair = table.dtype.char.upper()
        table, rows, width = table.view(pair), rows.view(pair), width // 2
    cells = ids.astype(np.intp)[:, None] * width + np.arange(width)
    np.add.at(table.reshape(-1), cells.reshape(-1), rows.reshape(-1))


def apply(formula: Callable[..., None], jobs: Sequence[Sequence[ndarray]], *numbers: Any) -> None:
    """Run `formula(*arrays, *numbers)` on each job's arrays: in place, element by element."""
    blocks, size = [], 0
    for arrays in jobs:
        size += arrays[0].size
        if arrays[0].size > BLOCK and all(array.flags.c_contiguous for array in arrays):
            flat = [array.reshape(-1) for array in arrays]
            blocks += [[a[i : i + BLOCK] for a in flat] for i in range(0, len(flat[0]), BLOCK)]
        else:  # with no axes, NumPy's results are scalars, which can't be changed in place
            blocks.append(list(arrays) if arrays[0].ndim else [array[None] for array in arrays])

    def run(part: slice) -> None:
        for block in blocks[part]:
            formula(*block, *numbers)

    threads.each(run, split(len(blocks), 100 * size, most=4 * threads.count()))


def clipping(arrays: Sequence[ndarray], most: float) -> tuple[ndarray, float | None]:
    """The norm of all the arrays as one vector, and the factor (None for 1) that limits it."""
    flat = [array.ravel("K") for array in arrays]
    squares = sum([float(np.vdot(values, values)) for values in flat])
    if squares == np.inf:  # perhaps only float32 overflowed
        squares = sum(np.square(values, dtype=np.float64).sum() for values in flat)
    norm = float(squares) ** 0.5
    return np.array(norm), None if norm + 1e-6 <= most else most / (norm + 1e-6)


def dropout_mask(shape: tuple[int, ...], p: float, dtype: Any, rng: Any) -> ndarray:
    """0 with probability p (rounded to 16 bits), and otherwise what makes the mean 1."""
    mask = empty(shape, dtype)
    dropped = min(round(p * 65536), 65535)
    draws = rng.bit_generator.random_raw(mask.size // 4 + 1).view(np.uint16)[: mask.size]
    mask[...] = (draws >= dropped).reshape(shape)
    mask *= 65536 / (65536 - dropped)
    return mask


def unfold(x: ndarray, window: Any, fill: float) -> ndarray:
    """(batch, time, channels) -> (batch, windows, width, channels). See `ops/sliding.py`."""
    batch, time, channels = x.shape
    out = empty((batch, window.count(time), window.width, channels), x.dtype)
    for k, (inside, read) in enumerate(window.taps(time)):
        out[:, inside, k] = x[:, read]
        out[:, : inside.start, k] = out[:, inside.stop :, k] = fill
    return out


def fold(windows: ndarray, window: Any, out: ndarray) -> None:
    """The way back: each position of `out` gets the sum of the window places that read it."""
    out.fill(0)
    for k, (inside, read) in enumerate(window.taps(out.shape[1])):
        positions = out[:, read]
        positions += windows[:, inside, k]


def where(condition: Any, a: Any, b: Any) -> ndarray:
    """`numpy.where` branches on each element. To keep a or 0, we multiply its bits by 1 or 0."""
    masking = type(b) in (int, float) and b == 0 and getattr(condition, "dtype", None) == np.bool_
    if masking and type(a) is ndarray and a.dtype.kind == "f" and a.size > 256:
        bits = a.view(f"i{a.itemsize}")
        out = empty(a.shape, bits.dtype) if a.shape == condition.shape else None
        return np.multiply(bits, condition, out).view(a.dtype)
    return np.where(condition, a, b)


def positive_part(x: Any) -> ndarray:
    """maximum(x, 0), for which `clip` is three times as fast."""
    if type(x) is not ndarray or x.size < 4096 or x.dtype.kind != "f":
        return np.maximum(x, 0)
    return x.clip(0, np.inf, empty(x.shape, x.dtype))


def _scan(ufunc: np.ufunc, x: ndarray) -> ndarray:
    """`ufunc.accumulate` along axis 1 takes an element at a time; a step here takes every lane."""
    if x.size <= 256 * x.shape[1] or x.shape[2] < 8 or x.dtype.kind != "f":
        return ufunc.accumulate(x, axis=1)
    out = empty(x.shape, x.dtype)
    before = out[:, 0] = x[:, 0]
    for new, now in zip(x.swapaxes(0, 1)[1:], out.swapaxes(0, 1)[1:], strict=True):
        before = ufunc(before, new, out=now)
    return out


def running_sum(x: ndarray) -> ndarray:
    """out[b, t, c] = sum(x[b, :t + 1, c])."""
    return _scan(np.add, x)


def running_max(x: ndarray) -> ndarray:
    """out[b, t, c] = max(x[b, :t + 1, c])."""
    return _scan(np.maximum, x)


def running_max_gradient(grad: ndarray, x: ndarray, out: ndarray) -> ndarray:
    """Each record-setting x[b, t, c] gets the gradients of the steps for which its record stood."""
    record = x == out
    record[:, :1] = True
    if x.size < 256 * x.shape[1]:
        lanes = np.zeros_like(grad.swapaxes(1, 2), order="C")
        starts = np.flatnonzero(record.swapaxes(1, 2))
        lanes.reshape(-1)[starts] = np.add.reduceat(grad.swapaxes(1, 2).reshape(-1), starts)
        return lanes.swapaxes(1, 2)
    taken = empty(record.swapaxes(0, 1).shape, grad.dtype)
    taken[...] = record.swapaxes(0, 1)
    owed = np.zeros_like(taken[0])
    for now, arriving in zip(taken[::-1], grad.swapaxes(0, 1)[::-1], strict=True):
        owed += arriving
        now *= owed
        owed -= now
    return taken.swapaxes(0, 1)


def softmax_errors(
    product: Callable[[slice], ndarray], blocks: list[slice], b: Any, targets: ndarray, scale: float
) -> tuple[ndarray, ndarray, list[ndarray]]:
    """Each row's cross-entropy times a scale; and its gradient, as factors (N, 1) times errors.

    `product(columns)` gives those columns of the logits (N, V), less the bias b, in a new array.
    The errors come in the same blocks of columns, and are in proportion to softmax - one-hot.

    Softmax is the same whatever is subtracted from a row, and the maximum is subtracted only
    against overflow. So we first try with nothing, which saves two passes over the logits.
    """

    def logits(columns: slice) -> ndarray:
        block = product(columns)
        return block if b is None else np.add(block, b[columns], block)

    def exponentiate(columns: slice, shift: Any = None) -> tuple:
        block = logits(columns)
        size, cells = block.shape[1], block.reshape(-1)
        rows: Any = slice(None)
        if len(blocks) > 1:
            rows = np.flatnonzero((columns.start <= targets) & (targets < columns.stop))
        at = np.arange(-columns.start, block.size - columns.start, size)[rows] + targets[rows]
        with np.errstate(over="ignore", invalid="ignore"):
            if shift is not None:
                block -= shift
            picked = cells[at]
            np.exp(block, block)
            return block, rows, at, picked, matmul(block, constant((size, 1), 1, block.dtype))

    def total(parts: list[tuple]) -> ndarray:
        if len(parts) == 1:
            return parts[0][-1][:, 0]
        return np.minimum([part[-1][:, 0] for part in parts], 1e30).sum(axis=0)

    totals = total(parts := threads.each(exponentiate, blocks))
    if len(totals) and not SAFE_TOTALS[0] < totals.min() <= totals.max() < SAFE_TOTALS[1]:
        tops = threads.each(lambda columns: logits(columns).max(axis=1, keepdims=True), blocks)
        shifted = functools.partial(exponentiate, shift=np.max(tops, axis=0))
        totals = total(parts := threads.each(shifted, blocks))
    losses = np.log(totals)
    for block, rows, at, picked, _ in parts:
        losses[rows] -= picked
        block.reshape(-1)[at] -= totals[rows]
    return np.maximum(losses, 0) * scale, (scale / totals)[:, None], [part[0] for part in parts]


def loop_forward(step: Callable[..., None], gates: ndarray, states: ndarray, U: ndarray) -> None:
    """Run a recurrent cell through time. `ops/fused/recurrent.py` describes the arrays."""
    Uh = empty((len(U), *states.shape[2:]), U.dtype)
    multiply = matmul if U.size * Uh.shape[1] >= 8 * WORTH_A_THREAD else np.matmul
    old = states[:, 0]
    for t, now in enumerate(gates, 1):
        new = states[:, t]
        multiply(old[0], U, Uh)
        step(now, Uh, old, new)
        old = new


def loop_backward(
    step: Callable[..., None],
    gates: ndarray,
    states: ndarray,
    U_T: ndarray,
    d_out: ndarray,
    d_state: ndarray,
    d_Wx: ndarray,
    d_Uh: ndarray,
) -> None:
    """Run a cell's derivative back through time, carrying d_state from the last step down."""
    through_U = empty((len(U_T), *states.shape[2:]), U_T.dtype)
    multiply = matmul if U_T.size * through_U.shape[1] >= 8 * WORTH_A_THREAD else np.matmul
    d_h, shares = d_state[0], list(through_U)
    for t in reversed(range(len(gates))):
        d_state += d_out[:, t]
        step(gates[t], states[:, t], states[:, t + 1], d_state, d_Wx[:, t], d_Uh[:, t])
        multiply(d_Uh[:, t], U_T, through_U)
        for share in shares:
            d_h += share
