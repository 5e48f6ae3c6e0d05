"""One self-contained page that steps through every op: forward, and then backward."""

import html
import json
import math
from importlib.resources import files
from string import Template
from typing import Any

from minigrad.core.graph import Node
from minigrad.text import printable
from minigrad.viz.dot import Dot
from minigrad.viz.expressions import ATOM, Expressions
from minigrad.viz.formulas import argument_keys, argument_names, formula_for, is_local
from minigrad.viz.measuring import Measures, Numbers, nested, number
from minigrad.viz.naming import Names
from minigrad.viz.notation import Bracketed, Plain
from minigrad.viz.picture import Item
from minigrad.viz.rendering import lay_out
from minigrad.viz.unrolling import Unrolled
from minigrad.viz.working import Working

MOST_IN_A_ROW, MOST_IN_A_SUM = 48, 12  # elements of an array that is written out

Step = dict[str, Any]  # player.js says what is in one


class Player:
    def __init__(
        self, items: list[Item], replay: Unrolled, names: Names, measures: Measures
    ) -> None:
        self.replay, self.names, self.measures = replay, names, measures
        self.dot = Dot(items, measures, gradients=True, heading=None)
        self.expressions = Expressions(replay, names, plumbing=True)
        words = {
            key: text if precedence == ATOM else Bracketed(f"({text})")
            for key, (text, precedence) in self.expressions.used.items()
        }
        self.working = Working(replay.end, words, measures, _Crosses())
        self.homes = {vertex: item for item in items for vertex in item.inside + item.members}
        for node in reversed(replay.nodes):  # an op that is not drawn belongs to one that reads it
            self.homes |= {p: self.homes[node] for p in node.parents if p not in self.homes}

    def page(self, title: str | None) -> bytes:
        assets = (files("minigrad.viz") / f"player.{kind}" for kind in ("html", "css", "js"))
        template, style, script = (asset.read_text(encoding="utf-8") for asset in assets)
        svg = lay_out(self.dot.source, "svg").decode()
        steps = json.dumps(self.steps(), ensure_ascii=False, separators=(",", ":"))
        page = Template(template).substitute(
            title=html.escape(printable(title or "Forward and backward")),
            style=style,
            script=script,
            svg=svg[svg.index("<svg") :],
            steps=steps.replace("<", "\\u003c"),  # no name can end the script
        )
        return page.encode(errors="backslashreplace")

    def steps(self) -> list[Step]:
        leaves, nodes = self.replay.leaves, self.replay.nodes
        note = self.measures.missing or "Step with the arrow keys, or choose a node."
        steps: list[Step] = [{"phase": "start", "title": "The inputs and parameters", "note": note}]
        steps[0]["values"] = [self._value(leaf) for leaf in leaves]
        steps += map(self._forward, nodes)
        for node, forward in zip(nodes[::-1], steps[:0:-1], strict=True):
            steps.append(forward | self._backward(node))
            for sent in self.measures.sent[node]:
                terms = self.measures.received[parent := node.parents[sent.position]]
                if len(terms) == self.measures.uses[parent] > 1 and sent is terms[-1]:
                    steps.append(self._sum(parent))
        gradients = [self._gradient(leaf) for leaf in leaves if leaf.requires_grad]
        return [*steps, {"phase": "end", "title": "The gradients", "gradients": gradients}]

    def _forward(self, node: Node) -> Step:
        home, computed = self.homes[node], self.expressions.of[node]
        formula = self.working.filled(formula_for(node).forward, node)
        known = (key for key in argument_keys(node) if key in self.measures.values)
        given = [key for key in known if type(key) is not tuple or self._name(key).isalpha()]
        return {
            "phase": "forward",
            "node": self.dot.ids[home],
            "listed": node in self.names,
            "time": self._time(node),
            "title": " = ".join(dict.fromkeys([self._name(node), computed.text])),
            "formula": formula if computed.precedence == ATOM and formula != computed.text else "",
            "note": f"Inside {home.title}" if home.kind in ("module", "gap") else "",
            "values": [self._value(node, "the result"), *map(self._value, given)],
            "gradients": self._locals(node),
        }

    def _locals(self, node: Node) -> list[list[str]]:
        """∂output/∂input, where the op's formula gives that and not the whole VJP."""
        formulas, names, rows = formula_for(node).backward, argument_names(node), []
        for i in (sent.position for sent in self.measures.sent[node]):
            if is_local(formula := formulas.get(names[i], "")):
                sides = [self.working.d(node.parents[i], node), self.working.filled(formula, node)]
                broadcast = formula and node.parents[i].shape != node.shape
                value = None if broadcast else self.measures.local.get((node, i))
                rows.append(_row(" = ".join(filter(None, sides)), value, "the local derivative"))
        return rows

    def _backward(self, node: Node) -> Step:
        rows = [self._gradient(node, "arrives here")]
        for _, i, gradient, total in self.measures.sent[node]:
            left, rule = self.working.d(node.parents[i]), self.working.chain_rule(node, i)[0]
            shared = self.measures.uses[node.parents[i]] > 1
            rows.append(_row(f"{left} {'+=' if shared else '='} {rule}", gradient))
            rows += [_row(f"{left} so far", total)] if shared and total else []
        clauses = self.working.definitions(formula_for(node).backward.values(), node)
        rows += [_row("where " + " = ".join(sides), None) for sides in clauses]
        inputs = [self.dot.ids[self.homes[p]] for p in node.parents if p is not None]
        return {"phase": "backward", "gradients": rows + self._locals(node), "inputs": inputs}

    def _sum(self, vertex: Any) -> Step:
        """A value that was used several times now has all of its gradient."""
        terms = self.measures.received[vertex]
        rows = [
            [self._name(user), self._time(user), *(_text(each, MOST_IN_A_SUM) for each in numbers)]
            for user, _, *numbers in terms
        ]
        return {
            "phase": "backward",
            "node": self.dot.ids[self.homes[vertex]],
            "listed": type(vertex) is not Node,
            "title": f"{self.working.d(vertex)} is the sum over {len(terms):,} uses",
            "note": "" if terms[0].total else "Their numbers are too many to keep.",
            "terms": rows,
        }

    def _time(self, node: Node) -> str:
        """Which step of a loop this belongs to, and its token."""
        if (place := self.replay.places.get(node)) is None:
            return ""
        return ": ".join([f"t = {place.step + 1}", *place.loop.tokens[place.step : place.step + 1]])

    def _name(self, key: Any) -> str:
        return self.expressions.used[key].text

    def _value(self, key: Any, remark: str = "") -> list[str]:
        return _row(self._name(key), self.measures.values.get(key), remark)

    def _gradient(self, vertex: Any, remark: str = "") -> list[str]:
        return _row(self.working.d(vertex), self.measures.gradients.get(vertex), remark)


class _Crosses(Plain):
    def symbol(self, symbol: str) -> str:
        return symbol.replace("·", "×")  # as in the picture


def _text(numbers: Numbers | None, most: int) -> str:
    """All the values if there are few, and otherwise the first three and the norm."""
    if numbers is None:
        return ""
    text = nested(numbers.kept)
    if math.prod(numbers.shape) > most:
        text = f"{nested(numbers.kept.flat[:3], 3)[:-1]}, …] norm\xa0{number(numbers.norm)}"
    return text.replace("-", "−")  # a line would break at a hyphen


def _row(symbol: str, numbers: Numbers | None, remark: str = "") -> list[str]:
    text = _text(numbers, MOST_IN_A_ROW).replace("], [", "],\n [")
    return [symbol, text, f"{numbers.shape} {remark}" if numbers and "…" in text else remark]
