"""Of a large array, only the parts that a program reads need be moved to where it can read them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from minigrad.compiler.ir import Graph, Value, ancestors, substitute
from minigrad.compiler.layouts import Layout

LARGE = 1 << 14  # elements


class Part(NamedTuple):
    """Names an input that is a copy of some elements of another."""

    whole: Value
    layout: Layout


def parts_as_inputs(graph: Graph, roots: Sequence[Value], inputs: Collection[Value]) -> dict:
    """The roots' new forms, in which small views of these inputs are inputs themselves."""
    users = defaultdict(list, {root: [root] for root in roots})
    for value in ancestors(roots):
        for arg in value.args:
            users[arg].append(value)
    parts: dict[Value, Value] = {}
    for whole in [each for each in inputs if each.size >= LARGE]:
        views = sorted(users[whole], key=lambda value: value.order)
        if all(v.op == "view" for v in views) and 4 * sum(v.size for v in views) < whole.size:
            parts |= {
                v: graph.make("input", (), v.shape, v.dtype, Part(whole, v.layout)) for v in views
            }
    return substitute(graph, roots, {}, parts)
