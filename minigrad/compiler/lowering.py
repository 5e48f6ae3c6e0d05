"""From the graph's primitives to those that kernels have.

store, add_at   write args[0] to a place in memory, attr = (its owner, a Layout); any further
                stores among the arguments come first. `add_at` has offsets, as scatter has
assembled       the owner's memory, once its stores are done

Each back end lowers products and reductions in its own way.
"""

from collections.abc import Callable, Sequence

from minigrad.compiler.ir import Graph, Value, ancestors
from minigrad.compiler.layouts import Layout, dense

Rule = Callable[[Value, tuple], Value]  # from a value and its lowered arguments, its lowered form


def lower(graph: Graph, roots: Sequence[Value], rules: dict[str, Rule]) -> dict[Value, Value]:
    new: dict[Value, Value] = {}
    for old in ancestors(roots):
        args = tuple([new[arg] for arg in old.args])
        if old.op in ("matmul", "call"):  # these read real memory
            args = tuple(graph.copy(x) if x.base.op in ("const", "iota") else x for x in args)
        if old.op in rules:
            new[old] = rules[old.op](old, args)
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
        else:
            new[old] = graph.rebuilt(old, args)
    return new


def store(
    graph: Graph, value: Value, owner: object, place: Layout, *after: Value, last: bool = True
) -> Value:
    """Unless it is the `last` to write there, more is written over it."""
    return graph.make("store", (value, *after), value.shape, value.dtype, (owner, place, last))
