"""A program's kernels, written out for people."""

import itertools
from collections import Counter

from minigrad.compiler.calls import SIGNS, SINKS, Step, steps_of
from minigrad.compiler.schedule import Kernel, Schedule

REDUCTIONS = {
    "add": "sum",
    "maximum": "max",
    "minimum": "min",
    "bitwise_and": "all",
    "bitwise_or": "any",
}


def describe(schedule: Schedule, summary: str, size: int) -> str:
    """Each kernel once, in the order of its first call."""
    kernels = Counter(describe_kernel(kernel, schedule) for kernel in schedule.kernels)
    lines = [
        f"{kernels.total():,} calls of {len(kernels)} kernels, in {summary}, "
        f"with {size / 1e6:.1f} MB of working memory",
        *(f"\n{count} × {text}" for text, count in kernels.items()),
    ]
    return "\n".join(lines)


def describe_kernel(kernel: Kernel, schedule: Schedule) -> str:
    value = kernel.value
    if value.op == "call":
        return f"NumPy's {value.attr.function.__name__}, which gives {value.shape}"
    if value.op == "pack":
        return f"pack {value.args[0].shape} for the products that reuse it"
    if value.op == "matmul":
        a, b, *added = value.args
        b = b.args[0] if b.op == "pack" else b
        return f"product {a.shape} @ {b.shape}" + ", plus a matrix" * len(added)
    shape, steps = steps_of(kernel, schedule)
    return "\n    ".join([f"loop over {shape}", *_formulas(steps)])


def _formulas(steps: list[Step]) -> list[str]:
    """Loads are x0, x1, ...; what is stored, y0, y1, ...; and what is used twice, t0, t1, ...."""
    uses = Counter(arg for step in steps for arg in step.args)
    names = {letter: map(f"{letter}{{}}".format, itertools.count()) for letter in "xyt"}
    lines: list[str] = []
    texts: list[str] = []
    for i, step in enumerate(steps):
        args = [texts[arg] for arg in step.args]
        bare = [_bare(arg) for arg in args]
        if step.op in ("literal", "const"):
            text = f"{step.detail:.6g}"
        elif step.op in ("load", "iota", "gather"):
            text = (
                "position"
                if step.op == "iota"
                else next(names["x"]) + "".join(f"[{a}]" for a in bare)
            )
        elif step.op in SINKS:
            text = next(names["y"])
            if step.op == "carry":
                lines.append(f"{text} = {REDUCTIONS[step.detail.attr[0]]} across rows of {bare[0]}")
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
