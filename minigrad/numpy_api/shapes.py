"""NumPy's functions that move values about."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad import backend
from minigrad.core.tensors import Tensor
from minigrad.numpy_api.table import Unsupported, as_tensors, implements
from minigrad.ops import shapes
from minigrad.ops.elementwise import where
from minigrad.ops.shapes import along

implements(np.reshape)(lambda a, shape: a.reshape(shape))
implements(np.ravel)(lambda a: a.reshape(-1))
implements(np.transpose)(lambda a, axes=None: shapes.transpose(a, axes))
implements(np.swapaxes)(lambda a, axis1, axis2: a.swapaxes(axis1, axis2))
implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: x.swapaxes(-1, -2))
implements(np.broadcast_to)(lambda array, shape: shapes.broadcast_to(array, shape))
implements(np.flip)(lambda m, axis=None: shapes.flip(m, axis))
implements(np.flipud)(lambda m: shapes.flip(m, 0))
implements(np.fliplr)(lambda m: shapes.flip(m, 1))


def _blank(shape: tuple[int, ...]) -> np.ndarray:
    """An array that takes no room, on which NumPy can work out a shape for us."""
    return np.broadcast_to(False, shape)


@implements(np.squeeze)
def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    return a.reshape(_blank(a.shape).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Tensor, axis: Any) -> Tensor:
    return a.reshape(np.expand_dims(_blank(a.shape), axis).shape)


@implements(np.moveaxis)
def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    """On an array whose axis i has length i, the new shape is the new order of the axes."""
    return shapes.transpose(a, np.moveaxis(_blank(tuple(range(a.ndim))), source, destination).shape)


def _at_least(function: Callable) -> Callable:
    def ours(*arys: Any) -> Any:
        results = [x.reshape(function(_blank(x.shape)).shape) for x in as_tensors(*arys)]
        return results[0] if len(results) == 1 else tuple(results)

    return ours


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function)(_at_least(_function))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(shapes.broadcast_to(x, shape) for x in as_tensors(*args))


# Joining and splitting


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    parts = as_tensors(*arrays)
    return shapes.concatenate([x.reshape(-1) if axis is None else x for x in parts], axis or 0)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Tensor:
    return shapes.stack(as_tensors(*arrays), axis)


@implements(np.hstack)
def hstack(tup: Any) -> Tensor:
    parts = [x if x.ndim else x[None] for x in as_tensors(*tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in as_tensors(*tup)], 1)


implements(np.vstack)(lambda tup: concatenate(map(np.atleast_2d, as_tensors(*tup))))
implements(np.dstack)(lambda tup: concatenate(map(np.atleast_3d, as_tensors(*tup)), 2))
implements(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return shapes.split(ary, np.asarray(indices_or_sections).tolist(), axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not np.ndim(indices_or_sections):
        pieces = np.array_split(_blank((ary.shape[axis],)), operator.index(indices_or_sections))
        indices_or_sections = np.cumsum([len(piece) for piece in pieces])[:-1]
    return split(ary, indices_or_sections, axis)


# Picking


def picked(function: Callable, a: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """For a function that only copies elements: NumPy applies it to their positions."""
    positions = np.arange(a.size).reshape(a.shape)
    return a.reshape(-1)[function(positions, *args, **kwargs)]


implements(np.repeat)(lambda a, repeats, axis=None: picked(np.repeat, a, repeats, axis))
implements(np.roll)(lambda a, shift, axis=None: picked(np.roll, a, shift, axis))
implements(np.rot90)(lambda m, k=1, axes=(0, 1): picked(np.rot90, m, k, axes))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    return picked(np.tile, as_tensors(A, reps)[0], np.asarray(reps).tolist())


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    obj = obj.numpy() if isinstance(obj, Tensor) else obj
    if not isinstance(arr, Tensor):
        return np.delete(arr, obj, axis)  # type: ignore[return-value]
    return picked(np.delete, arr, obj, axis)


@implements(np.diagonal)
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return picked(np.diagonal, a, offset, axis1, axis2)


@implements(np.diag)
def diag(v: Tensor, k: int = 0) -> Tensor:
    """A matrix's diagonal, or the matrix that has this vector for its diagonal."""
    if v.ndim != 1:
        return picked(np.diag, v, k)
    return shapes.pad(v, (1, 0))[np.diag(np.arange(1, len(v) + 1), k)]  # position 0 holds a zero


@implements(np.tril)
def tril(m: Tensor, k: int = 0) -> Tensor:
    return where(np.tril(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Tensor, k: int = 0) -> Tensor:
    return where(np.triu(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(np.pad)
def pad(
    array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Tensor:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return picked(np.pad, array, pad_width, mode)
    if mode != "constant" or not np.isscalar(constant_values) or isinstance(pad_width, dict):
        raise Unsupported(f"mode={mode!r}, constant_values={constant_values}")
    return shapes.pad(array, np.broadcast_to(pad_width, (array.ndim, 2)), constant_values)  # type: ignore[arg-type]


@implements(np.take)
def take(a: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    a = a.reshape(-1) if axis is None else a
    indices = backend.copy_to(backend.raw(indices), "cpu")
    return a[along(axis or 0, a, indices * 1)]  # here True is position 1, and no mask


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    """out[i, j] = arr[i, indices[i, j]], for axis 1 of a matrix."""
    arr, indices = as_tensors(arr, indices)
    arr = arr.reshape(-1) if axis is None else arr
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError(
            f"take_along_axis of {arr.shape} needs integers with {arr.ndim} axes, "
            f"not {indices.dtype} {indices.shape}"
        )
    index = list(np.indices(arr.shape, sparse=True))
    index[normalize_axis_index(axis or 0, arr.ndim)] = indices
    return arr[tuple(index)]


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    """Always stable, so that equal elements get their gradients in their order."""
    return take_along_axis(a, np.argsort(a, axis, kind="stable"), axis)
