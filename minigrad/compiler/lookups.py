"""A rewrite for products with embeddings: `table[ids] @ W` is `(table @ W)[ids]`.

With far more ids than rows in the table, as for characters, the second is much less work. Its
mirror in the backward pass adds up the gradient's rows by id first: S = Σ_i onehot(id_i) g_i. Then
∂L/∂W = table[ids]ᵀ @ g = tableᵀ @ S, and ∂L/∂table = S @ Wᵀ.
"""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from minigrad.compiler.ir import BOOL, INT64, Graph, Value
from minigrad.compiler.layouts import Layout

FEWEST = 4  # lookups for each row of the table


def multiply_tables(graph: Graph, order: Sequence[Value], uses: Counter) -> dict[Value, Value]:
    instead = {}
    for value in order:
        if value.op == "matmul" and len(value.args[1].shape) == 2:
            instead[value] = _forward(graph, *value.args) or _weight_gradient(graph, *value.args)
        elif value.op == "scatter":
            instead[value] = _table_gradient(graph, value, uses)
    return {old: new for old, new in instead.items() if new}


def _forward(graph: Graph, x: Value, W: Value) -> Value | None:
    if not (found := _looked_up(graph, x)):
        return None
    product = graph.matmul(found[0], W)
    offsets, layout = _rows_at(graph, found[1], W.shape[1])
    return graph.make("gather", (product, offsets), layout.shape, W.dtype, layout)


def _weight_gradient(graph: Graph, xT: Value, g: Value) -> Value | None:
    found = len(xT.shape) == 2 and _looked_up(graph, graph.rearranged(xT, np.transpose))
    if not found:
        return None
    table, ids = found
    used = graph.rearranged(_only_rows(graph, table, ids), np.transpose)
    return graph.matmul(used, _summed_by_id(graph, g, ids, table.shape[0]))


def _table_gradient(graph: Graph, scatter: Value, uses: Counter) -> Value | None:
    total, offsets, rows = scatter.args
    ids, products = _ids(graph, total, offsets, scatter.attr), _products(rows.base, uses)
    if not ids or not products or rows.base.shape[-1] != rows.shape[-1]:
        return None
    axes = sorted(range(len(rows.shape) - 1), key=lambda axis: -rows.layout.strides[axis])
    in_order = functools.partial(np.transpose, axes=(*axes, len(axes)))  # as the products have them
    if graph.reshape(graph.rearranged(rows, in_order), (ids.size, rows.shape[-1])) is not rows.base:
        return None
    ids = graph.reshape(graph.rearranged(ids, in_order), (ids.size, 1))
    terms = [graph.matmul(_summed_by_id(graph, g, ids, total.shape[0]), WT) for g, WT in products]
    add = functools.partial(graph.map, "add", total.dtype)
    return add(total, _only_rows(graph, functools.reduce(add, terms), ids))


def _products(value: Value, uses: Counter) -> list[tuple]:
    """The operands, if the value is a sum of matrix products that nothing else needs."""
    if uses[value] == 1 and value.op == "add":
        left, right = (
            _products(arg, uses) if arg.shape == value.shape else [] for arg in value.args
        )
        return left and right and left + right
    return [value.args] * (uses[value] == 1 and value.op == "matmul" and len(value.shape) == 2)


def _looked_up(graph: Graph, x: Value) -> tuple[Value, Value] | None:
    """The table and the ids (..., 1), if x (..., d) is whole rows of a small table."""
    base, (shape, offset, strides) = x.base, x.layout
    found = _looked_up(graph, base.args[0]) if base.op == "copy" else None
    if base.op == "gather" and (ids := _ids(graph, base.args[0], base.args[1], base.attr)):
        found = base.args[0], ids
    if not found:
        return None
    (V, d), ids = found[0].shape, found[1]
    is_whole = (
        shape[-1] == d and strides[-1] == 1 and not any(n % d for n in (offset, *strides[:-1]))
    )
    if not is_whole or x.size < FEWEST * V * d:
        return None
    layout = Layout((*shape[:-1], 1), offset // d, (*[n // d for n in strides[:-1]], 0))
    return found[0], graph.view(ids, layout)


def _ids(graph: Graph, table: Value, offsets: Value, layout: Layout) -> Value | None:
    """The ids, if a gather or a scatter is of whole rows of a small matrix."""
    times = offsets.base
    if len(table.shape) != 2 or times.op != "multiply" or offsets.size < FEWEST * table.shape[0]:
        return None
    if times.args[1].number != table.shape[1] or offsets.shape[-1] != 1:
        return None
    ids = graph.view(times.args[0], offsets.layout)
    return ids if _rows_at(graph, ids, table.shape[1])[1] == layout else None


def _rows_at(graph: Graph, ids: Value, width: int) -> tuple[Value, Layout]:
    """The offsets and the layout that pick these rows of a matrix."""
    layout = Layout((*ids.shape[:-1], width), 0, (*[0] * (len(ids.shape) - 1), int(width > 1)))
    return graph.map("multiply", INT64, ids, graph.const(width, INT64)), layout


def _summed_by_id(graph: Graph, rows: Value, ids: Value, V: int) -> Value:
    zeros = graph.dense(graph.const(0, rows.dtype, (V, rows.shape[-1])))
    offsets, layout = _rows_at(graph, ids, rows.shape[-1])
    return graph.make("scatter", (zeros, offsets, rows), zeros.shape, rows.dtype, layout)


def _only_rows(graph: Graph, table: Value, ids: Value) -> Value:
    """With zeros in the rows that no id names, so that an inf or a NaN there goes no further."""
    zero, ones = graph.const(0, table.dtype), graph.const(1, table.dtype, ids.shape)
    is_used = graph.map("less", BOOL, zero, _summed_by_id(graph, ones, ids, table.shape[0]))
    return graph.map("where", table.dtype, is_used, table, zero)
