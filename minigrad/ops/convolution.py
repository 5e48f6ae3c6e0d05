"""Convolution along time: the same affine map, applied to every window of a sequence."""

import operator
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend import Array
from minigrad.core.fusion import composite
from minigrad.core.operation import primitive
from minigrad.ops.layers import affine
from minigrad.ops.shapes import pad

Padding = int | tuple[int, int] | str


class Window(NamedTuple):
    """A window that slides along a sequence (batch, time, channels)."""

    width: int
    stride: int
    dilation: int
    before: int  # positions of padding
    after: int

    @property
    def reach(self) -> int:
        """The distance from its first position to its last."""
        return self.dilation * (self.width - 1)

    def count(self, time: int) -> int:
        """How many windows fit in a sequence of this length."""
        return (self.before + time + self.after - self.reach - 1) // self.stride + 1


def window_for(
    name: str, x: Array, width: int, stride: int, padding: Any, dilation: int = 1
) -> Window:
    """Check the arguments. To keep the length, "same" pads both ends and "causal" the start."""
    if x.ndim != 3:
        raise ValueError(f"{name}: x must be (batch, time, channels), not {x.shape}")
    if min(width, stride, dilation) < 1:
        raise ValueError(f"{name}: the width, stride and dilation must be at least 1")
    lost = dilation * (width - 1)
    named = {"valid": (0, 0), "same": (lost // 2, lost - lost // 2), "causal": (lost, 0)}
    if isinstance(padding, str):
        pair = named.get(padding, ())
    else:
        pair = tuple(padding) if isinstance(padding, tuple | list) else (padding, padding)
    if len(pair) != 2 or min(pair) < 0:
        raise ValueError(
            f'{name}: padding is a number, a pair, "same" or "causal", not {padding!r}'
        )
    window = Window(*map(operator.index, (width, stride, dilation, *pair)))
    if window.count(x.shape[1]) < 1:
        raise ValueError(f"{name}: a window spanning {lost + 1} steps doesn't fit in x {x.shape}")
    return window


def pad_time(x: Array, before: int, after: int, value: float = 0) -> Array:
    return pad(x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)], value)


@primitive
def unfold(x: Array, window: Window) -> Array:
    """y = unfold(x)

    ∂L/∂x = fold(g)

    Every window, written out: (batch, time, channels) -> (batch, windows, width, channels).
    """
    padded = pad_time(x, window.before, window.after)
    starts = range(0, window.reach + 1, window.dilation)
    room = padded.shape[1] - window.reach  # the positions at which a window can start
    return np.stack([padded[:, k : k + room : window.stride] for k in starts], axis=2)


@unfold.backward
def _(grad: Array, out: Array, x: Array, window: Window) -> Array:
    return fold(grad, window, x.shape[1])


@primitive
def fold(windows: Array, window: Window, time: int) -> Array:
    """y = fold(windows)

    ∂L/∂windows = unfold(g)

    Each position gets the sum of the window places that read it.
    """
    (batch, count, _, *channels), stride = windows.shape, window.stride
    steps = -(-time // stride)  # position t is q stride + r, where q < steps and r < stride
    by_r = [np.zeros_like(windows, shape=(batch, steps, *channels))] * stride
    margin = window.reach // stride
    padded = pad_time(windows, margin, max(steps - count + window.before, 0))
    for k in range(window.width):
        # Place k of window i reads position i stride + k dilation - before: there, q = i + shift.
        shift, r = divmod(k * window.dilation - window.before, stride)
        by_r[r] = by_r[r] + padded[:, margin - shift : margin - shift + steps, k]
    return np.stack(by_r, axis=2).reshape(batch, steps * stride, *channels)[:, :time]


@fold.backward
def _(grad: Array, out: Array, windows: Array, window: Window, time: int) -> Array:
    return unfold(grad, window)


def conv1d(
    x: Array, W: Array, b: Array = None, stride: int = 1, padding: Padding = 0, dilation: int = 1
) -> Array:
    """out[:, t] = b + Σ_k x[:, t * stride + k * dilation] @ W[k]

    x is (batch, time, in), W (width, in, out) and b (out,). The zero padding is a number, a
    (before, after) pair, "same", or "causal", with which out[:, t] sees nothing after t.
    """
    if W.ndim != 3 or x.shape[-1:] != W.shape[1:2] or (b is not None and b.shape != W.shape[2:]):
        raise ValueError(
            "conv1d needs x (batch, time, in), W (width, in, out) and b (out,), "
            f"not x {x.shape}, W {W.shape} and b {getattr(b, 'shape', None)}"
        )
    return _conv1d(x, W, b, window_for("conv1d", x, len(W), stride, padding, dilation))


@composite
def _conv1d(x: Array, W: Array, b: Array, window: Window) -> Array:
    """y = unfold(x) @ W + b

    ∂L/∂x = fold(g @ Wᵀ)
    ∂L/∂W = unfold(x)ᵀ @ g
    ∂L/∂b = Σ g
    """
    windows, inputs = unfold(x, window), W.shape[0] * W.shape[1]
    return affine(windows.reshape(*windows.shape[:2], inputs), W.reshape(inputs, W.shape[2]), b)
