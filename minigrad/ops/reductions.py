"""Ops that combine the elements along an axis. `axis=None` means all of them."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad import backend
from minigrad.backend import Array, raw, xp
from minigrad.core.operands import accurate_sum
from minigrad.core.operation import primitive
from minigrad.core.traits import Traits
from minigrad.ops.elementwise import exp
from minigrad.ops.indexing import spread
from minigrad.ops.shapes import broadcast_to, flip

Axis = int | tuple[int, ...] | None


def as_floats(x: Array) -> Array:
    """In a narrow integer type, such as an image's, -x and x * x would wrap round."""
    return x * 1.0 if hasattr(x, "dtype") and x.dtype.kind != "f" else x


def reduced_axes(x: Array, axis: Axis) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def reduced_count(x: Array, axis: Axis) -> int:
    """How many elements go into each result."""
    return math.prod(x.shape[i] for i in reduced_axes(x, axis))


def _keepdims(reduced: Array, x: Array, axis: Axis) -> Array:
    """A reduction of x, with its axes back at length 1 so that it broadcasts against x."""
    axes = reduced_axes(x, axis)
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


@primitive
def sum(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """y = Σ x

    ∂L/∂x = broadcast(g)
    """
    return accurate_sum(x, axis, keepdims)


@sum.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return broadcast_to(_keepdims(grad, x, axis), x.shape)


@primitive
def mean(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """y = mean(x)

    ∂L/∂x = broadcast(g) / n
    """
    total = x.sum(axis=axis, keepdims=keepdims, dtype=np.float64)  # see accurate_sum
    return (total / reduced_count(x, axis)).astype(np.result_type(x.dtype, 1.0))


@mean.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return broadcast_to(_keepdims(grad, x, axis) / reduced_count(x, axis), x.shape)


@primitive
def max(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """y = max(x)

    ∂L/∂x = g · [x = y] / Σ[x = y]

    Ties share the gradient.
    """
    return x.max(axis=axis, keepdims=keepdims)


@primitive
def min(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """y = min(x)

    ∂L/∂x = g · [x = y] / Σ[x = y]

    Ties share the gradient.
    """
    return x.min(axis=axis, keepdims=keepdims)


@max.backward
@min.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    winners = (x == _keepdims(out, x, axis)).astype(x.dtype)
    return winners * (_keepdims(grad, x, axis) / sum(winners, axis, keepdims=True))


@primitive
def argmax(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element."""
    return x.argmax(axis=axis, keepdims=keepdims)


def _safe_shift(x: Array, axis: Axis) -> Array:
    """The maximum m, so that e^(x - m) can't overflow; but 0 where that is infinite."""
    m = raw(x).max(axis=axis, keepdims=True)
    return np.where(np.isfinite(m), m, 0)


@primitive
def logsumexp(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """y = log(Σ exp(x))

    ∂L/∂x = g · softmax(x)
    """
    x = as_floats(x)
    m = _safe_shift(x, axis)
    with np.errstate(divide="ignore", over="ignore"):  # a row of -inf gives log 0
        out = m + np.log(accurate_sum(np.exp(x - m), axis, keepdims=True))
    return out if keepdims else out.squeeze(axis)


@logsumexp.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    e = exp(x - _safe_shift(x, axis))
    total = sum(e, axis, keepdims=True)
    return e * (_keepdims(grad, x, axis) / (total + (total == 0)))  # a row of -inf gets 0, not 0/0


@primitive
def cumsum(x: Array, axis: int | None = None) -> Array:
    """y = cumsum(x)

    ∂L/∂x = flip(cumsum(flip(g)))

    y[t] = x[0] + ... + x[t]
    """
    if x.dtype.kind != "f":
        return x.cumsum(axis=axis)
    return x.cumsum(axis=axis, dtype=np.float64).astype(x.dtype)  # see accurate_sum


@cumsum.backward
def _(grad: Array, out: Array, x: Array, axis: int | None) -> Array:
    return flip(cumsum(flip(grad, axis), axis), axis).reshape(x.shape)


@Traits(title="running max")
@primitive
def cummax(x: Array, axis: int = 0) -> Array:
    """y = cummax(x)

    ∂L/∂x = scatter(g, argmax so far)

    y[t] = max(x[0], ..., x[t]). In a tie, the latest takes the gradient.
    """
    return backend.running_max(x, normalize_axis_index(axis, x.ndim))


@cummax.backward
def _(grad: Array, out: Array, x: Array, axis: int) -> Array:
    values, axis = raw(x), normalize_axis_index(axis, x.ndim)
    ranges = [xp(values).arange(n, dtype=np.int32) for n in x.shape]
    index = [each.reshape(-1, *[1] * (x.ndim - 1 - i)) for i, each in enumerate(ranges)]
    is_record = (values == raw(out)) | np.isnan(values)
    index[axis] = backend.running_max(np.where(is_record, index[axis], 0), axis)
    return spread(grad, tuple(index), x.shape)
