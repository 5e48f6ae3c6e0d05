"""Write an elementwise NumPy formula out as C, so the GPU runs the very lines that the CPU does.

NumPy does arithmetic on arrays of Python objects by calling their methods. So we hand the formula
arrays of `Value`s, each of whose methods writes down one line of C.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def _method(pattern: str) -> Callable[..., Value]:
    return lambda self, *others: Value(pattern.format(self.name, *map(_c, others)), self.lines)


class Value:
    """A C variable of the kernel's floating type, T."""

    def __init__(self, expression: str, lines: list[str]) -> None:
        self.name, self.lines = f"v{len(lines)}", lines
        lines.append(f"const T {self.name} = {expression};")

    __add__ = __radd__ = _method("{0} + {1}")
    __mul__ = __rmul__ = _method("{0} * {1}")
    __sub__, __rsub__ = _method("{0} - {1}"), _method("{1} - {0}")
    __truediv__, __rtruediv__ = _method("{0} / {1}"), _method("{1} / {0}")
    __neg__, tanh, sqrt, exp = map(_method, ["-{0}", "tanh({0})", "sqrt({0})", "exp({0})"])


def _c(value: Any) -> str:
    return value.name if isinstance(value, Value) else f"T({float(value)!r})"


def as_c(formula: Callable[..., None], places: Sequence[Sequence[str] | None]) -> str:
    """C statements that do what `formula` does in place to one element of each argument.

    An argument is a stack of arrays, given as the C expression for that element in each of them,
    or None, which is passed on as it is.
    """
    lines: list[str] = []
    before = [None if stack is None else [Value(p, lines) for p in stack] for stack in places]
    after = [None if stack is None else np.array(stack, object)[:, None] for stack in before]
    formula(*after)
    for stack, old, new in zip(places, before, after, strict=True):
        if stack is not None and old is not None and new is not None:
            changes = zip(stack, old, new[:, 0], strict=True)
            lines += [f"{place} = {_c(now)};" for place, was, now in changes if now is not was]
    return "\n".join(lines)
