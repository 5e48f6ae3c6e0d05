"""What a node computes, written with the names of its inputs, as in "tanh(x @ Wᵀ + 1)"."""

import re
from typing import Any, NamedTuple

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.nn import Parameter
from minigrad.viz import formulas
from minigrad.viz.formulas import argument, argument_names, declared, index_of
from minigrad.viz.measuring import nested, number
from minigrad.viz.naming import Names
from minigrad.viz.unrolling import Unrolled

SUM, PRODUCT, POWER, ATOM = range(4)
PRECEDENCE = {"+": SUM, "−": SUM, "×": PRODUCT, "/": PRODUCT, "@": PRODUCT, "^": POWER}
LONGEST = 200  # characters of an expression within another


class Expression(NamedTuple):
    text: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        """In brackets, if it binds less tightly than this."""
        return self.text if self.precedence >= precedence else f"({self.text})"


class Expressions:
    """`of[node]` is what a node computes, and `used[vertex]` how other expressions refer to it.

    That is by its name, if it has one, and otherwise by what it computes. A constant's key is
    (node, position). With `plumbing` false, reshapes and the like are passed over.
    """

    def __init__(self, replay: Unrolled, names: Names, plumbing: bool) -> None:
        self.used = {v: Expression(name, SUM if " " in name else ATOM) for v, name in names.items()}
        self.of: dict[Node, Expression] = {}
        for node in replay.nodes:
            for i, name in enumerate(argument_names(node)):
                if node.parents[i] is None:
                    self.used[node, i] = _constant(node.args[i], name)
            args = [self.used[key] for key in formulas.argument_keys(node)]
            self.of[node] = found = _expression(node, args)
            passed = formulas.is_plumbing(node) and not plumbing and not _is_matrix_transpose(node)
            if passed and not (node in names and node.parents[0] in names):
                self.of[node] = found = args[0]
            if node in replay.hidden and len(args) > 2:  # it only puts the steps together
                found = Expression(f"{args[0].text} … {args[-1].text}", SUM)
            self.used.setdefault(node, found if len(found.text) < LONGEST else Expression("…"))


def _constant(arg: Any, name: str) -> Expression:
    """A small constant is written in. A large one goes by its part in the op, such as "mask"."""
    if backend.is_array(arg) and arg.size > 3:
        return Expression(name if len(name) > 1 else "constant")
    if backend.is_array(arg) or type(arg) in (int, float):
        text = nested(backend.to_host(arg), 3) if backend.is_array(arg) else number(arg, 3)
        return Expression(text, SUM if text.startswith("-") else ATOM)
    return Expression(index_text(arg) if name == "index" and type(arg) is tuple else str(arg))


def operator_of(node: Node) -> str:
    """The sign between the op's first two arguments, if its formula is written so."""
    infix = re.fullmatch(r"a ?([+−·/^@]) ?\(?b\)?", declared(node.op).forward)
    sign = infix[1] if infix and len(node.args) == 2 else "@" if formulas.is_product(node) else ""
    return "" if node.op.traits.title else sign.replace("·", "×")


def _expression(node: Node, args: list[Expression]) -> Expression:
    """With operators if the op's formula is, and otherwise as a call."""
    formula = declared(node.op).forward
    if sign := operator_of(node):
        result = _infix(args[0], sign, args[1])
        has_bias = len(args) == 3 and node.args[2] is not None
        return _infix(result, "+", args[2]) if has_bias else result
    if formula == "−x":
        return Expression("−" + args[0].within(POWER), SUM)
    if index_of(node):
        return Expression(f"{args[0].within(ATOM)}[{args[1].text}]")
    if _is_matrix_transpose(node):
        return Expression((args[0].within(ATOM) + "ᵀ").removesuffix("ᵀᵀ"))
    # A reshape's shape is shown, since it tells the result from other reshapes of the same value.
    shown = range(len(args)) if node.op.traits.plumbing else formulas.value_positions(node)
    shown = [i for i in shown if argument_names(node)[i] != node.op.traits.ids]
    if len(shown) > 3 and not node.op.rest:  # a layer's weights have their arrows
        shown = [i for i in shown if not isinstance(node.parents[i], Parameter | None)] or shown
    name = node.op.traits.title or (formula[0] if formula[1:] == "(x)" else node.op.name)
    return Expression(f"{name}({listed([args[i].text for i in shown])})")


def _infix(left: Expression, sign: str, right: Expression) -> Expression:
    level = PRECEDENCE[sign]
    if level == POWER:
        return Expression(f"{left.within(ATOM)}^{right.within(ATOM)}", level)
    return Expression(f"{left.within(level)} {sign} {right.within(level + 1)}", level)


def _is_matrix_transpose(node: Node) -> bool:
    n, axes = len(node.shape), argument(node, "axes")
    swapped = [(*range(n - 2), n - 1, n - 2), None if n == 2 else ()]
    is_transpose = node.op.traits.plumbing and "axes" in node.op.names
    return is_transpose and not backend.is_array(axes) and axes in swapped


def listed(texts: list[str]) -> str:
    return ", ".join(texts if len(texts) <= 4 else [texts[0], "…", texts[-1]])


def index_text(index: tuple) -> str:
    def part_text(part: Any) -> str:
        if type(part) is slice:
            ends = (part.start, part.stop, part.step)[: 2 if part.step is None else 3]
            return ":".join("" if end is None else str(end) for end in ends)
        if backend.is_array(part):
            return str(backend.to_host(part).tolist()) if part.size <= 6 else "indices"
        return "…" if part is ... else str(part)

    return ", ".join(map(part_text, index))
