"""Pooling a sequence (batch, time, channels) over time: in windows, as a whole, or so far."""

import math
from typing import Any

import numpy as np

from minigrad.backend import Array, raw, xp
from minigrad.core.fusion import composite
from minigrad.ops.convolution import Padding, Window, pad_time, unfold, window_for
from minigrad.ops.elementwise import where
from minigrad.ops.reductions import as_floats, cummax, cumsum, mean, sum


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
    return mean(x, axis=1) if width is None else _avg_pool1d(as_floats(x), window)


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


@composite
def _max_pool1d(x: Array, window: Window) -> Array:
    """y = max(unfold(x))

    ∂L/∂x = fold(g · onehot(argmax(unfold(x))))

    A window's maximum is the larger of its halves', so each round can double the width.
    """
    lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min if x.dtype != bool else 0
    best, width = pad_time(x, window.before, window.after, lowest), 1
    while width < window.width:
        gap = min(width, window.width - width)
        left, right = best[:, :-gap], best[:, gap:]
        best, width = where((left >= right) | (left != left), left, right), width + gap  # NaN wins
    return best[:, :: window.stride]


@composite
def _avg_pool1d(x: Array, window: Window) -> Array:
    """y = mean(unfold(x))

    ∂L/∂x = fold(g / count)
    """
    counts = unfold(xp(raw(x)).ones((1, x.shape[1], 1), x.dtype), window).sum(axis=2)
    return sum(unfold(x, window), axis=2) / counts
