"""A program's kernels, written out for people."""

import itertools
from collections import Counter

from minigrad.compiler import loops
from minigrad.compiler.calls import Call
from minigrad.compiler.schedule import domain, width

SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "right_shift": ">>"}
SIGNS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
SIGNS |= {
    "equal": "==",
    "not_equal": "!=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
REDUCTIONS = {
    "add": "sum",
    "maximum": "max",
    "minimum": "min",
    "bitwise_and": "all",
    "bitwise_or": "any",
}


def describe(calls: list[Call], phases: int, threads: int, size: int) -> str:
    """Each kernel once, in the order of its first call."""
    kernels = Counter(map(describe_call, calls))
    lines = [
        f"{len(calls):,} calls of {len(kernels)} kernels, in {phases:,} phases on {threads} "
        f"thread{'s' * (threads > 1)}, with {size / 1e6:.1f} MB of working memory",
        *(f"\n{count} × {text}" for text, count in kernels.items()),
    ]
    return "\n".join(lines)


def describe_call(call: Call) -> str:
    members = list(call.kernel.members)
    value = members[0]
    if value.op == "call":
        return f"NumPy's {value.attr.function.__name__}, which gives {value.shape}"
    if value.op == "pack":
        return f"pack {value.args[0].shape} for the products that reuse it"
    if value.op == "matmul":
        a = value.args[0]
        b = (a.shape[-1], value.attr.columns) if value.attr.packed else value.args[1].shape
        return f"product {a.shape} @ {b}" + ", plus a matrix" * (len(value.args) > 2)
    assert call.recipe
    shape = (*domain(value)[:-1], max(map(width, members)))
    return "\n    ".join([f"loop over {shape}", *_formulas(call)])


def _formulas(call: Call) -> list[str]:
    """Loads are x0, x1, ...; what is stored, y0, y1, ...; and what is used twice, t0, t1, ...."""
    assert call.recipe
    steps: tuple[loops.Step, ...] = call.recipe[1]
    uses = Counter(arg for step in steps for arg in step.args)
    names = {letter: map(f"{letter}{{}}".format, itertools.count()) for letter in "xyt"}
    constants, lines = iter(call.constants), []
    texts: list[str] = []
    for i, step in enumerate(steps):
        args = [texts[arg] for arg in step.args]
        bare = [_bare(arg) for arg in args]
        if step.op in ("literal", "const"):
            text = f"{step.detail if step.op == 'literal' else next(constants):.6g}"
        elif step.op in ("load", "iota", "gather"):
            text = (
                "position"
                if step.op == "iota"
                else next(names["x"]) + "".join(f"[{a}]" for a in bare)
            )
        elif step.op in ("store", "add_at", "carry"):
            text = next(names["y"])
            if step.op == "carry":
                lines.append(f"{text} = {REDUCTIONS[step.detail[0]]} across rows of {bare[0]}")
            else:
                lines.append(
                    f"{text} = {bare[0]}"
                    if step.op == "store"
                    else f"{text}[{bare[1]}] += {bare[0]}"
                )
        elif step.op in ("cast", "copy"):
            text = args[0]
        elif step.op in SIGNS or step.op == "negative":
            text = f"({f' {SIGNS[step.op]} '.join(args)})" if step.op in SIGNS else f"-{args[0]}"
        else:
            name = f"row_{REDUCTIONS[step.detail]}" if step.op == "reduce" else step.op
            text = f"{name}({', '.join(bare)})"
        if "(" in text and (uses[i] > 1 or len(text) > 60):
            lines.append(f"{(name := next(names['t']))} = {_bare(text)}")
            text = name
        texts.append(text)
    return lines


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text
