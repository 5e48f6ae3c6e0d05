"""The ways in which an array gets mixed up, and the parts that it falls into."""

import itertools
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Named = Iterator[tuple[str, Callable[[np.ndarray], np.ndarray]]]


def reflections(shape: Shape, shortest: int = 2) -> Named:
    """Each swap of two axes, and each flip, that keeps this shape. They undo themselves."""
    for a, b in itertools.combinations(range(len(shape)), 2):
        if shape[a] == shape[b] > 1:
            yield "transposed", partial(np.swapaxes, axis1=a, axis2=b)
    for axes in spatial_axes(shape, shortest):
        yield f"flipped along {axes_in_words(axes)}", partial(np.flip, axis=axes)


def repairs(given: Shape, shape: Shape) -> Named:
    """What may be amiss with a gradient of the given shape, each with the way to undo it."""
    transposed = "the gradient is transposed"
    if given != shape:
        yield transposed, np.transpose
    if np.prod(given) == np.prod(shape):
        yield "the values are right, but not their shape", lambda g: g.reshape(shape)
        for a, b in itertools.combinations(range(len(shape)), 2):
            yield transposed, partial(_unswapped, shape, a, b)
    if given == shape:
        yield from ((f"the gradient is {how}", undo) for how, undo in reflections(shape))
        for axes, by in itertools.product(spatial_axes(shape, 3), (1, -1, 2, -2)):
            how = f"shifted by {abs(by)} along {axes_in_words(axes)}"
            yield f"the gradient is {how}", partial(_shifted, axes, by)
    for count in range(1, len(given) + 1):
        for axes in itertools.combinations(range(len(given)), count):
            if np.prod(np.delete(given, axes)) == np.prod(shape) < np.prod(given):
                yield "a broadcast is not summed", partial(_summed, shape, axes)
    if len(given) == len(shape):
        middle = [slice((m - n) // 2, (m + n) // 2) for m, n in zip(given, shape, strict=True)]
        yield "the padding is not cut off", lambda g: g[tuple(middle)]


def _unswapped(shape: Shape, a: int, b: int, g: np.ndarray) -> np.ndarray:
    """Swap two axes back, even if a reshape hid the swap."""
    swapped = list(shape)
    swapped[a], swapped[b] = shape[b], shape[a]
    return g.reshape(swapped).swapaxes(a, b)


def _shifted(axes: Shape, by: int, g: np.ndarray) -> np.ndarray:
    g = np.roll(g, by, axes)
    for axis in axes:  # what rolled round the edge is not known
        g[along(axis, slice(by) if by > 0 else slice(by, None))] = np.nan
    return g


def _summed(shape: Shape, axes: Shape, g: np.ndarray) -> np.ndarray:
    return g.sum(axes).reshape(shape)


def spatial_axes(shape: Shape, shortest: int) -> list[Shape]:
    """Each axis, as for time, and each pair of neighbours, as for an image."""
    long = [a for a, n in enumerate(shape) if n >= shortest]
    return [(a,) for a in long] + [(a, a + 1) for a in long if a + 1 in long]


def pieces(shape: Shape, widths: Collection[int]) -> Iterator[Any]:
    """The index of the whole, of each block, and of each slice, such as a time step."""
    yield ...
    yield from blocks(shape, widths)
    for axis, n in sorted(enumerate(shape), key=lambda pair: pair[1]):
        yield from (along(axis, i) for i in range(n) if n > 1)


def blocks(shape: Shape, widths: Collection[int]) -> Iterator[tuple[Any, ...]]:
    """The index of each of two to four equal blocks, such as gates whose weights share a matrix."""
    for (axis, n), count in itertools.product(enumerate(shape), (2, 3, 4)):
        if n % count == 0 and (width := n // count) in widths and width > 1:
            yield from (along(axis, slice(a, a + width)) for a in range(0, n, width))


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (index,)


def subscript(index: Any) -> str:
    """An index as Python writes it: [:, 0:3]."""
    if index is ...:
        return ""
    parts = [f"{i.start}:{i.stop}" if isinstance(i, slice) else str(i) for i in index]
    return f"[{', '.join(parts).replace('None:None', ':')}]"


def axes_in_words(axes: Shape) -> str:
    return ("axes " if len(axes) > 1 else "axis ") + " and ".join(map(str, axes))
