"""One self-contained page that steps through the forward pass, and then the backward pass."""

import html
import json
import math
from collections.abc import Collection
from importlib.resources import files
from string import Template
from typing import Any

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.viz.dot import Dot
from minigrad.viz.formulas import argument_names, formula_for, is_local, split_where
from minigrad.viz.measuring import Measures, Numbers, local_derivatives
from minigrad.viz.notation import Plain
from minigrad.viz.picture import Item
from minigrad.viz.titles import index_text

MOST_INPUTS = 12  # of one op

Row = dict[str, str]  # a symbol, its value as text, and its role
Step = dict[str, Any]


class Page:
    """`source` is the DOT of the page's picture, and `steps` what it says at each step."""

    def __init__(self, items: list[Item], measures: Measures, heading: str | None) -> None:
        dot = Dot(items, measures, gradients=True, heading=None)
        self.source, self.ids, self.measures = dot.source, dot.ids, measures
        self.heading = heading or "Forward and backward"
        self.names = {end: name for item in items for end, name in item.names.items()}
        self.taken = set(self.names.values())
        self.loss = self.names.get(items[-1].members[-1], "L")
        leaves = [(item.title, item.members[-1]) for item in items if item.is_leaf and item.members]
        start = {
            "phase": "start",
            "title": "The inputs and parameters",
            "note": measures.missing or "Step with the arrow keys. Drag to pan, scroll to zoom.",
            "values": [_row(name, measures.values.get(leaf)) for name, leaf in leaves],
        }
        end = {
            "phase": "end",
            "title": "The gradients",
            "note": "Each is the sum of the gradients from all its uses.",
            "derivatives": [
                _row(f"∂{self.loss}/∂{name}", measures.gradients.get(leaf))
                for name, leaf in leaves
                if leaf.requires_grad
            ],
        }
        pairs = [self._forward_and_backward(item) for item in items if not item.is_leaf]
        self.steps = [start, *(f for f, _ in pairs), *(b for _, b in reversed(pairs)), end]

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

    def _forward_and_backward(self, item: Item) -> tuple[Step, Step]:
        """The item's forward step, and its backward step, which adds the gradients."""
        node = item.members[-1]
        inputs = _inputs(node) if item.kind == "op" else {}
        symbols = {i: self._symbol(node, i, name) for i, name in inputs.items()}
        y = self.names.get(node) or self._unused("y", symbols.values())
        # Where a formula's letter stands for several arguments, it lists them.
        words = {"y": y, "g": "grad"} | {
            name: ", ".join(symbols[i] for i in inputs if inputs[i] == name)
            for name in inputs.values()
        }
        formula = f"y = {formula_for(node).forward}" if item.kind == "op" else ""
        values = [self._value(node, i, symbol) for i, symbol in symbols.items()]
        step = {
            "node": self.ids[item],
            "inputs": [self.ids[link.source] for link in item.links],
            "title": item.title,
            "formula": Plain().formula(formula, words),
            "note": _note(item),
            "values": [*values, _row(y, self.measures.values.get(node), "the result")],
        }
        local, grads = self._derivatives(node, y, symbols, words) if inputs else ([], [])
        gradient = self.measures.gradients.get(node)
        arrived = _row(f"grad = ∂{self.loss}/∂{y}", gradient, "arrives here")
        to_come = [_row(grad["symbol"], None, "on the way back") for grad in grads]
        return (
            step | {"phase": "forward", "derivatives": local + to_come},
            step | {"phase": "backward", "derivatives": [arrived, *local, *grads]},
        )

    def _derivatives(
        self, node: Node, y: str, symbols: dict[int, str], words: dict[str, str]
    ) -> tuple[list[Row], list[Row]]:
        """An op's local derivatives, and its input gradients."""
        names, formulas = argument_names(node), formula_for(node).backward
        local, grads, clauses = [], [], []
        for i, symbol in symbols.items():
            parent = node.parents[i]
            if parent is None or not parent.requires_grad:
                continue
            formula, where = split_where(formulas.get(names[i], ""))
            if where:
                clauses.append(Plain().formula(where, words))
            text = Plain().formula(formula, words)
            if is_local(formula + where):
                derivative = f"∂{y}/∂{symbol}"
                local.append(self._local(node, i, derivative, text))
                broadcast = formula and parent.shape != node.shape
                text = f"Σ grad · {derivative}" if broadcast else f"grad · {derivative}"
            grad = self.measures.input_gradients.get(node, [None] * len(names))[i]
            grads.append(_row(f"∂{self.loss}/∂{symbol} += {text}", grad))
        return local + [_row(clause, None) for clause in dict.fromkeys(clauses)], grads

    def _symbol(self, node: Node, i: int, formal: str) -> str:
        """The input's own name, if it has one. Otherwise the formula's letter for it."""
        parent = node.parents[i]
        if name := self.names.get(parent) or getattr(parent, "name", None):
            return name
        if argument_names(node).count(formal) > 1:
            return f"{formal}[{i}]"
        return self._unused(formal)

    def _unused(self, letter: str, also_taken: Collection[str] = ()) -> str:
        """The letter, with primes if a tensor in the picture has that name."""
        while letter in self.taken or letter in also_taken:
            letter += "'"
        return letter

    def _value(self, node: Node, i: int, symbol: str) -> Row:
        if type(node.args[i]) is tuple:
            return {"symbol": symbol, "text": index_text(node.args[i]), "role": ""}
        if not self.measures.known:
            return _row(symbol, None)
        return _row(symbol, self.measures.values.get(node.parents[i]) or Numbers.of(node.args[i]))

    def _local(self, node: Node, i: int, symbol: str, formula: str) -> Row:
        """An op with no formula may not be elementwise, so it gets a value only if scalar."""
        readable = node.parents[i].shape == node.shape if formula else math.prod(node.shape) == 1
        value = local_derivatives(node)[i] if readable and node in self.measures.gradients else None
        return _row(f"{symbol} = {formula}" if formula else symbol, value, "the local derivative")


def _inputs(node: Node) -> dict[int, str]:
    """The arguments that are values, not options: their positions, and the formula's letters."""

    def is_value(i: int, name: str) -> bool:
        arg = node.args[i]
        if node.parents[i] is not None or backend.is_array(arg):
            return True
        if name == "index":
            return type(arg) is tuple
        return type(arg) in (int, float) and name != "axis"

    inputs = [(i, name) for i, name in enumerate(argument_names(node)) if is_value(i, name)]
    return dict(inputs[:MOST_INPUTS])


def _note(item: Item) -> str:
    if item.kind != "op":
        return "Several ops are drawn as one here: a greater depth or limit shows them."
    if len(item.members) > 1:
        return f"It runs {len(item.members):,} times. These are the numbers of its last step."
    return ""


def _row(symbol: str, numbers: Numbers | None, role: str = "") -> Row:
    text = "" if numbers is None else str(numbers).replace("], [", "],\n [")
    return {"symbol": symbol, "text": text, "role": role}
