"""Pooling a sequence (batch, time, channels) over time: in windows, as a whole, or so far."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from minigrad.backend import Array, routines, xp
from minigrad.core.fusion import Backward, fused
from minigrad.core.structure import getitem
from minigrad.ops.reductions import cumsum
from minigrad.ops.sliding import Padding, Window, unfold, window_for


def max_pool1d(
    x: Array, width: int | None = None, stride: int | None = None, padding: Padding = 0
) -> Array:
    """Each channel's maximum in each window. Ties share the gradient, and padding never wins.

    The stride is the width unless given. With no width, all of time is pooled: (batch, channels).
    """
    window = _pooling_window("max_pool1d", x, width, stride, padding)
    return x.max(axis=1) if width is None else _max_pool1d(x, window)


def avg_pool1d(
    x: Array, width: int | None = None, stride: int | None = None, padding: Padding = 0
) -> Array:
    """Each channel's mean in each window, with arguments as above. Padding is not counted."""
    window = _pooling_window("avg_pool1d", x, width, stride, padding)
    return x.mean(axis=1) if width is None else _avg_pool1d(x, window)


def running_max(x: Array) -> Array:
    """out[:, t] = max(x[:, :t + 1]): global max pooling of every prefix, in linear time."""
    return cummax(x, axis=1)


def running_mean(x: Array) -> Array:
    """out[:, t] = mean(x[:, :t + 1])"""
    counts = xp(_values(x)).arange(1, x.shape[1] + 1, dtype=x.dtype)
    return cumsum(x, axis=1) / counts.reshape(-1, *[1] * (x.ndim - 2))


def _pooling_window(name: str, x: Array, width: Any, stride: Any, padding: Padding) -> Window:
    width = 1 if width is None else width
    window = window_for(name, x, width, width if stride is None else stride, padding)
    if max(window.before, window.after) >= width:
        raise ValueError(f"{name}: with padding {padding}, a window of {width} holds nothing else")
    return window


def _values(x: Array) -> Array:
    return getattr(x, "array", x)


@fused
def _max_pool1d(x: Array, window: Window) -> Array:
    """out[t] = max(x[t], ..., x[t + width - 1])"""
    return unfold(x, window, -math.inf).max(axis=2)


@_max_pool1d.kernel
def _(x: Array, window: Window) -> tuple[Array, Backward]:
    np, taps = xp(x), window.taps(x.shape[1])
    out = np.full((len(x), window.count(x.shape[1]), x.shape[2]), -math.inf, x.dtype)
    for inside, read in taps:
        np.maximum(out[:, inside], x[:, read], out=out[:, inside])

    def backward(grad: Array) -> list[Array]:
        wins = [x[:, read] == out[:, inside] for inside, read in taps]
        ties = np.zeros(out.shape, np.uint8 if window.width < 256 else np.uint32)
        for (inside, _), won in zip(taps, wins, strict=True):
            np.add(ties[:, inside], won.view(np.uint8), out=ties[:, inside])
        share, d_x = grad / ties.astype(x.dtype), np.zeros(x.shape, x.dtype)
        for (inside, read), won in zip(taps, wins, strict=True):
            np.add(d_x[:, read], share[:, inside] * won, out=d_x[:, read])
        return [d_x]

    return out, backward


def _sizes(x: Array, window: Window) -> Array:
    """(windows, 1): how many of each window's positions are not padding."""
    np, time = xp(x), x.shape[1]
    starts = np.arange(window.count(time))[:, None] * window.stride - window.before
    return (np.minimum(starts + window.width, time) - np.maximum(starts, 0)).astype(x.dtype)


@fused
def _avg_pool1d(x: Array, window: Window) -> Array:
    """out[t] = mean(x[t], ..., x[t + width - 1])"""
    return unfold(x, window).sum(axis=2) / _sizes(_values(x), window)


@_avg_pool1d.kernel
def _(x: Array, window: Window) -> tuple[Array, Backward]:
    np, taps, sizes = xp(x), window.taps(x.shape[1]), _sizes(x, window)
    out = np.zeros((len(x), len(sizes), x.shape[2]), x.dtype)
    for inside, read in taps:
        np.add(out[:, inside], x[:, read], out=out[:, inside])
    out /= sizes

    def backward(grad: Array) -> list[Array]:
        share, d_x = grad / sizes, np.zeros(x.shape, x.dtype)
        for inside, read in taps:
            np.add(d_x[:, read], share[:, inside], out=d_x[:, read])
        return [d_x]

    return out, backward


def _lanes(x: Array, axis: int) -> tuple[int, int, int]:
    """The shape of x as (everything before the axis, the axis, everything after)."""
    axis = normalize_axis_index(axis, x.ndim)
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


@fused
def cummax(x: Array, axis: int = 0) -> Array:
    """out[t] = max(x[0], ..., x[t]). In a tie, the latest takes the gradient."""
    lanes = x.reshape(_lanes(x, axis))
    values = _values(lanes)
    np, running = xp(values), routines(values).running_max
    before, time, after = (np.arange(n) for n in values.shape)
    is_record = (values == running(values)) | np.isnan(values)
    holder = running(np.where(is_record, time[:, None], 0))
    return getitem(lanes, (before[:, None, None], holder, after)).reshape(x.shape)


@cummax.kernel
def _(x: Array, axis: int) -> tuple[Array, Backward]:
    device, lanes = routines(x), x.reshape(_lanes(x, axis))
    out = device.running_max(lanes)

    def backward(grad: Array) -> list[Array]:
        return [device.running_max_gradient(grad.reshape(out.shape), lanes, out).reshape(x.shape)]

    return out.reshape(x.shape), backward
