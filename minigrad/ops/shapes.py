"""Ops that move values about without changing them. Each VJP moves the gradient back."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad import backend
from minigrad.backend import Array
from minigrad.core.operation import movement, primitive
from minigrad.core.traits import Traits


def _integers(sizes: Any) -> Any:
    """A list of sizes reaches an op as an array, like any other list."""
    return sizes.tolist() if backend.is_array(sizes) else sizes


def along(axis: int, x: Array, index: Any) -> tuple:
    """The index that applies `index` to one axis of x."""
    return (slice(None),) * normalize_axis_index(axis, x.ndim) + (index,)


@Traits(plumbing=True)
@movement
def identity(x: Array) -> Array:
    """y = x

    ∂y/∂x = 1

    As a node of its own, it tells one use of a tensor apart from the others.
    """
    return x


@Traits(plumbing=True)
@movement
def broadcast_to(x: Array, shape: Any) -> Array:
    """y = broadcast(x, shape)

    ∂y/∂x = 1
    """
    return np.broadcast_to(x, _integers(shape))


@Traits(plumbing=True)
@movement
def astype(x: Array, dtype: Any) -> Array:
    """y = astype(x, dtype)

    ∂y/∂x = 1
    """
    return x.astype(dtype)


@identity.backward
@broadcast_to.backward
@astype.backward
def _(grad: Array, out: Array, x: Array, *option: Any) -> Array:
    return grad  # the engine gives it the shape and the dtype of x


@Traits(plumbing=True)
@movement
def to_device(x: Array, device: str) -> Array:
    """y = to(x, device)

    ∂y/∂x = 1
    """
    return backend.copy_to(x, device)


@to_device.backward
def _(grad: Array, out: Array, x: Array, device: str) -> Array:
    return to_device(grad, backend.device_of(backend.raw(x)))


@Traits(plumbing=True)
@movement
def reshape(x: Array, shape: Any) -> Array:
    """y = reshape(x, shape)

    ∂L/∂x = reshape(g, like x)
    """
    return x.reshape(_integers(shape))


@reshape.backward
def _(grad: Array, out: Array, x: Array, shape: Any) -> Array:
    return grad.reshape(x.shape)


@Traits(plumbing=True)
@movement
def transpose(x: Array, axes: Any = None) -> Array:
    """y = transpose(x)

    ∂L/∂x = untranspose(g)

    Axis i of the result is axis axes[i] of x. With no axes, their order is reversed.
    """
    return x.T if axes is None else x.transpose(_integers(axes))


@transpose.backward
def _(grad: Array, out: Array, x: Array, axes: Any) -> Array:
    if axes is None:
        return grad.T
    moved = [axis % x.ndim for axis in _integers(axes)]
    return grad.transpose([moved.index(axis) for axis in range(x.ndim)])


@movement
def flip(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """y = flip(x)

    ∂L/∂x = flip(g)
    """
    return np.flip(x, axis)


@flip.backward
def _(grad: Array, out: Array, x: Array, axis: Any) -> Array:
    return flip(grad, axis)


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join along an axis that they already have."""
    return _concatenate(*arrays, axis=axis)


@primitive
def _concatenate(*arrays: Array, axis: int = 0) -> Array:
    """y = concatenate(arrays)

    ∂L/∂arrays = its part of g
    """
    return np.concatenate(arrays, axis)


@_concatenate.backward
def _(grad: Array, out: Array, *arrays: Array, axis: int) -> list[Array]:
    return split(grad, list(itertools.accumulate(x.shape[axis] for x in arrays[:-1])), axis)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join along a new axis."""
    return _stack(*arrays, axis=axis)


@primitive
def _stack(*arrays: Array, axis: int = 0) -> Array:
    """y = stack(arrays)

    ∂L/∂arrays = its slice of g
    """
    return np.stack(arrays, axis)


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


@primitive
def _pad(x: Array, widths: tuple, value: float) -> Array:
    """y = pad(x, widths)

    ∂L/∂x = unpad(g)
    """
    out = x.copy()
    for axis, sides in enumerate(widths):
        if any(sides):
            shapes = [(*out.shape[:axis], n, *out.shape[axis + 1 :]) for n in sides]
            before, after = (np.full_like(x, value, shape=shape) for shape in shapes)
            out = np.concatenate([before, out, after], axis)
    return out


@_pad.backward
def _(grad: Array, out: Array, x: Array, widths: tuple, value: float) -> Array:
    return grad[tuple(slice(a, a + n) for (a, _), n in zip(widths, x.shape, strict=True))]
