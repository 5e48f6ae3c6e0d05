"""Each op's formula and derivatives, as they are shown to the reader.

A formula is written in the op's own argument names, with y for its result and g for the gradient
that arrives at y. An elementwise op lists the local derivative ∂y/∂input, by which g is multiplied.
Any other lists the product itself, so its entry has g in it.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from minigrad.core.graph import Node

LOSSES = ("cross_entropy", "affine_cross_entropy")


class Formula(NamedTuple):
    forward: str
    backward: Mapping[str, str]  # by argument


def _op(forward: str, **backward: str) -> Formula:
    return Formula(forward, backward)


def _cell(forward: str, d: str, **special: str) -> Formula:
    """One step. d is the gradient before the nonlinearity; in a gated cell, one for each gate."""
    rules = {"x": "d @ Wᵀ", "h": "d @ Uᵀ", "W": "xᵀ @ d", "U": "hᵀ @ d", "b": "Σ d"} | special
    return Formula(forward, {name: f"{rule}, where d = {d}" for name, rule in rules.items()})


_ERRORS = ", where e = g · (softmax(logits) − onehot(targets)) / n"
_GATED = "g · ∂y/∂(each gate's input)"
_GATE = "σ(x @ W_k + h @ U_k + b_k) for each gate k"

FORMULAS = {
    "add": _op("a + b", a="1", b="1"),
    "subtract": _op("a − b", a="1", b="−1"),
    "negative": _op("−x", x="−1"),
    "multiply": _op("a · b", a="b", b="a"),
    "divide": _op("a / b", a="1 / b", b="−a / b²"),
    "power": _op("a^(b)", a="b · a^(b − 1)", b="y · log(a)"),
    "log": _op("log(x)", x="1 / x"),
    "exp": _op("exp(x)", x="y"),
    "sqrt": _op("sqrt(x)", x="1 / (2 · y)"),
    "sin": _op("sin(x)", x="cos(x)"),
    "cos": _op("cos(x)", x="−sin(x)"),
    "abs": _op("abs(x)", x="sign(x)"),
    "maximum": _op("max(a, b)", a="[a > b] + [a = b] / 2", b="[b > a] + [a = b] / 2"),
    "minimum": _op("min(a, b)", a="[a < b] + [a = b] / 2", b="[b < a] + [a = b] / 2"),
    "where": _op("where(condition, a, b)", a="[condition]", b="1 − [condition]"),
    "clip": _op(
        "clip(x, min, max)",
        x="[y = x]",
        min="[x < y] · (1 − [y = max])",
        max="[y = max] · (1 − [y = x])",
    ),
    "tanh": _op("tanh(x)", x="1 − y²"),
    "sigmoid": _op("σ(x)", x="y · (1 − y)"),
    "relu": _op("max(x, 0)", x="[x > 0]"),
    "prelu": _op("max(x, 0) + slope · min(x, 0)", x="[x > 0] + slope · [x ≤ 0]", slope="min(x, 0)"),
    "elu": _op("where(x > 0, x, alpha · (exp(x) − 1))", x="where(x > 0, 1, y + alpha)"),
    "gelu": _op(
        "x · (1 + t) / 2, where t = tanh(0.7978846 · (x + 0.044715 · x^(3)))",
        x="(1 + t) / 2 + x · (1 − t²) · 0.3989423 · (1 + 0.134145 · x²)",
    ),
    "step": _op("[x > 0]", x="0"),
    "dropout": _op("x · mask", x="mask"),
    "identity": _op("x", x="1"),
    "astype": _op("astype(x, dtype)", x="1"),
    "to_device": _op("to(x, device)", x="1"),
    "broadcast_to": _op("broadcast(x, shape)", x="1"),
    "matmul": _op("a @ b", a="g @ bᵀ", b="aᵀ @ g"),
    "affine": _op("x @ W + b", x="g @ Wᵀ", W="xᵀ @ g", b="1"),
    "embedding": _op("table[ids]", table="scatter(g, ids)"),
    "softmax": _op("softmax(x)", x="y · (g − Σ(g · y))"),
    "log_softmax": _op("x − log(Σ exp(x))", x="g − exp(y) · Σ g"),
    "sum": _op("Σ x", x="broadcast(g)"),
    "mean": _op("mean(x)", x="broadcast(g) / n"),
    "max": _op("max(x)", x="g · [x = y] / Σ[x = y]"),
    "min": _op("min(x)", x="g · [x = y] / Σ[x = y]"),
    "logsumexp": _op("log(Σ exp(x))", x="g · exp(x − y)"),
    "cumsum": _op("cumsum(x)", x="flip(cumsum(flip(g)))"),
    "cummax": _op("cummax(x)", x="scatter(g, argmax so far)"),
    "getitem": _op("x[index]", x="scatter(g, [index])"),
    "scatter": _op("scatter(values, [index])", values="g[index]"),
    "reshape": _op("reshape(x, shape)", x="reshape(g, like x)"),
    "transpose": _op("transpose(x)", x="untranspose(g)"),
    "concatenate": _op("concatenate(arrays)", arrays="its part of g"),
    "stack": _op("stack(arrays)", arrays="its slice of g"),
    "pad": _op("pad(x, widths)", x="unpad(g)"),
    "flip": _op("flip(x)", x="flip(g)"),
    "unfold": _op("unfold(x)", x="fold(g)"),
    "fold": _op("fold(windows)", windows="unfold(g)"),
    "conv1d": _op("unfold(x) @ W + b", x="fold(g @ Wᵀ)", W="unfold(x)ᵀ @ g", b="Σ g"),
    "max_pool1d": _op("max(unfold(x))", x="fold(g · onehot(argmax(unfold(x))))"),
    "avg_pool1d": _op("mean(unfold(x))", x="fold(g / count)"),
    "layer_norm": _op(
        "gain · u + bias, where u = (x − mean(x)) / s, s = sqrt(var(x) + eps)",
        x="(d − mean(d) − u · mean(d · u)) / s, where d = g · gain",
        gain="Σ(g · u)",
        bias="Σ g",
    ),
    "cross_entropy": _op(
        "−Σ log(softmax(logits))[targets] / n",
        logits="g · (softmax(logits) − onehot(targets)) / n",
    ),
    "affine_cross_entropy": _op(
        "−Σ log(softmax(logits))[targets] / n, where logits = x @ W + b",
        x="e @ Wᵀ" + _ERRORS,
        W="xᵀ @ e" + _ERRORS,
        b="Σ e" + _ERRORS,
    ),
    "rnn": _cell("tanh(x @ W + h @ U + b)", "g · (1 − y²)"),
    "gru": _cell(
        f"z · h + (1 − z) · tanh(x @ W_h + b_h + r · (h @ U_h)), where z, r = {_GATE}",
        _GATED,
        h="g · z + d @ Uᵀ",
        U="hᵀ @ d (times r, for U_h)",
    ),
    "lstm": _cell(
        "(o · tanh(c_new), c_new), where c_new = f · c + i · tanh(x @ W_c + h @ U_c + b_c), "
        f"and i, f, o = {_GATE}",
        _GATED,
        c="f · g · ∂y/∂c_new",
    ),
}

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
    if op.name == "affine_cross_entropy" and op.built_in:
        further = [f"{name}{i}" for i in range(2, rest // 2 + 1) for name in "xW"]
        return [*op.names, "x", "W", *further]
    return op.names + [op.rest] * rest


def formula_for(node: Node) -> Formula:
    """The table's entry, fitted to this call. A user's op is shown as a call of its name."""
    op, names = node.op, argument_names(node)
    shapes = [getattr(arg, "shape", ()) for arg in node.args]
    whole_sequence = op.name in ("rnn", "gru", "lstm") and len(shapes[0]) == 3
    if not op.built_in or op.name not in FORMULAS or whole_sequence:
        given = (name for name, arg in zip(names, node.args, strict=True) if arg is not None)
        return Formula(f"{op.name}({', '.join(dict.fromkeys(given))})", {})
    forward, backward = FORMULAS[op.name]
    if op.name == "affine_cross_entropy":
        for x, W in zip(names[4::2], names[5::2], strict=True):  # any further terms
            forward += f" + {x} @ {W}"
            backward = {**backward, x: f"e @ {W}ᵀ{_ERRORS}", W: f"{x}ᵀ @ e{_ERRORS}"}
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
    return loss.kwargs.get("reduction") or loss.args[2]


def split_where(formula: str) -> tuple[str, str]:
    """A formula, and the clause after its "where", if it has one."""
    main, _, clause = formula.partition(", where ")
    return main, clause


def is_local(rule: str) -> bool:
    """Whether a rule is a local derivative, which has yet to be multiplied by g."""
    return re.search(r"\bg\b", rule) is None
