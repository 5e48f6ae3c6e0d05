"""A window that slides along a sequence (batch, time, channels): convolution and pooling use it."""

import operator
from typing import Any, NamedTuple

from minigrad.backend import Array, routines
from minigrad.core.operation import op

Padding = int | tuple[int, int] | str


class Window(NamedTuple):
    width: int
    stride: int
    dilation: int
    before: int  # positions of padding
    after: int

    def count(self, time: int) -> int:
        """How many windows fit in a sequence of this length."""
        reach = self.dilation * (self.width - 1) + 1
        return (self.before + time + self.after - reach) // self.stride + 1

    def taps(self, time: int) -> list[tuple[slice, slice]]:
        """For each place in the window: the windows where it is not padding, and what they read."""
        taps = []
        for k in range(self.width):
            offset = k * self.dilation - self.before  # window i reads position i * stride + offset
            first = max(0, -(offset // self.stride))
            stop = max(first, min(self.count(time), (time - 1 - offset) // self.stride + 1))
            start = first * self.stride + offset
            read = slice(start, start + (stop - first) * self.stride, self.stride)
            taps.append((slice(first, stop), read))
        return taps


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


@op
def unfold(x: Array, window: Window, fill: float = 0) -> Array:
    """Every window, written out: (batch, time, channels) -> (batch, windows, width, channels)."""
    return routines(x).unfold(x, window, fill)


@unfold.backward
def _(grad: Array, out: Array, x: Array, window: Window, fill: float) -> Array:
    return fold(grad, window, x.shape[1])


@op
def fold(windows: Array, window: Window, time: int) -> Array:
    """Add each window's values back at the positions that it read: the derivative of `unfold`."""
    device = routines(windows)
    out = device.empty((len(windows), time, windows.shape[3]), windows.dtype)
    device.fold(windows, window, out)
    return out


@fold.backward
def _(grad: Array, out: Array, windows: Array, window: Window, time: int) -> Array:
    return unfold(grad, window)
