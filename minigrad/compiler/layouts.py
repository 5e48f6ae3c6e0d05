"""Where the elements of a view lie in a block of memory. NumPy does the arithmetic."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import backend

Shape = tuple[int, ...]

DATA_POINTER = object.__basicsize__  # where an array object keeps it, as NumPy's C interface says


class Layout(NamedTuple):
    """Element (i, j, ...) is at offset + i strides[0] + j strides[1] + ..., counted in elements."""

    shape: Shape
    offset: int
    strides: Shape  # 0 along an axis that is broadcast, or has length 1

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow one another, in order and with no gaps."""
        return self.strides == dense(self.shape).strides

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest position, and one more than the highest."""
        low = high = self.offset
        for n, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (n - 1) * stride
            else:
                high += (n - 1) * stride
        return low, high + 1

    @property
    def repeats(self) -> bool:
        """Whether it is broadcast along some axis."""
        return any(n > 1 and not step for n, step in zip(self.shape, self.strides, strict=True))

    def moved(self, distance: int) -> "Layout":
        return Layout(self.shape, self.offset + distance, self.strides)


@functools.lru_cache(maxsize=4096)
def dense(shape: Shape) -> Layout:
    strides = [math.prod(shape[axis + 1 :]) * (n > 1) for axis, n in enumerate(shape)]
    return Layout(shape, 0, tuple(strides))


def broadcast(layout: Layout, shape: Shape) -> Layout:
    if layout.shape == shape:
        return layout
    return Layout(shape, layout.offset, (0,) * (len(shape) - len(layout.shape)) + layout.strides)


def address(array: np.ndarray) -> int:
    return ctypes.c_int64.from_address(id(array) + DATA_POINTER).value


def strided(block: np.ndarray, layout: Layout) -> np.ndarray:
    """The view of a dense array that a layout describes."""
    shape, offset, strides = layout
    steps = [stride * block.itemsize for stride in strides]
    if not isinstance(block, np.ndarray):
        return _as_strided(block.reshape(-1)[offset:], shape, steps)
    if 0 in shape:
        return np.empty(shape, block.dtype)
    return np.ndarray(shape, block.dtype, block, offset * block.itemsize, steps)


def _as_strided(array: Any, shape: Shape, strides: Any) -> Any:
    library = backend.real_library(backend.device_of(array))
    return library.lib.stride_tricks.as_strided(array, shape, strides)


def changed(layout: Layout, change: Callable[[np.ndarray], Any]) -> Layout:
    """The layout that `change`, such as `np.transpose`, makes of this one.

    It is tried on memory that is never touched, and so takes no room.
    """
    block = np.empty(max(layout.bounds[1], 1), np.uint8)
    view = change(strided(block, layout))
    if not view.size:
        return dense(view.shape)
    strides = tuple(s * (n > 1) for n, s in zip(view.shape, view.strides, strict=True))
    return Layout(view.shape, address(view) - address(block), strides)


@functools.lru_cache(maxsize=4096)
def rearranged(layout: Layout, function: Callable, *options: Any) -> Layout:
    """`changed`, remembered."""
    return changed(layout, lambda view: function(view, *options)[...])


@functools.lru_cache(maxsize=4096)
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in another shape, or None if that needs a copy."""
    if layout.is_dense:
        return dense(shape).moved(layout.offset)
    try:
        return changed(layout, lambda view: view.reshape(shape, copy=False))
    except ValueError:
        return None


def layout_of(array: np.ndarray) -> Layout:
    """An array's layout within its `span`."""
    strides = [
        s // array.itemsize * (n > 1) for n, s in zip(array.shape, array.strides, strict=True)
    ]
    layout = Layout(array.shape, 0, tuple(strides))
    return layout.moved(-layout.bounds[0])


def span(array: np.ndarray) -> np.ndarray:
    """All the memory from an array's lowest element to its highest, as a vector."""
    ascending = array[tuple(slice(None, None, -1 if s < 0 else 1) for s in array.strides)]
    length = layout_of(array).bounds[1]
    return _as_strided(ascending, (length,), (array.itemsize,))


def collapsed(shape: Shape, strides: list[Shape], apart: Shape = ()) -> tuple[list[int], list[Any]]:
    """Fewer, longer axes that visit the same places of several arrays, in the same order.

    Two axes merge if, in every array, a step along the outer one is a whole run of the inner one.
    An axis in `apart` is not merged into the one before it. Gives the lengths, and for each axis
    the strides of all the arrays.
    """
    lengths: list[int] = []
    steps: list[Any] = []
    for axis, (n, step) in enumerate(zip(shape, zip(*strides, strict=True), strict=True)):
        if n == 1:
            continue
        if steps and axis not in apart and steps[-1] == tuple([n * s for s in step]):
            n *= lengths.pop()
            steps.pop()
        lengths.append(n)
        steps.append(step)
    return lengths, steps


def slices(shape: Shape, axis: int) -> list[Layout]:
    """Where each slice along an axis lies in a dense array."""
    strides = dense(shape).strides
    first = Layout(shape[:axis] + shape[axis + 1 :], 0, strides[:axis] + strides[axis + 1 :])
    return [first.moved(i * strides[axis]) for i in range(shape[axis])]


def composed(outer: Layout, inner: Layout) -> Layout | None:
    """A slice of a view as one layout. `inner` takes the elements of `outer` to be dense."""
    size = math.prod(outer.shape)
    if not all(0 <= n < size for n in (inner.offset, *inner.strides)):
        return None
    start, *steps = np.transpose(np.unravel_index([inner.offset, *inner.strides], outer.shape))
    last = start + sum(step * (n - 1) for step, n in zip(steps, inner.shape, strict=True))
    if (last >= outer.shape).any():  # it runs off the end of an axis, and on into the next
        return None
    offset, *strides = (int(index @ outer.strides) for index in (start, *steps))
    return Layout(inner.shape, outer.offset + offset, tuple(strides))
