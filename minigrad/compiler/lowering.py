"""From the graph's primitives to those that kernels have, for this machine and so many threads.

store, add_at   write args[0] to a place in memory, attr = (its owner, a Layout); any further
                stores among the arguments come first. `add_at` has offsets, as scatter has
assembled       the owner's memory, once its stores are done
partial         a reduction across rows, with a result for each thread's rows
pack            a matrix in the order in which a product's kernel reads it
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.compiler import products
from minigrad.compiler.ir import Graph, Value, ancestors
from minigrad.compiler.layouts import Layout, dense


class Product(NamedTuple):
    """A matmul is shared by "batch", "rows", "columns", or "depth", which gives partial sums."""

    split: str
    packed: bool
    columns: int


def work_of(value: Value) -> int:
    """Roughly how long a value takes, in tenths of a nanosecond."""
    if value.op == "matmul":
        depth = value.args[0].shape[-1]
        return (value.size + 3 * math.prod(value.args[1].shape[-2:]) // depth) * depth // 10
    return 0 if value.op in ("view", "input", "data", "const", "iota") else value.size


def lower(graph: Graph, roots: Sequence[Value], threads: int) -> dict[Value, Value]:
    order = ancestors(roots)
    new: dict[Value, Value] = {}
    reused = Counter(value.args[1] for value in order if value.op == "matmul")
    for old in order:
        args = tuple([new[arg] for arg in old.args])
        if old.op == "matmul":
            new[old] = _product(graph, old, args, reused[old.args[1]] > 2, threads)
        elif old.op == "join":
            covered, places = old.attr
            under = (store(graph, args[0], old, dense(old.shape), last=False),) if covered else ()
            stores = [
                store(graph, x, old, at, *under)
                for x, at in zip(args[covered:], places, strict=True)
            ]
            new[old] = graph.make("assembled", tuple(stores), old.shape, old.dtype, old)
        elif old.op == "scatter":
            total, offsets, values = args
            total = total.args[0] if total.op == "copy" else total
            first = store(graph, total, old, dense(old.shape), last=False)
            adding = graph.make(
                "add_at", (values, offsets, first), values.shape, old.dtype, (old, old.attr, True)
            )
            new[old] = graph.make("assembled", (adding,), old.shape, old.dtype, old)
        elif old.op == "reduce":
            new[old] = _reduction(graph, old, args[0], threads)
        elif old.op == "call":  # NumPy reads real memory
            args = tuple(graph.copy(x) if x.base.op in ("const", "iota") else x for x in args)
            new[old] = graph.make("call", args, old.shape, old.dtype, old.attr)
        else:
            new[old] = graph.rebuilt(old, args)
    return new


def store(
    graph: Graph, value: Value, owner: object, place: Layout, *after: Value, last: bool = True
) -> Value:
    """Unless it is the `last` to write there, more is written over it."""
    return graph.make("store", (value, *after), value.shape, value.dtype, (owner, place, last))


def _combined(graph: Graph, ufunc: str, partials: Value, shape: tuple) -> Value:
    starts = range(0, partials.size, partials.size // partials.shape[0])
    parts = [graph.view(partials, dense(shape).moved(start)) for start in starts]
    return functools.reduce(functools.partial(graph.map, ufunc, partials.dtype), parts)


def _reduction(graph: Graph, old: Value, x: Value, threads: int) -> Value:
    """Threads share the first axis. If that is reduced, each needs a result of its own."""
    first = next(axis for axis, n in enumerate(x.shape) if n > 1)
    parts = min(threads, x.shape[first])
    if first not in old.attr[1] or first == len(x.shape) - 1 or parts == 1:
        return graph.rebuilt(old, (x,))
    room = (old.size + 127) // 64 * 64  # threads that wrote to one cache line would fight over it
    partials = graph.make("partial", (x,), (parts, room), old.dtype, old.attr)
    return _combined(graph, old.attr[0], partials, old.shape)


def _product(graph: Graph, old: Value, args: tuple, reused: bool, threads: int) -> Value:
    a, b, *added = [graph.copy(x) if x.base.op in ("const", "iota") else x for x in args]
    (depth, columns), rows = b.shape[-2:], old.size // old.shape[-1]
    if 1 not in b.layout.strides[-2:] and depth > 1 and columns > 1:
        b = graph.copy(b)
    added = [x if x.layout.strides[-1] == 1 or columns == 1 else graph.copy(x) for x in added]
    is_large = work_of(old) > 200_000 * threads
    if len(b.shape) > 2:
        split = "batch" if math.prod(old.shape[:-2]) >= threads else "rows"
    elif (
        len(a.shape) == 2
        and threads > 1
        and is_large
        and depth >= max(2 * rows, 2 * columns, 64 * threads)
    ):
        partials = graph.make(
            "matmul", (a, b), (threads, *old.shape), old.dtype, Product("depth", False, columns)
        )
        total = _combined(graph, "add", partials, old.shape)
        return graph.map("add", old.dtype, total, *added) if added else total
    else:  # each thread reads all of the operand that is not split, so that should be the smaller
        is_wide = b.size * b.dtype.itemsize > 1 << 18 and columns > 2 * rows
        split = "columns" if is_wide else "rows"
    if packed := reused and len(b.shape) == 2:  # once, and not at every step of a loop
        b = graph.make("pack", (b,), products.packed_shape(b.shape, b.dtype), b.dtype)
    return graph.make(
        "matmul", (a, b, *added), old.shape, old.dtype, Product(split, packed, columns)
    )
