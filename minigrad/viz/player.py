"""One self-contained page that steps through the forward pass, and then the backward pass."""

import html
import json
import math
from importlib.resources import files
from string import Template
from typing import Any

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.viz.dot import Dot
from minigrad.viz.formulas import argument_names, formula_for, is_local
from minigrad.viz.labels import index_text
from minigrad.viz.measuring import Measures, Numbers, local_derivatives
from minigrad.viz.picture import Item

MOST_ROWS = 12  # of one op's inputs


class Page:
    """`source` is the DOT of the page's picture, and `steps` what it says at each step."""

    def __init__(self, items: list[Item], measures: Measures, heading: str | None) -> None:
        dot = Dot(items, measures, gradients=True, heading=None)
        self.source, self.ids, self.measures = dot.source, dot.ids, measures
        self.heading = heading or "Forward and backward"
        self.titles = {member: item.title for item in items for member in item.ends}
        ops = [item for item in items if not item.is_leaf]
        start = {
            "phase": "start",
            "title": "The inputs and parameters",
            "note": measures.missing,
            "rows": [self._leaf_row(item, measures.values, "value") for item in _leaves(items)],
        }
        end = {
            "phase": "end",
            "title": "The gradients",
            "note": "Each is the sum of the shares that reached it.",
            "rows": [
                self._leaf_row(item, measures.gradients, "gradient")
                for item in _leaves(items)
                if item.members[-1].requires_grad
            ],
        }
        self.steps = [start, *map(self._forward, ops), *map(self._backward, ops[::-1]), end]

    def html(self, svg: str) -> str:
        def asset(name: str) -> str:
            return files("minigrad.viz").joinpath(name).read_text(encoding="utf-8")

        return Template(asset("player.html")).substitute(
            title=html.escape(self.heading),
            style=asset("player.css"),
            script=asset("player.js"),
            svg=svg[svg.index("<svg") :],
            steps=json.dumps(self.steps).replace("<", "\\u003c"),  # no name can end the script
        )

    def _leaf_row(self, item: Item, known: dict[Any, Numbers], role: str) -> dict[str, Any]:
        return _row(item.title, role, known.get(item.members[-1]))

    def _step(self, item: Item, phase: str) -> dict[str, Any]:
        count, node = len(item.members), item.members[-1]
        notes = {
            "op": f"This op runs {count:,} times. The numbers are those of its last step.",
            "module": "A closed module: a greater depth shows the ops inside it.",
            "gap": "Too many ops to draw: a higher limit shows them.",
        }
        return {
            "phase": phase,
            "node": self.ids[item],
            "inputs": [self.ids[link.source] for link in item.links],
            "title": item.title,
            "formula": f"y = {formula_for(node).forward}" if item.kind == "op" else "",
            "note": notes[item.kind] if count > 1 else "",
        }

    def _inputs(self, item: Item) -> list[tuple[int, str]]:
        """The positions of the op's arguments that its formula names, with those names."""
        node = item.members[-1]
        if item.kind != "op":
            return []
        named = enumerate(argument_names(node))
        shown = [(i, name) for i, name in named if _is_operand(node, i, name)]
        return shown[:MOST_ROWS]

    def _forward(self, item: Item) -> dict[str, Any]:
        node, rows = item.members[-1], []
        known = node in self.measures.shares or not self.measures.missing
        for i, name in self._inputs(item):
            arg = node.args[i]
            if name == "index" and type(arg) is tuple:
                rows.append({"symbol": name, "role": "", "text": index_text(arg)})
            else:
                value = Numbers.of(arg) if known else None
                rows.append(_row(name, self.titles.get(node.parents[i], ""), value))
        rows.append(_row("y", "the result", self.measures.values.get(node)))
        return self._step(item, "forward") | {"rows": rows}

    def _backward(self, item: Item) -> dict[str, Any]:
        node = item.members[-1]
        rows = [_row("g = ∂L/∂y", "the gradient that arrives", self.measures.gradients.get(node))]
        shares = self.measures.shares.get(node)
        for i, name in self._inputs(item):
            parent = node.parents[i]
            if parent is None or not parent.requires_grad:
                continue
            rule = formula_for(node).backward.get(name)
            local, share = f"∂y/∂{name}", shares[i] if shares else None
            whole = share is not None and share.shape == node.shape
            if rule is None or is_local(rule):
                readable = shares and (whole if rule else math.prod(node.shape) == 1)
                derivative = local_derivatives(node)[i] if readable else None
                symbol = f"{local} = {rule}" if rule else local
                rows.append(_row(symbol, "the local derivative", derivative))
                rule = f"g · {local}" if whole or rule is None else f"Σ g · {local}"
            role = f"the share for {self.titles.get(parent, name)}"
            rows.append(_row(f"∂L/∂{name} += {rule}", role, share))
        values = self._forward(item)["rows"]
        return self._step(item, "backward") | {"rows": rows, "values": values}


def _leaves(items: list[Item]) -> list[Item]:
    return [item for item in items if item.is_leaf and item.members]


def _is_operand(node: Node, i: int, name: str) -> bool:
    arg = node.args[i]
    if node.parents[i] is not None or backend.is_array(arg):
        return True
    return (type(arg) in (int, float) and name != "axis") or (
        name == "index" and type(arg) is tuple
    )


def _row(symbol: str, role: str, numbers: Numbers | None) -> dict[str, Any]:
    text = "" if numbers is None else str(numbers).replace("], [", "],\n [")
    return {"symbol": symbol, "role": role, "text": text}
