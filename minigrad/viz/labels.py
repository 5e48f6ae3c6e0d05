"""The words on an item: its title, its tokens, and its numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.core.tensors import Tensor
from minigrad.viz.formulas import is_built_in
from minigrad.viz.measuring import Numbers, nested, number
from minigrad.viz.picture import Item, Link, is_data
from minigrad.viz.unrolling import LOSSES

SYMBOLS = {"add": "+", "subtract": "−", "multiply": "×", "divide": "/", "power": "^", "matmul": "@"}
TITLES = {
    "negative": "−",
    "embedding": "lookup",
    "affine_cross_entropy": "affine, cross-entropy",
    "cross_entropy": "cross-entropy",
    "cummax": "running max",
}


def title(item: Item) -> str:
    """As in "h = tanh". What differs between the steps of a folded loop is shown as a range."""
    if item.kind == "gap":
        return f"… {sum(type(each) is Node for each in item.members):,} more ops …"
    if item.title or item.kind == "ids":
        return item.title
    ends = item.members[0], item.members[-1]
    name = " … ".join(dict.fromkeys(end.name for end in ends if end.name is not None))
    if item.is_leaf:
        return name or ("leaf" if item.kind == "parameter" else "input")
    texts = list(dict.fromkeys(map(op_text, ends)))
    if len(texts) > 1:
        texts = list(dict.fromkeys(op_text(end, names=False) for end in ends))
    return f"{name} = {' … '.join(texts)}" if name else " … ".join(texts)


def op_text(node: Node, names: bool = True) -> str:
    """The op, with the constants that it was given, and for + - * / @ its operands' names too."""
    name = node.op.name
    if not is_built_in(node.op):
        return name
    if name == "getitem":
        return f"[{index_text(node.args[1])}]"
    if name not in SYMBOLS:
        return TITLES.get(name, name)
    left, right = (_operand(node, i, names) for i in range(2))
    if name in ("add", "multiply") and not right:
        left, right = "", left
    return f"{left} {SYMBOLS[name]} {right or '·' * bool(left)}".strip()


def _operand(node: Node, i: int, names: bool) -> str:
    arg, parent = node.args[i], node.parents[i]
    if parent is not None:
        return (parent.name or "") if names and len(parent.name or "") <= 4 else ""
    if is_data(node, arg) or arg is None:
        return ""
    if not hasattr(arg, "shape"):
        return number(arg, 3)
    return nested(backend.to_host(arg), 3) if arg.size <= 3 else "constant"


def index_text(index: tuple) -> str:
    def part_text(part: Any) -> str:
        if type(part) is slice:
            ends = (part.start, part.stop, part.step)[: 2 if part.step is None else 3]
            return ":".join("" if end is None else str(end) for end in ends)
        if backend.is_array(part):
            return str(part.tolist()) if part.size <= 4 else "…"
        return "…" if part is ... else str(part)

    return ", ".join(map(part_text, index))


def value_lines(numbers: Numbers | None) -> list[str]:
    """A value small enough to read, a row to a line."""
    if numbers is None or numbers.values is None or not 0 < numbers.values.size <= 8:
        return []
    values = numbers.values
    if values.size == 1:
        return [number(values.item())]
    rows = values.reshape(-1, values.shape[-1])
    return [nested(row, 3) for row in rows] if max(rows.shape) <= 4 else []


def add_tokens(items: list[Item], tokens: Sequence[str] | None, known: bool) -> list[Item]:
    """Label the columns, and show the ids that are looked up or predicted.

    A module in the graph may say how to show them, with a method `label(index, table)`.
    """
    modules = (box.module for item in items for box in item.boxes)
    label = next((m.label for m in modules if callable(getattr(m, "label", None))), None)
    labelled: list[Item] = []
    for item in items:
        ids, table = _ids_of(item)
        if ids is not None and label is not None and (known or ids.size <= 256 >= _steps(item)):
            rows = ids.reshape(-1, ids.shape[-1]) if ids.ndim > 1 else ids.reshape(1, -1)
            if item.place is None:
                words = [[label(int(i), table) for i in _some(row, 9)] for row in _some(rows, 6)]
                wide = rows.shape[1] > 9
                lines = [" ".join([*row[:-1], "…"] if wide else row) for row in words]
                lines = lines if len(rows) <= 6 else [*lines[:-1], "…"]
                labelled.append(Item("ids", [], notes=lines))
                item.links.append(Link(labelled[-1], "" if table is not None else "targets"))
            elif table is None:
                item.notes = [f"target: {label(int(ids.flat[0]), None)}"]
            elif len(item.place.loop.tokens) == item.place.step:
                item.place.loop.tokens.append(label(int(ids.flat[0]), table))
        if tokens and item.place and item.place.loop.count == len(tokens):
            item.place.loop.tokens = list(tokens)
        labelled.append(item)
    return labelled


def _steps(item: Item) -> int:
    return item.place.loop.count if item.place else 1


def _some(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:most]


def _ids_of(item: Item) -> tuple[np.ndarray | None, Tensor | None]:
    """The ids that a lookup reads and its table, or a loss's targets and None."""
    node = item.members[0]
    if item.kind != "op" or not is_built_in(node.op):
        return None, None
    if node.op.name == "embedding" and isinstance(node.parents[0], Tensor):
        ids, table = node.args[1], node.parents[0]
    elif node.op.name in LOSSES:
        ids, table = node.args[node.op.names.index("targets")], None
    else:
        return None, None
    return (backend.to_host(ids) if backend.is_array(ids) and ids.size else None), table
