"""The affine map, the embedding lookup and dropout."""

from typing import Any

from minigrad.backend import Array, raw, routines
from minigrad.core.arithmetic import as_rows, matmul
from minigrad.core.creation import generator
from minigrad.core.indexing import Sparse, checked_ids
from minigrad.core.operation import op
from minigrad.core.structure import broadcast_to
from minigrad.core.tensors import Tensor


@op
def affine(x: Array, W: Array, b: Array = None) -> Array:
    """x @ W + b: (..., n) @ (n, m) + (m,) -> (..., m)"""
    if W.ndim != 2:
        raise ValueError("W must be a matrix")
    out = matmul.forward(x, W)
    if b is None:
        return out
    if getattr(b, "shape", None) != W.shape[1:] or b.dtype != out.dtype:
        return out + broadcast_to(b, out.shape) if hasattr(b, "shape") else out + b
    out += b
    return out


@affine.backward_for("x")
def _(grad: Array, out: Array, x: Array, W: Array, b: Array) -> Array:
    return matmul(grad, W.T)


@affine.backward_for("W")
def _(grad: Array, out: Array, x: Array, W: Array, b: Array) -> Array:
    return matmul(as_rows(x).T, as_rows(grad))


@affine.backward_for("b")
def _(grad: Array, out: Array, x: Array, W: Array, b: Array) -> Array:
    return grad


def embedding(table: Array, ids: Any) -> Array:
    """Rows of a table (V, d), by their ids (...) -> (..., d). An id outside it is an error."""
    return _embedding(table, checked_ids(ids, len(table), f"embedding in {table.shape}: the ids"))


@op
def _embedding(table: Array, ids: Array) -> Array:
    """table[ids]"""
    return table.take(ids, axis=0)


@_embedding.backward
def _(grad: Array, out: Array, table: Array, ids: Array) -> Sparse:
    return Sparse(grad, (ids,), table.shape)


def dropout(
    x: Array, p: float = 0.5, training: bool = True, shared_axis: int | None = None
) -> Array:
    """Zero each element with probability p, and scale the rest up to keep the mean.

    With `shared_axis=1`, a sequence (batch, time, channels) loses the same channels at every step.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must lie between 0 and 1, not {p}")
    if not training or p == 0:
        return x
    if p == 1:
        return x * 0
    shape = list(x.shape)
    if shared_axis is not None:
        shape[shared_axis] = 1
    array = raw(x)
    if array.dtype.kind != "f":
        raise TypeError(f"dropout: x must hold floats, not {array.dtype}")
    mask = routines(array).dropout_mask(tuple(shape), p, array.dtype, generator())
    return _dropout(x, Tensor(mask) if isinstance(x, Tensor) else mask)


@op
def _dropout(x: Array, mask: Array) -> Array:
    """x * mask"""
    return x * mask


@_dropout.backward
def _(grad: Array, out: Array, x: Array, mask: Array) -> Array:
    return grad * mask
