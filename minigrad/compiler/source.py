"""The Python that is generated round a program: what must hold, and the arithmetic on numbers."""

import functools
import linecache
import operator
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

from minigrad.compiler.ir import Value

SIGNS = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.truediv: "{} / {}",
    operator.mod: "{} % {}",
    operator.pow: "{} ** {}",
    operator.lt: "{} < {}",
    operator.le: "{} <= {}",
    operator.gt: "{} > {}",
    operator.ge: "{} >= {}",
    operator.eq: "{} == {}",
    operator.and_: "{} & {}",
    operator.rshift: "{} >> {}",
}


class Source:
    """Lines that run `before` the program and `after` it, and the objects that they name."""

    def __init__(self) -> None:
        self.before: list[str] = []
        self.after: list[str] = []
        self.names: dict[str, Any] = {}
        self.outputs: dict[tuple[Value, str], str] = {}  # what the program is to give, and where
        self.draws = 0
        self.lates: dict[str, Callable] = {}  # how to find each number that is known only after it
        self._defined: dict[str, str] = {}

    def constant(self, value: Any) -> str:
        if (
            value is None
            or type(value) in (bool, str)
            or (type(value) in (int, float) and 0 <= value < 1e300)
        ):
            return repr(value)
        self.names[f"c{id(value)}"] = value
        return f"c{id(value)}"

    def applied(self, function: Callable, terms: list[str]) -> str:
        if function in SIGNS:
            return SIGNS[function].format(*terms)
        return f"{self.constant(function)}({', '.join(terms)})"

    def define(self, expression: str, late: Callable | None = None) -> str:
        if expression not in self._defined:
            name = self._defined[expression] = f"n{len(self._defined)}"
            (self.after if late else self.before).append(f"{name} = {expression}")
            if late:
                self.lates[expression] = functools.cache(late)
        return self._defined[expression]

    def resolve_late(self) -> None:
        """Find those numbers now, while the inputs are still as they were."""
        for late in self.lates.values():
            late()

    def require(self, condition: str) -> None:
        if condition not in self._defined:
            self._defined[condition] = ""
            self.before.append(f"if not {condition}: return MISS")

    def draw(self, function: Callable) -> str:
        self.draws += 1
        self.before.append(f"r{self.draws} = {self.constant(function)}(rng)")
        return f"r{self.draws}"

    def output(self, value: Value, device: str) -> str:
        return self.outputs.setdefault((value, device), f"o{len(self.outputs)}")


@functools.cache
def is_library(module: str, file: str) -> bool:
    """Whether code is ours, NumPy's, CuPy's or Python's, and so won't change between calls."""
    standard = (
        file.startswith((sysconfig.get_path("stdlib"), "<frozen")) and "-packages" not in file
    )
    return standard or module.partition(".")[0] in ("minigrad", "numpy", "cupy", "builtins")


def users_line(frame: Any = None) -> str:
    """The innermost line of the user's that is running."""
    frame = frame or sys._getframe()
    while frame.f_back and is_library(
        frame.f_globals.get("__name__") or "", frame.f_code.co_filename
    ):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"{file}:{line}: {linecache.getline(file, line).strip()}".removesuffix(": ")
