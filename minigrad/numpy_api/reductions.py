"""NumPy's functions that combine the elements along an axis."""

import functools
import math
from typing import Any

import numpy as np

from minigrad.core.tensors import Tensor
from minigrad.numpy_api.shapes import moveaxis, sort
from minigrad.numpy_api.table import Unsupported, as_tensors, implements
from minigrad.ops import reductions
from minigrad.ops.elementwise import where
from minigrad.ops.reductions import Axis, as_floats, cummax, logsumexp, reduced_axes, reduced_count
from minigrad.ops.shapes import along, concatenate, pad


def _as(dtype: Any, a: Tensor) -> Tensor:
    return a if dtype is None else a.astype(dtype)


def _in_front(a: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    """(the elements that go into each result, *the shape of the results)"""
    axes = reduced_axes(a, axis)
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
    return moveaxis(a, axes, range(len(axes))).reshape(reduced_count(a, axis), *shape)


def _root(x: Tensor, degree: float) -> Tensor:
    """x^(1 / degree). Its slope at 0 is infinite; like that of abs, we take it to be 0."""
    return where(x == 0, 0, (x + (x == 0)) ** (1 / degree))


@implements(np.sum)
def sum(a: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.sum(_as(dtype, a), axis, keepdims)


@implements(np.mean)
def mean(a: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.mean(_as(dtype, a), axis, keepdims)


implements(np.max, np.amax)(lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims))
implements(np.min, np.amin)(lambda a, axis=None, *, keepdims=False: a.min(axis, keepdims))
implements(np.cumsum)(lambda a, axis=None, dtype=None: _as(dtype, a).cumsum(axis))


@implements(np.ptp)
def ptp(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return a.max(axis, keepdims) - a.min(axis, keepdims)


@implements(np.var)
def var(a: Tensor, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """Σ (x − mean(x))² / (n − ddof)"""
    centred = a - a.mean(axis, keepdims=True)
    return (centred * centred).sum(axis, keepdims) / max(reduced_count(a, axis) - ddof, 0)


@implements(np.std)
def std(a: Tensor, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    return _root(var(a, axis, ddof=ddof, keepdims=keepdims), 2)


@implements(np.average)
def average(a: Any, axis: Axis = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    """Σ w x / Σ w. The weights have the shape of a, or of its axes that are averaged."""
    if weights is None:
        return a.mean(reduced_axes(a, axis), keepdims)
    (a, w), axes = as_tensors(a, weights), reduced_axes(a, axis)
    if w.shape != a.shape:
        if axis is None or w.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(f"average: weights {w.shape} don't fit axis {axis} of {a.shape}")
        w = moveaxis(w.reshape(w.shape + (1,) * (a.ndim - w.ndim)), range(w.ndim), axes)
    return (a * w).sum(axes, keepdims) / w.sum(axes, keepdims)


@implements(np.median)
def median(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    rows = sort(_in_front(as_floats(a), axis, keepdims), 0)
    middle = rows[(len(rows) - 1) // 2 : len(rows) // 2 + 1].mean(0)
    return where(rows[-1] != rows[-1], math.nan, middle) if len(rows) else middle  # NaN sorts last


@implements(np.prod)
def prod(a: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """Multiplied in pairs. The usual derivative, y / x, would fail where an element is 0."""
    rows = _in_front(_as(dtype, _widened(a)), axis, keepdims)
    rows = pad(rows, [(0, 1)] + [(0, 0)] * (rows.ndim - 1), 1)  # the product of nothing is 1
    while len(rows) > 1:
        half = len(rows) // 2
        rows = concatenate([rows[:half] * rows[half : 2 * half], rows[2 * half :]])
    return rows[0]


@implements(np.cumprod)
def cumprod(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Each round doubles how far back the products reach."""
    a = _as(dtype, _widened(a))
    rows, reach = a.reshape(-1) if axis is None else moveaxis(a, axis, 0), 1
    while reach < len(rows):
        rows, reach = concatenate([rows[:reach], rows[reach:] * rows[:-reach]]), 2 * reach
    return moveaxis(rows, 0, axis or 0)


def _widened(a: Tensor) -> Tensor:
    return a if a.dtype.kind == "f" else a.astype(np.uint64 if a.dtype.kind == "u" else np.int64)


@implements(np.diff)
def diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    if n < 0 or a.dtype == bool:
        raise Unsupported(f"n={n} and dtype {a.dtype}")
    for _ in range(n):
        a = a[along(axis, a, slice(1, None))] - a[along(axis, a, slice(-1))]
    return a


@implements(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """(Σ |x|^p)^(1 / p) of vectors; of matrices, the norms that need no singular values."""
    x, axes = as_floats(x), reduced_axes(x, axis)
    if (ord is None and (axis is None or len(axes) <= 2)) or (ord == "fro" and len(axes) == 2):
        return _root((x * x).sum(axes, keepdims), 2)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):  # by column sums, or by row sums
        sums = abs(x).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return (sums.max if ord > 0 else sums.min)(axes, keepdims)
    if len(axes) != 1 or isinstance(ord, str) or ord == 0:
        raise Unsupported(f"ord={ord!r} over {len(axes)} axes")
    if abs(ord) == math.inf:
        return (abs(x).max if ord > 0 else abs(x).min)(axes, keepdims)
    return _root((abs(x) ** ord).sum(axes, keepdims), ord)


# A ufunc's methods are the same functions, but along axis 0 unless told otherwise.


def _reduce(function: Any, array: Tensor, axis: Axis = 0, *, keepdims: bool = False) -> Tensor:
    return function(array, axis, keepdims=keepdims)


REDUCED: dict[np.ufunc, Any] = {np.add: sum, np.multiply: prod, np.logaddexp: logsumexp}
REDUCED |= {np.maximum: reductions.max, np.minimum: reductions.min}
for _ufunc, _function in REDUCED.items():
    implements(_ufunc.reduce)(functools.partial(_reduce, _function))

implements(np.add.accumulate)(lambda array, axis=0: array.cumsum(axis))
implements(np.multiply.accumulate)(lambda array, axis=0: cumprod(array, axis))
implements(np.maximum.accumulate)(lambda array, axis=0: cummax(array, axis))
