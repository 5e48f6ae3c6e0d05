"""Pooling a sequence (batch, time, channels) over time: in windows, as a whole, or so far."""

import math
from typing import Any

from numpy import iinfo

from minigrad.backend import Array, raw, routines, xp
from minigrad.core.fusion import Backward, fused
from minigrad.core.structure import getitem
from minigrad.ops.activations import as_floats
from minigrad.ops.elementwise import where
from minigrad.ops.reductions import cumsum
from minigrad.ops.shapes import lanes, pad
from minigrad.ops.sliding import Padding, Window, unfold, window_for


def max_pool1d(
    x: Array, width: int | None = None, stride: int | None = None, padding: Padding = 0
) -> Array:
    """Each channel's maximum in each window. In a tie, the first takes the gradient.

    The stride is the width unless given. With no width, all of time is pooled: (batch, channels),
    and ties share the gradient. Padding never wins.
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
    x = as_floats(x)
    counts = xp(raw(x)).arange(1, x.shape[1] + 1, dtype=x.dtype)
    return cumsum(x, axis=1) / counts.reshape(-1, *[1] * (x.ndim - 2))


def _pooling_window(name: str, x: Array, width: Any, stride: Any, padding: Padding) -> Window:
    width = 1 if width is None else width
    window = window_for(name, x, width, width if stride is None else stride, padding)
    if max(window.before, window.after) >= width:
        raise ValueError(f"{name}: with padding {padding}, a window of {width} holds nothing else")
    return window


def _lowest(x: Array) -> float:
    """Padding that never wins."""
    return -math.inf if x.dtype.kind == "f" else iinfo(x.dtype).min if x.dtype.kind == "i" else 0


@fused
def _max_pool1d(x: Array, window: Window) -> Array:
    """out[t] = max(x[t], ..., x[t + width - 1])"""
    windows = unfold(x, window, _lowest(x))
    values = raw(windows)
    places = xp(values).arange(window.width)[:, None]
    return where(places == values.argmax(axis=2)[:, :, None], windows, 0).sum(axis=2)


@_max_pool1d.kernel
def _(x: Array, window: Window) -> tuple[Array, Backward]:
    # A knock-out tournament: each round takes the larger of two windows, which doubles the width.
    device, width = routines(x), 1
    rounds: list[tuple] = []
    best = pad(x, ((0, 0), (window.before, window.after), (0, 0)), _lowest(x))
    while not rounds or width < window.width:
        gap = min(width, window.width - width)
        width += gap
        stride = window.stride if width == window.width else 1
        left, right = slice(0, best.shape[1] - gap, stride), slice(gap, None, stride)
        rounds.append((best.shape, left, right, best[:, left] >= best[:, right]))
        best = device.xp.maximum(best[:, left], best[:, right])

    def backward(grad: Array) -> list[Array]:
        for shape, left, right, left_won in reversed(rounds):
            earlier = device.xp.zeros(shape, x.dtype)
            earlier[:, left], on_the_right = device.where(left_won, grad, 0), earlier[:, right]
            on_the_right += device.where(~left_won, grad, 0)
            grad = earlier
        return [grad[:, window.before : window.before + x.shape[1]]]

    return best, backward


def _sizes(x: Array, window: Window) -> Array:
    """(windows, 1): how many of each window's positions are not padding."""
    np, time = xp(x), x.shape[1]
    starts = np.arange(window.count(time))[:, None] * window.stride - window.before
    return (np.minimum(starts + window.width, time) - np.maximum(starts, 0)).astype(x.dtype)


@fused
def _avg_pool1d(x: Array, window: Window) -> Array:
    """out[t] = mean(x[t], ..., x[t + width - 1])"""
    return unfold(x, window).sum(axis=2) / _sizes(raw(x), window)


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


@fused
def cummax(x: Array, axis: int = 0) -> Array:
    """out[t] = max(x[0], ..., x[t]). In a tie, the latest takes the gradient."""
    rows = x.reshape(lanes(x, axis))
    values = raw(rows)
    np, running = xp(values), routines(values).running_max
    before, time, after = (np.arange(n) for n in values.shape)
    is_record = (values == running(values)) | np.isnan(values)
    holder = running(np.where(is_record, time[:, None], 0))
    return getitem(rows, (before[:, None, None], holder, after)).reshape(x.shape)


@cummax.kernel
def _(x: Array, axis: int) -> tuple[Array, Backward]:
    device, rows = routines(x), x.reshape(lanes(x, axis))
    out = device.running_max(rows)

    def backward(grad: Array) -> list[Array]:
        return [device.running_max_gradient(grad.reshape(out.shape), rows, out).reshape(x.shape)]

    return out.reshape(x.shape), backward


_max_pool1d.converted = cummax.converted = "f"  # the largest of some integers is an integer
