"""Products in a form that cuBLAS takes, and reductions that keep a whole GPU busy."""

import math

from minigrad.compiler.gpu import cublas, loops
from minigrad.compiler.ir import Graph, Unsupported, Value
from minigrad.compiler.lowering import Rule

MOST_TERMS = 256  # for one thread, while most of the GPU has nothing to do
MOST_PARTS = 256


def rules(graph: Graph) -> dict[str, Rule]:
    return {
        "matmul": lambda old, args: _product(graph, old, *args),
        "reduce": lambda old, args: _reduction(graph, old, args[0]),
    }


def _product(graph: Graph, old: Value, a: Value, b: Value) -> Value:
    """One matrix by one, or one stack by one."""
    if len(b.shape) == 2:
        a = graph.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
    else:
        batch = old.shape[:-2]
        a, b = (graph.broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b))
        a, b = (graph.reshape(x, (math.prod(batch), *x.shape[-2:])) for x in (a, b))
    if max(*a.shape, *b.shape) > cublas.LONGEST:
        raise Unsupported(f"cuBLAS can't multiply {a.shape} by {b.shape}")
    operands = tuple(x if cublas.matrix(x.layout) else graph.copy(x) for x in (a, b))
    return graph.make("matmul", operands, old.shape, old.dtype)


def _reduction(graph: Graph, old: Value, x: Value) -> Value:
    """A long axis is cut into parts, which are reduced apart and then together."""
    ufunc, axes = old.attr
    axis = max(axes, key=x.shape.__getitem__)
    lanes = loops.BLOCK if axes == (len(x.shape) - 1,) else loops.COLUMN_LANES
    terms = x.size // old.size // lanes
    if terms <= MOST_TERMS or 4 * old.size * lanes > loops.ENOUGH:
        return graph.rebuilt(old, (x,))
    count = min(x.shape[axis], terms // 8, MOST_PARTS)
    length, before = x.shape[axis] // count, (slice(None),) * axis
    source = x.args[0] if x.op == "cast" else x  # so that the wider numbers are never stored

    def piece(span: slice, *shape: int) -> Value:
        view = graph.rearranged(source, lambda array: array[(*before, span)])
        shaped = graph.reshape(view, (*x.shape[:axis], *shape, *x.shape[axis + 1 :]))
        return graph.cast(shaped, x.dtype)

    moved = tuple(each + (each >= axis) for each in axes)
    parts = graph.reduce(ufunc, piece(slice(count * length), count, length), moved)
    total = graph.reshape(graph.reduce(ufunc, parts, (axis,)), old.shape)
    if rest := x.shape[axis] % count:
        last = graph.reduce(ufunc, piece(slice(-rest, None), rest), axes)
        total = graph.map(ufunc, old.dtype, total, last)
    return total
