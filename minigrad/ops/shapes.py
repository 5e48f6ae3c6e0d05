"""Joining, cutting, padding and reversing."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.backend import Array, xp
from minigrad.core.operation import op


def along(axis: int, x: Array, index: Any) -> tuple:
    """The index that applies `index` to one axis of x."""
    return (slice(None),) * normalize_axis_index(axis, x.ndim) + (index,)


def lanes(x: Array, axis: int) -> tuple[int, int, int]:
    """The shape of x as (everything before the axis, the axis, everything after)."""
    axis = normalize_axis_index(axis, x.ndim)
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join along an axis that they already have."""
    return _concatenate(*arrays, axis=axis)


@op
def _concatenate(*arrays: Array, axis: int = 0) -> Array:
    """The arrays, end to end."""
    return xp(*arrays).concatenate(arrays, axis)


@_concatenate.backward
def _(grad: Array, out: Array, *arrays: Array, axis: int) -> list[Array]:
    return split(grad, list(itertools.accumulate(x.shape[axis] for x in arrays[:-1])), axis)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join along a new axis."""
    return _stack(*arrays, axis=axis)


@op
def _stack(*arrays: Array, axis: int = 0) -> Array:
    """The arrays, side by side."""
    return xp(*arrays).stack(arrays, axis)


@_stack.backward
def _(grad: Array, out: Array, *arrays: Array, axis: int) -> list[Array]:
    return [grad[along(axis, grad, i)] for i in range(len(arrays))]


def split(x: Array, sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    """As in NumPy: cut into this many equal pieces, or at these positions."""
    length = x.shape[normalize_axis_index(axis, x.ndim, "split")]
    if isinstance(sections, int | np.integer):
        if sections < 1 or length % sections:
            raise ValueError(f"split: axis {axis} of {x.shape} has no {sections} equal pieces")
        sections = [length // sections * i for i in range(1, sections)]
    edges = itertools.pairwise([0, *sections, length])
    return [x[along(axis, x, slice(start, stop))] for start, stop in edges]


def pad(x: Array, widths: Any, value: float = 0) -> Array:
    """Surround x with a value. `widths` is a number, a (before, after) pair, or a pair an axis."""
    pairs = np.asarray(widths)
    if pairs.shape not in ((), (2,), (1, 2), (x.ndim, 2)) or (pairs < 0).any():
        raise ValueError(f"pad: {widths} gives no (before, after) for each axis of {x.shape}")
    return _pad(x, tuple(map(tuple, np.broadcast_to(pairs, (x.ndim, 2)).tolist())), value)


def _inside(x: Array, widths: tuple) -> tuple:
    return tuple(slice(a, a + n) for (a, _), n in zip(widths, x.shape, strict=True))


@op
def _pad(x: Array, widths: tuple, value: float) -> Array:
    """x, with a border of one value."""
    shape = [a + n + b for (a, b), n in zip(widths, x.shape, strict=True)]
    out = xp(x).full(shape, value, x.dtype)
    out[_inside(x, widths)] = x
    return out


@_pad.backward
def _(grad: Array, out: Array, x: Array, widths: tuple, value: float) -> Array:
    return grad[_inside(x, widths)]


@op
def flip(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """x in reverse order along an axis."""
    return xp(x).flip(x, axis)


@flip.backward
def _(grad: Array, out: Array, x: Array, axis: Any) -> Array:
    return flip(grad, axis)
