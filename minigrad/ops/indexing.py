"""Indexing, and its derivative, which puts each gradient back where the value came from."""

from typing import Any

import numpy as np

from minigrad.backend import Array, raw
from minigrad.core.indexing import Sparse, checked_ids, dense
from minigrad.core.operation import movement
from minigrad.core.tensors import Tensor
from minigrad.core.traits import Traits
from minigrad.ops.elementwise import where


@movement
def getitem(x: Array, index: tuple) -> Array:
    """y = x[index]

    ∂L/∂x = scatter(g, [index])
    """
    return x[index]


@getitem.backward
def _(grad: Array, out: Array, x: Array, index: tuple) -> Any:
    return spread(grad, index, x.shape)


@movement
def scatter(values: Array, index: tuple, shape: tuple[int, ...]) -> Array:
    """y = scatter(values, [index])

    ∂L/∂values = g[index]

    Zeros of this shape, with the values added at the index.
    """
    return dense(Sparse(values, index, shape))


@scatter.backward
def _(grad: Array, out: Array, values: Array, index: tuple, shape: tuple[int, ...]) -> Array:
    return getitem(grad, index)


def spread(grad: Array, index: tuple, shape: tuple[int, ...]) -> Any:
    """`scatter`, for a VJP: it stays sparse, unless it has to be differentiated in its turn."""
    return (scatter if isinstance(grad, Tensor) else Sparse)(grad, index, shape)


def embedding(table: Array, ids: Any, padding_idx: int | None = None) -> Array:
    """Rows of a table (V, d), by their ids (...) -> (..., d). An id outside it is an error.

    The row `padding_idx` is read like any other, but gets no gradient.
    """
    ids = checked_ids(ids, len(table), f"embedding in {table.shape}: the ids")
    rows = _embedding(table, ids)
    if padding_idx is None:
        return rows
    if not -len(table) <= padding_idx < len(table):
        raise IndexError(f"embedding in {table.shape}: there is no row padding_idx={padding_idx}")
    is_padding = (ids == padding_idx % len(table)).reshape(*ids.shape, *[1] * (table.ndim - 1))
    return where(is_padding, raw(rows), rows)


@Traits(title="lookup", stepwise=["ids"], ids="ids")
@movement
def _embedding(table: Array, ids: Array) -> Array:
    """y = table[ids]

    ∂L/∂table = scatter(g, ids)
    """
    return table.take(ids, axis=0)


@_embedding.backward
def _(grad: Array, out: Array, table: Array, ids: Array) -> Any:
    return spread(grad, (raw(ids),), table.shape)


def sparse_matvec(x: Array, rows: Any, columns: Any, size: int) -> Array:
    """A @ x (size,), for a sparse matrix A that has a 1 at each (rows[k], columns[k]).

    So x[columns[k]] is added to y[rows[k]]. An entry that is listed twice counts twice.
    """
    if x.ndim != 1:
        raise ValueError(f"sparse_matvec: x must be a vector, not {x.shape}")
    rows = checked_ids(rows, size, "sparse_matvec: the rows")
    columns = checked_ids(columns, len(x), "sparse_matvec: the columns")
    if rows.ndim != 1 or rows.shape != columns.shape:
        shapes = f"{rows.shape} and {columns.shape}"
        raise ValueError(f"sparse_matvec: rows and columns must both be (entries,), not {shapes}")
    return _sparse_matvec(x, rows, columns, size)


@Traits(title="sparse product", ids="columns")
@movement
def _sparse_matvec(x: Array, rows: Array, columns: Array, size: int) -> Array:
    """y = scatter(x[columns], [rows])

    ∂L/∂x = scatter(g[rows], [columns])
    """
    y = np.zeros_like(x, shape=(size,))
    np.add.at(y, rows, x.take(columns))
    return y


@_sparse_matvec.backward
def _(grad: Array, out: Array, x: Array, rows: Array, columns: Array, size: int) -> Array:
    return _sparse_matvec(grad, raw(columns), raw(rows), len(x))  # Aᵀ @ g
