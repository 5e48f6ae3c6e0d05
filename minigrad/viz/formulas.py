"""An op's formulas, read from its docstring (see minigrad/ops) and fitted to one call."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from minigrad.core.graph import Node

LOSSES = ("cross_entropy",)


class Formula(NamedTuple):
    forward: str
    backward: Mapping[str, str]  # by argument


@functools.cache
def declared(op: Any) -> Formula:
    """The lines "y = …", "∂y/∂x = …" and "∂L/∂x = …". A line that ends in a comma goes on."""
    text = re.sub(r",\n\s*", ", ", op.__doc__ or "")
    forward = re.match(r"y = (.+)", text)
    return Formula(forward[1] if forward else "", dict(re.findall(r"∂[yL]/∂(\w+) = (.+)", text)))


# Products with a vector, by the numbers of axes of the two factors.
_WITH_VECTORS = {
    (1, 1): ("g · {1}", "g · {0}"),
    (1, 2): ("{1} @ g", "outer({0}, g)"),
    (2, 1): ("outer(g, {1})", "{0}ᵀ @ g"),
}


def argument_names(node: Node) -> list[str]:
    """What the formula calls each argument. Those that are passed as a list share one name."""
    op = node.op
    rest = len(node.args) - len(op.names)
    return op.names + [op.rest] * rest


def formula_for(node: Node) -> Formula:
    """The op's formulas, fitted to this call. One with none is shown as a call of its name."""
    op, names = node.op, argument_names(node)
    shapes = [getattr(arg, "shape", ()) for arg in node.args]
    whole_sequence = op.name in ("rnn", "gru", "lstm") and len(shapes[0]) == 3
    forward, backward = declared(op)
    if not forward or whole_sequence:
        given = (name for name, arg in zip(names, node.args, strict=True) if arg is not None)
        return Formula(f"{op.name}({', '.join(dict.fromkeys(given))})", {})
    if op.name in ("matmul", "affine"):
        rules = _WITH_VECTORS.get((len(shapes[0]), len(shapes[1])), ())
        backward = {**backward, **{names[i]: rule.format(*names) for i, rule in enumerate(rules)}}
    if "axis" in names and len(shapes[0]) > 1:
        axis = node.args[names.index("axis")]
        forward += "" if axis is None else f" along dimension {axis}"
    backward = {name: _fitted(rule, node) for name, rule in backward.items()}
    return Formula(_fitted(forward, node), backward)


def _fitted(text: str, node: Node) -> str:
    """Without a bias or a gain that this call left out, and with a mean's n as a number."""
    args = dict(zip(argument_names(node), node.args, strict=True))
    for name, arg in args.items():
        if arg is None:
            text = re.sub(rf" [+·] {name}(_\w)?\b|\b{name} · ", "", text)
    if node.op.name == "mean":
        n = _size(args["x"]) // max(_size(node), 1)
        return text.replace(" / n", f" / {n}")
    if node.op.name in LOSSES:
        if node.shape:  # a loss for each target, not their sum
            text = text.replace("−Σ ", "−")
        divisor = f" / {_size(args['targets'])}" if reduction_of(node) == "mean" else ""
        return text.replace(" / n", divisor)
    return text


def _size(value: Any) -> int:
    return math.prod(getattr(value, "shape", ()))


def reduction_of(loss: Node) -> str:
    """How one of the LOSSES combines its targets: "mean", "sum" or "none"."""
    return loss.args[2]


def split_where(formula: str) -> tuple[str, str]:
    """A formula, and the clause after its "where", if it has one."""
    main, _, clause = formula.partition(", where ")
    return main, clause


def is_local(rule: str) -> bool:
    """Whether a rule is a local derivative, which has yet to be multiplied by g."""
    return re.search(r"\bg\b", rule) is None
