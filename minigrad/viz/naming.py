"""A distinct name for each value. The picture, the player and `explain` all use these."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from minigrad.core.graph import Node

DIGITS, SUBSCRIPTS, SUPERSCRIPTS = "0123456789", "₀₁₂₃₄₅₆₇₈₉", "⁰¹²³⁴⁵⁶⁷⁸⁹"

Names = Mapping[Any, str]
Row = list[Any]  # a node or leaf, or the matching ones of every step of a loop


def subscript(n: int) -> str:
    return str(n).translate(str.maketrans(DIGITS, SUBSCRIPTS))


def distinct_names(rows: list[Row], root: Any, paths: Names) -> dict[Any, str]:
    """A value's own name, or L for the result, x1... for other leaves and v1... for other ops.

    Where names clash, a parameter gets its module's, as in rnn.b. The rest get ⁽¹⁾ and ⁽²⁾.
    """
    given = {vertex.name for row in rows for vertex in row}
    unused = {stem: _numbered(stem, given) for stem in "xv"}
    names: dict[Any, str] = {}
    for row in rows:
        stem = next((vertex.name for vertex in row if vertex.name), "L" if row[-1] is root else "")
        if not stem and type(row[0]) is Node:
            stem = next(unused["v"])
        elif not stem:
            stem = next(unused["x"]) if row[0].requires_grad else "input"
        names |= zip(row, _by_step([vertex.name or stem for vertex in row]), strict=True)
    names = _with_modules(names, paths)
    uses, counts = Counter(names.values()), Counter[str]()
    for row in rows:
        if clash := next((names[vertex] for vertex in row if uses[names[vertex]] > 1), None):
            counts[clash] += 1
            mark = f"⁽{counts[clash]}⁾".translate(str.maketrans(DIGITS, SUPERSCRIPTS))
            names |= {vertex: names[vertex].replace(", ", mark + ", ") + mark for vertex in row}
    return names


def _numbered(stem: str, taken: set) -> Iterator[str]:
    return (name for n in itertools.count(1) if (name := f"{stem}{n}") not in taken)


def _by_step(names: list[str]) -> list[str]:
    """If steps share a name, each gets its number as a subscript."""
    if len(set(names)) == len(names):
        return names
    place = re.compile(f"[{SUBSCRIPTS}]+|(?<![{SUBSCRIPTS}])$")
    return [place.sub(subscript(t), name) for t, name in enumerate(names, start=1)]


def _with_modules(names: Names, paths: Names) -> dict[Any, str]:
    """Parameters that share a name, each with as much of its module's path as tells them apart."""
    choices = {}
    for vertex, name in names.items():
        path = paths.get(vertex, "")
        dots = re.finditer(r"\.(?!\d)", path)  # layers.0 is one step of a path
        choices[vertex] = [name, *(path[: dot.end()] + name for dot in dots)]
    uses = Counter(name for each in choices.values() for name in each)
    return {v: next((n for n in each if uses[n] == 1), each[0]) for v, each in choices.items()}


def parameter_paths(nodes: Iterable[Node]) -> dict[Any, str]:
    """Where each parameter is, as in rnn.layers.0.W. With no one model, a class's name leads."""
    models = {id(node.scope[0][0]): node.scope[0][0] for node in nodes if node.scope}.values()
    return {
        parameter: f"{type(model).__name__}.{path}" if len(models) > 1 else path
        for model in models
        for path, parameter in model.named_parameters()
    }


def for_any_step(texts: list[str]) -> str:
    """What the steps of a loop have in common: hₜ = f(hₜ₋₁), from h₂ = f(h₁), h₃ = f(h₂), ..."""
    steps = [re.split(rf"(\d+(?:\.\d+)?|[{SUBSCRIPTS}]+)", text) for text in texts]
    model = steps[len(steps) // 2]
    later = steps[1:] if len(steps) > 2 else steps  # the first reads a starting value
    steps = [parts for parts in later if parts[::2] == model[::2]]
    if 2 * len(steps) <= len(later):  # they have little in common
        return f"{texts[0]} … {texts[-1]}"
    written, t = model[0], None
    for i in range(1, len(model), 2):
        numbers = [float(parts[i].translate(str.maketrans(SUBSCRIPTS, DIGITS))) for parts in steps]
        if len(set(numbers)) == 1:
            written += model[i]
        elif all(b - a == 1 for a, b in itertools.pairwise(numbers)):
            t = numbers[0] if t is None else t
            step = f"t{numbers[0] - t:+g}".removesuffix("+0").replace("-", "−")
            in_name = written[-1:].isalnum() or model[i][0] in SUBSCRIPTS
            lowered = step.translate(str.maketrans("t+−" + DIGITS, "ₜ₊₋" + SUBSCRIPTS))
            written += lowered if in_name else step
        else:
            written += "…"
        written += model[i + 1]
    return re.sub(r"\[…(, …)*\]", "…", written)
