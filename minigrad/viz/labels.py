"""The words on an item: what it computes, its shape, and its numbers."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.core.tensors import Tensor
from minigrad.viz.formulas import is_built_in
from minigrad.viz.measuring import Measures, Numbers, nested, number, shape_text
from minigrad.viz.picture import Item, is_block, is_data
from minigrad.viz.unrolling import DIGITS

MOST_NUMBERED = 20  # ops: in a graph this small, every value gets a name
UNNAMED = "·"
SYMBOLS = {"add": "+", "subtract": "−", "multiply": "×", "divide": "/", "power": "^", "matmul": "@"}
TITLES = {
    "embedding": "lookup",
    "affine_cross_entropy": "cross-entropy",
    "cross_entropy": "cross-entropy",
    "cummax": "running max",
}

Names = Mapping[Any, str]


class Line(NamedTuple):
    text: str
    role: str  # name, title, note, value, gradient or token


def leaves_of(nodes: list[Node], root: Any) -> list[Tensor]:
    parents = (parent for node in nodes for parent in node.parents)
    return list(dict.fromkeys(each for each in [*parents, root] if isinstance(each, Tensor)))


def distinct_names(nodes: list[Node], root: Any) -> dict[Any, str]:
    """Those that were given; else L for the result, x1, x2... for leaves and v1, v2... for ops."""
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
    texts = {_op_text(end, _operands(end, ends, names), bool(name)): None for end in ends}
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
    given = {name.rstrip(DIGITS + "_") for name in given} if len(given) > 1 else given
    return given.pop() if len(given) == 1 and len(min(given)) <= 8 else ""


def _is_matrix_transpose(node: Node) -> bool:
    n = len(node.shape)
    swapped = [(*range(n - 2), n - 1, n - 2), None if n == 2 else ()]
    return (
        node.op.name == "transpose"
        and not backend.is_array(node.args[1])
        and node.args[1] in swapped
    )


def _operands(node: Node, ends: list[Node], names: Names) -> list[str]:
    """Each argument's name, or the constant itself, or "" if an arrow has to speak for it."""

    def text(i: int, arg: Any) -> str:
        if node.parents[i] is not None or ends[-1].parents[i] is not None:
            return _name_in_formulas([end.parents[i] for end in ends], names)
        if type(arg) in (int, float):
            return number(arg, 3)
        if not backend.is_array(arg) or is_data(node, arg):
            return ""
        return nested(backend.to_host(arg), 3) if arg.size <= 3 else "constant"

    return list(itertools.starmap(text, enumerate(node.args)))


def _op_text(node: Node, args: list[str], named: bool) -> str:
    op = node.op.name
    first = args[0] or UNNAMED
    if is_built_in(node.op):
        if op in SYMBOLS:
            left, right = args if op not in ("add", "multiply") or args[1] else args[::-1]
            if not named and not left:
                return f"{SYMBOLS[op]} {right}".strip()
            return f"{left or UNNAMED} {SYMBOLS[op]} {right or UNNAMED}"
        if op == "affine" and args[1]:
            return f"{first} @ {args[1]}" + (
                f" + {args[2] or UNNAMED}" * (node.args[2] is not None)
            )
        if op == "negative":
            return f"−{args[0]}" if args[0] else "negate"
        if op == "getitem":
            index = index_text(node.args[1])
            return (
                f"{args[0]}[{index}]"
                if args[0]
                else f"pick {index}"
                if index[:1] == "["
                else f"pick [{index}]"
            )
        op = TITLES.get(op, op)
    inputs = [arg for arg, parent in zip(args, node.parents, strict=True) if parent is not None]
    spelt_out = all(inputs) and op not in TITLES.values()
    return f"{op}({', '.join(inputs)})" if spelt_out and 0 < len(inputs) <= 3 else op


def index_text(index: tuple) -> str:
    def part_text(part: Any) -> str:
        if type(part) is slice:
            ends = (part.start, part.stop, part.step)[: 2 if part.step is None else 3]
            return ":".join("" if end is None else str(end) for end in ends)
        if backend.is_array(part):
            return str(backend.to_host(part).tolist()) if part.size <= 6 else "…"
        return "…" if part is ... else str(part)

    return ", ".join(map(part_text, index))


def lines_of(item: Item, measures: Measures, gradients: bool) -> list[Line]:
    """All that is written on an item, from the top."""
    if item.kind == "ids":
        return [Line(note, "token") for note in item.notes]
    last = item.members[-1]
    lines = [Line(item.title, "name" if item.kind != "op" or last.name else "title")]
    lines += [Line(note, "note") for note in _notes(item)]
    if item.kind == "gap":
        return lines
    if last.shape:
        shapes = dict.fromkeys([last.shape, item.final_shape or last.shape])
        lines.append(Line(" as ".join(map(shape_text, shapes)), "note"))
    room = 2 if item.place else 4  # numbers in a row
    values = _first_to_last([measures.values.get(end) for end in item.ends], room)
    lines += [Line(text, "value") for text in values]
    found = [measures.gradients[end] for end in item.ends if end in measures.gradients]
    if gradients and found:
        texts = _first_to_last(found, min(room, 3))
        norms = " … ".join(dict.fromkeys(number(gradient.norm, 2) for gradient in found))
        lines.append(Line(f"grad {texts[0]}" if len(texts) == 1 else f"|grad| {norms}", "gradient"))
    return lines


def _notes(item: Item) -> list[str]:
    """The parameters inside a closed item, the logits of a fused loss, and a column's target."""
    if item.kind in ("module", "gap"):
        leaves = (member for member in item.members if type(member) is not Node)
        names = list(dict.fromkeys(leaf.name for leaf in leaves if leaf.name))
        names = names if len(names) <= 12 else [*names[:6], "…", names[-1]]
        return [", ".join(names[i : i + 4]) for i in range(0, len(names), 4)]
    node, notes = item.members[0], item.notes
    if item.kind == "op" and node.op.name == "affine_cross_entropy" and is_built_in(node.op):
        _, b, *args = (arg or UNNAMED for arg in _operands(node, item.ends, {}))
        terms = [f"{x} @ {W}" for x, W in zip(args[::2], args[1::2], strict=True)]
        return ["of " + " + ".join(terms + [b] * (node.args[1] is not None)), *notes]
    return notes


def _first_to_last(ends: Sequence[Numbers | None], room: int) -> list[str]:
    """A value small enough to read, a row to a line. Of a folded item, only single numbers."""
    arrays = [end.values for end in ends if end is not None and end.values is not None]
    if len(arrays) < len(ends) or not all(0 < array.size <= 9 for array in arrays):
        return []
    if all(array.size == 1 for array in arrays):
        return [" … ".join(dict.fromkeys(number(array.item()) for array in arrays))]
    rows = arrays[0].reshape(math.prod(arrays[0].shape[:-1]), -1) if arrays[0].ndim else arrays[0]
    return [nested(row, 3) for row in rows] if len(ends) == 1 and max(rows.shape) <= room else []
