"""How threads share products and reductions. That takes two more primitives:

partial   a reduction across rows, with a result for each thread's rows
pack      a matrix in the order in which a product's kernel reads it
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.compiler.cpu import products
from minigrad.compiler.ir import Graph, Value
from minigrad.compiler.layouts import dense
from minigrad.compiler.lowering import Rule
from minigrad.compiler.simplify import Survey

IN_MEMORY = {"input", "data", "matmul", "join", "call", "scatter"}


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


def add_in_products(survey: Survey) -> dict[Value, Value]:
    """A product can add a matrix as it stores its result: a bias, or the product before it."""
    graph, instead = survey.graph, {}
    for value, terms in survey.sums():
        is_own = [
            t.op == "matmul" and t.shape == value.shape and survey.uses[t] == 1 for t in terms
        ]
        products = [term for term, own in zip(terms, is_own, strict=True) if own]
        others = [term for term, own in zip(terms, is_own, strict=True) if not own]
        ready = [t for t in others if t.base.op in IN_MEMORY and t.layout.strides[-1:] == (1,)]
        if products and len(products) + len(ready) > 1:
            total = graph.broadcast(ready[0], value.shape) if ready else products.pop(0)
            for product in products:
                total = graph.make("matmul", (*product.args, total), value.shape, value.dtype)
            if ready:
                others.remove(ready[0])
            instead[value] = survey.total([total, *others])
    return instead


def rules(graph: Graph, order: Sequence[Value], threads: int) -> dict[str, Rule]:
    uses = Counter(value.args[1] for value in order if value.op == "matmul")
    return {
        "matmul": lambda old, args: _product(graph, old, args, uses[old.args[1]] > 2, threads),
        "reduce": lambda old, args: _reduction(graph, old, args[0], threads),
    }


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
    a, b, *added = args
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
