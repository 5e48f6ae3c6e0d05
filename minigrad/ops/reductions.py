"""Ops that combine the elements along an axis. `axis=None` means all of them."""

import math

from numpy.lib.array_utils import normalize_axis_tuple

from minigrad.backend import Array, routines, xp
from minigrad.core.operation import op
from minigrad.core.structure import broadcast_to
from minigrad.ops.activations import as_floats
from minigrad.ops.elementwise import exp
from minigrad.ops.shapes import flip, lanes

Axis = int | tuple[int, ...] | None


def _axes(x: Array, axis: Axis) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _unreduced(reduced: Array, x: Array, axis: Axis) -> Array:
    """A reduction of x, with its axes back at length 1 so that it broadcasts against x."""
    if axis is None:
        return reduced
    axes = _axes(x, axis)
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


@op
def sum(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """Σ x"""
    return x.sum(axis=axis, keepdims=keepdims)


@sum.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return broadcast_to(_unreduced(grad, x, axis), x.shape)


@op
def mean(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """Σ x / n"""
    return x.mean(axis=axis, keepdims=keepdims)


@mean.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    n = math.prod(x.shape[i] for i in _axes(x, axis))
    return broadcast_to(_unreduced(grad, x, axis) / n, x.shape)


@op
def max(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The largest element. Ties share the gradient."""
    return x.max(axis=axis, keepdims=keepdims)


@op
def min(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The smallest element. Ties share the gradient."""
    return x.min(axis=axis, keepdims=keepdims)


@max.backward
@min.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    winners = (x == _unreduced(out, x, axis)).astype(x.dtype)
    return winners * (_unreduced(grad, x, axis) / winners.sum(axis=axis, keepdims=True))


@op
def argmax(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element."""
    return x.argmax(axis=axis, keepdims=keepdims)


@op
def logsumexp(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """log Σ eˣ, computed as m + log Σ e^(x - m) so that nothing overflows."""
    np, x = xp(x), as_floats(x)
    m = x.max(axis=axis, keepdims=True)
    finite = np.isfinite(m)
    shifted = np.where(finite, x, 0) - np.where(finite, m, 0)  # an infinite m is the answer itself
    out = m + np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return out if keepdims else out.squeeze(axis)


@logsumexp.backward
def _(grad: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return _unreduced(grad, x, axis) * exp(x - _unreduced(out, x, axis))


@op
def cumsum(x: Array, axis: int | None = None) -> Array:
    """out[t] = x[0] + ... + x[t]"""
    if axis is None:
        return x.cumsum()
    return routines(x).running_sum(x.reshape(lanes(x, axis))).reshape(x.shape)


@cumsum.backward
def _(grad: Array, out: Array, x: Array, axis: int | None) -> Array:
    return flip(cumsum(flip(grad, axis), axis), axis).reshape(x.shape)
