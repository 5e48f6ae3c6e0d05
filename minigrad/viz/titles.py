"""What each item is called, and what it computes, as in "h = tanh(a)"."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.core.tensors import Tensor
from minigrad.viz.formulas import argument, declared, index_of, is_product
from minigrad.viz.measuring import nested, number
from minigrad.viz.picture import Item, is_block, is_data
from minigrad.viz.unrolling import DIGITS

MOST_NUMBERED = 20  # ops: in a graph this small, every value gets a name
LONGEST_OPERAND = 8  # characters: a longer name is left out of formulas
UNNAMED = "·"

Names = Mapping[Any, str]


def leaves_of(nodes: list[Node], root: Any) -> list[Tensor]:
    parents = (parent for node in nodes for parent in node.parents)
    return list(dict.fromkeys(each for each in [*parents, root] if isinstance(each, Tensor)))


def distinct_names(nodes: list[Node], root: Any) -> dict[Any, str]:
    """A name for each value: its own, or L for the result, x1... for leaves and v1... for ops."""
    stems: dict[Any, str] = {leaf: leaf.name or "x" for leaf in leaves_of(nodes, root)}
    stems |= {node: node.name or ("L" if node is root else "v") for node in nodes}
    uses, names = Counter(stems.values()), {}
    taken = set(uses)
    for vertex, stem in stems.items():
        if uses[stem] > 1 or not (vertex.name or vertex is root):
            stem = next(name for n in itertools.count(1) if (name := f"{stem}{n}") not in taken)
        names[vertex] = stem
        taken.add(stem)
    return names


def add_titles(items: list[Item]) -> None:
    """A small plain graph gets the names that `explain` uses, so that the two read side by side."""
    nodes = [item.members[0] for item in items if item.kind == "op"]
    plain = all(len(item.members) == 1 and not item.boxes and not item.place for item in items)
    shown = set(nodes)
    whole = all(p in shown for node in nodes for p in node.parents if type(p) is Node)
    numbered = nodes and plain and whole and len(nodes) <= MOST_NUMBERED
    names = distinct_names(nodes, nodes[-1]) if numbered else {}
    for item in items:
        item.names = {end: name for end in item.ends if (name := names.get(end, end.name))}
        if item.kind == "gap" and not item.title:
            item.title = f"… {sum(type(each) is Node for each in item.members):,} more ops …"
        elif item.members and not item.title:
            item.title = _title(item, names)


def _title(item: Item, names: Names) -> str:
    """As in "h = tanh(a)". What differs between the steps of a folded loop is shown as a range."""
    ends = item.ends
    name = " … ".join(dict.fromkeys(item.names.values()))
    if item.is_leaf:
        return name or ("leaf" if item.kind == "parameter" else "input")
    texts = dict.fromkeys(_op_text(end, _operands(end, ends, names), bool(name)) for end in ends)
    return f"{name} = {' … '.join(texts)}" if name else " … ".join(texts)


def _name_in_formulas(ends: list[Any], names: Names) -> str:
    """The name of one argument. If it is h1 in the first step and h9 in the last, that is h."""
    last = ends[-1]
    if type(last) is Node and _is_matrix_transpose(last):
        inner = _name_in_formulas([last.parents[0]], names)
        return names.get(last, last.name) or (inner and inner + "ᵀ")
    if is_block(last) and last.name is None and len(set(ends)) == 1 and last not in names:
        return f"{last.parents[0].name or ''}[{last.args[1][0]}]"
    given = {names.get(end, end.name) or "" for end in ends if end is not None}
    if len(given) > 1:
        given = {name.rstrip(DIGITS + "_") for name in given}
    name = given.pop() if len(given) == 1 else ""
    return name if len(name) <= LONGEST_OPERAND else ""


def _is_matrix_transpose(node: Node) -> bool:
    n = len(node.shape)
    swapped = [(*range(n - 2), n - 1, n - 2), None if n == 2 else ()]
    is_transpose = node.op.traits.plumbing and "axes" in node.op.names
    axes = argument(node, "axes")
    return is_transpose and not backend.is_array(axes) and axes in swapped


def _operands(node: Node, ends: list[Node], names: Names) -> list[str]:
    """Each argument's name, or the constant itself, or "" if only its arrow identifies it."""

    def text(i: int, arg: Any) -> str:
        if node.parents[i] is not None or ends[-1].parents[i] is not None:
            return _name_in_formulas([end.parents[i] for end in ends], names)
        if type(arg) in (int, float):
            return number(arg, 3)
        if not backend.is_array(arg) or is_data(node, i):
            return ""
        return nested(backend.to_host(arg), 3) if arg.size <= 3 else "constant"

    return [text(i, arg) for i, arg in enumerate(node.args)]


def _op_text(node: Node, args: list[str], named: bool) -> str:
    """The op's formula if that is written with operators, and otherwise a call of its name."""
    op, formula = node.op.name, declared(node.op).forward
    if node.op.traits.title:
        return node.op.traits.title
    if len(args) == 2 and (infix := re.fullmatch(r"a ?([+−·/^@]) ?\(?b\)?", formula)):
        return _infix(infix[1].replace("·", "×"), args, named)
    if is_product(node) and args[1]:
        x, W, *b = (arg or UNNAMED for arg in args)
        return f"{x} @ {W} + {b[0]}" if b and node.args[2] is not None else f"{x} @ {W}"
    if formula == "−x":
        return f"−{args[0]}" if args[0] else "negate"
    if index := index_of(node):
        return _pick(args[0], index_text(index))
    inputs = [arg for arg, parent in zip(args, node.parents, strict=True) if parent is not None]
    return f"{op}({', '.join(inputs)})" if all(inputs) and 0 < len(inputs) <= 3 else op


def _infix(symbol: str, args: list[str], named: bool) -> str:
    """As in "a + b", or "+ b" where the arrow that comes in can be read as the left side."""
    left, right = args
    if symbol in "+×" and not right:
        left, right = right, left
    if not named and not left:
        return f"{symbol} {right}".strip()
    return f"{left or UNNAMED} {symbol} {right or UNNAMED}"


def _pick(name: str, index: str) -> str:
    if name:
        return f"{name}[{index}]"
    return f"pick {index}" if index.startswith("[") else f"pick [{index}]"


def index_text(index: tuple) -> str:
    def part_text(part: Any) -> str:
        if type(part) is slice:
            ends = (part.start, part.stop, part.step)[: 2 if part.step is None else 3]
            return ":".join("" if end is None else str(end) for end in ends)
        if backend.is_array(part):
            return str(backend.to_host(part).tolist()) if part.size <= 6 else "…"
        return "…" if part is ... else str(part)

    return ", ".join(map(part_text, index))
