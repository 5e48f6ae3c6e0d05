"""Ops that move values about without changing them. Each rule moves the gradient back."""

from typing import Any

from minigrad import backend
from minigrad.backend import Array, xp
from minigrad.core.indexing import Sparse
from minigrad.core.operation import op


@op
def identity(x: Array) -> Array:
    """x, as a node of its own: one use of a tensor, told apart from its other uses."""
    return x


@identity.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad


@op
def getitem(x: Array, index: tuple) -> Array:
    """x[index]"""
    return x[index]


@getitem.backward
def _(grad: Array, out: Array, x: Array, index: tuple) -> Sparse:
    return Sparse(grad, index, x.shape)


@op
def scatter(values: Array, index: tuple, shape: tuple[int, ...]) -> Array:
    """Zeros of this shape, with the values added at the index: the derivative of indexing."""
    return Sparse(values, index, shape).dense()


@scatter.backward
def _(grad: Array, out: Array, values: Array, index: tuple, shape: tuple[int, ...]) -> Array:
    return getitem(grad, index)


@op
def reshape(x: Array, shape: Any) -> Array:
    """The same elements in another shape."""
    return x.reshape(_integers(shape))


@reshape.backward
def _(grad: Array, out: Array, x: Array, shape: Any) -> Array:
    return grad.reshape(x.shape)


@op
def transpose(x: Array, axes: Any = None) -> Array:
    """Axis i of the result is axis axes[i] of x. With no axes, their order is reversed."""
    return x.T if axes is None else x.transpose(_integers(axes))


@transpose.backward
def _(grad: Array, out: Array, x: Array, axes: Any) -> Array:
    if axes is None:
        return grad.T
    moved = [axis % x.ndim for axis in _integers(axes)]
    return grad.transpose([moved.index(axis) for axis in range(x.ndim)])


@op
def broadcast_to(x: Array, shape: Any) -> Array:
    """x, repeated to fill the shape."""
    return xp(x).broadcast_to(x, _integers(shape))


@broadcast_to.backward
def _(grad: Array, out: Array, x: Array, shape: Any) -> Array:
    return grad


@op
def astype(x: Array, dtype: Any) -> Array:
    """x in another dtype."""
    return x.astype(dtype)


@astype.backward
def _(grad: Array, out: Array, x: Array, dtype: Any) -> Array:
    return grad


@op
def to_device(x: Array, device: str) -> Array:
    """A copy of x on "cpu" or "cuda"."""
    return backend.copy_to(x, device)


@to_device.backward
def _(grad: Array, out: Array, x: Array, device: str) -> Array:
    return to_device(grad, backend.device_of(backend.raw(x)))


def _integers(sizes: Any) -> Any:
    """A list of sizes reaches an op as an array, like any other list."""
    return sizes.tolist() if backend.is_array(sizes) else sizes
