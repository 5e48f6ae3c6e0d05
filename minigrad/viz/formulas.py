"""What an op says about itself, in its docstring and its `Traits`, fitted to one call."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from minigrad import backend
from minigrad.core.graph import Node

# The VJPs of a product with a vector, by the numbers of axes of the two factors.
_WITH_VECTORS = {
    (1, 1): ("g · {1}", "g · {0}"),
    (1, 2): ("{1} @ g", "outer({0}, g)"),
    (2, 1): ("outer(g, {1})", "{0}ᵀ @ g"),
}


class Formula(NamedTuple):
    forward: str
    backward: Mapping[str, str]  # by argument


@functools.cache
def declared(op: Any) -> Formula:
    """The lines "y = …", "∂y/∂x = …" and "∂L/∂x = …". A line that ends in a comma goes on."""
    text = re.sub(r",\n\s*", ", ", op.__doc__ or "")
    forward = re.match(r"y = (.+)", text)
    return Formula(forward[1] if forward else "", dict(re.findall(r"∂[yL]/∂(\w+) = (.+)", text)))


def argument_names(node: Node) -> list[str]:
    """What the formula calls each argument. Those that are passed as a list share one name."""
    return node.op.names + [node.op.rest] * (len(node.args) - len(node.op.names))


def argument_keys(node: Node) -> list[Any]:
    """Each argument's node or leaf, or for a constant (node, position)."""
    return [(node, i) if parent is None else parent for i, parent in enumerate(node.parents)]


def argument(node: Node, name: str) -> Any:
    """The value of the argument with this name, or None if the op has none."""
    return node.args[node.op.names.index(name)] if name in node.op.names else node.kwargs.get(name)


def value_positions(node: Node) -> list[int]:
    """Which of the arguments are values, and not options such as an axis."""
    given = enumerate(zip(node.args, argument_names(node), strict=True))
    return [
        i
        for i, (arg, name) in given
        if backend.is_array(arg) or (type(arg) in (int, float) and name != "axis")
    ]


def formula_for(node: Node) -> Formula:
    """The op's formulas, fitted to this call. One with none is shown as a call of its name."""
    names, ndims = argument_names(node), [getattr(arg, "ndim", 0) for arg in node.args]
    forward, backward = declared(node.op)
    if not forward:
        given = (name for name, arg in zip(names, node.args, strict=True) if arg is not None)
        return Formula(f"{node.op.name}({', '.join(dict.fromkeys(given))})", {})
    if is_product(node):
        vjps = _WITH_VECTORS.get((ndims[0], ndims[1]), ())
        backward = {**backward, **{names[i]: vjp.format(*names) for i, vjp in enumerate(vjps)}}
    if "axis" in names and ndims[0] > 1 and (axis := argument(node, "axis")) is not None:
        forward += f" along dimension {axis}"
    return Formula(_fitted(forward, node), {x: _fitted(vjp, node) for x, vjp in backward.items()})


def _fitted(text: str, node: Node) -> str:
    """Without a bias or a gain that this call left out, and with a mean's n as a number."""
    for name, arg in zip(argument_names(node), node.args, strict=True):
        if arg is None:
            text = re.sub(rf" [+·] {name}(_\w)?\b|\b{name} · ", "", text)
    if is_loss(node):
        text = text.replace("−Σ ", "−") if node.shape else text  # a loss for each target
        n = math.prod(argument(node, node.op.traits.ids).shape)
        mean = argument(node, "reduction") == "mean"
        return re.sub(r" / n\b", f" / {n}" if mean else "", text)
    if "keepdims" in node.op.names and "n" not in node.op.names:  # a reduction
        n = math.prod(getattr(node.args[0], "shape", ())) // max(math.prod(node.shape), 1)
        return re.sub(r" / n\b", f" / {n}", text)
    return text


def is_product(node: Node) -> bool:
    """Whether this is a matrix product of its first two arguments, perhaps with a bias."""
    product = re.fullmatch(r"(\w+) @ (\w+)( \+ \w+)?", declared(node.op).forward)
    return product is not None and [product[1], product[2]] == node.op.names[:2]


def is_loss(node: Node) -> bool:
    return bool(node.op.traits.ids) and argument(node, "reduction") is not None


def index_of(node: Any) -> tuple:
    """The index, if this is a call of x[index]. Otherwise it is empty."""
    is_pick = type(node) is Node and node.op.built_in and declared(node.op).forward == "x[index]"
    return node.args[1] if is_pick else ()


def picks_one(node: Any) -> bool:
    """Whether this is x[i], such as one gate's weights, or h among an LSTM's h and c."""
    return list(map(type, index_of(node))) == [int]


def is_plumbing(node: Node) -> bool:
    """Whether only the layout changes, as in a reshape, or in x[:, None] and its inverse."""
    index = index_of(node)
    plain = (p in (None, 0, -1, slice(None)) for p in index)
    if index and not any(map(backend.is_array, index)) and all(plain):
        return math.prod(node.shape) == math.prod(node.args[0].shape)
    return node.op.traits.plumbing


def split_where(formula: str) -> tuple[str, str]:
    """A formula, and the clause after its "where", if it has one."""
    main, _, clause = formula.partition(", where ")
    return main, clause


def is_local(derivative: str) -> bool:
    """Whether this is a local derivative, which has yet to be multiplied by g, and not a VJP."""
    return re.search(r"\bg\b", derivative) is None


def is_activation(node: Node) -> bool:
    """Whether this is a built-in function of each element of its one argument, as tanh is."""
    op, derivative = node.op, declared(node.op).backward.get("x", "g")
    return op.built_in and op.names == ["x"] and not op.moves_values and is_local(derivative)
