"""The checks that a call must pass before a recording may stand for it, as lines of Python."""

import copy
import operator
from collections.abc import Iterator
from dataclasses import is_dataclass
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from minigrad import backend
from minigrad.compiler.source import Source
from minigrad.compiler.standins import StandIns
from minigrad.compiler.surroundings import (
    ATOMS,
    CONTAINERS,
    MISSING,
    Place,
    Walk,
    global_names,
    is_plain,
    is_table,
    is_users,
    mentioned,
    variable,
)
from minigrad.core.operation import Op
from minigrad.core.tensors import Tensor

FORM = operator.attrgetter("shape", "dtype", "strides")
READ_EVERYTHING = {"vars", "__dict__", "asdict", "astuple"}


class Guards(Walk):
    """An array must keep its shape, strides and dtype; a number that varies, its type; a plain
    value, its value; and an object, its class, with the same holding for all that is in it."""

    def __init__(self, stand_ins: StandIns, source: Source, ran: dict[CodeType, Any]) -> None:
        super().__init__()
        self.stand_ins, self.constant, self.ran = stand_ins, source.constant, ran
        self.lines: list[str] = []
        self.variables: dict[int, str] = {}  # by the id of the object
        self.entered: set[tuple] = set()
        self.tensors: list[Tensor] = []
        self.iterator = ""  # the path of one, which each call would move on
        self.names |= {name for code in ran for name in mentioned(code)}

    def roots(self, roots: dict[str, Any]) -> None:
        for name, value in roots.items():
            self.check(value, name, Place(roots, name, True, name))
        for code, names in self.ran.items():
            for name in sorted(global_names(code)) if names is not None else ():
                self.enter(variable(names, name))
        for code in [code for code, names in self.ran.items() if names]:
            if mentioned(code) & READ_EVERYTHING:
                self._settings()
            elif "getattr" in code.co_names:  # its name may be built, as in f"scale_{i}"
                ends = tuple(mentioned(code) - {"", *code.co_names})
                self.learn([k for k in self.waiting if k.startswith(ends) or k.endswith(ends)])
        learning = [self.variables[id(x)] for x in self.tensors if x.requires_grad]
        if len(learning) > 1:  # two that were apart must not turn out to be one
            self.require(f"len({{{', '.join(f'id({x})' for x in learning)}}}) == {len(learning)}")

    def _settings(self) -> None:
        """The code may read attributes that it doesn't name, so guard all that hold plain data."""
        while found := [
            place
            for places in self.waiting.values()
            for place in places
            if (id(place.owner), place.key) not in self.entered and _is_setting(place.get())
        ]:
            for place in found:
                self.enter(place)

    def op(self, op: Op) -> None:
        """Even a built-in op can be given another derivative, to see what the checker says."""
        if ("op", op) not in self.entered:
            self.entered.add(("op", op))
            name, constant = self.constant(op), self.constant
            self.require(f"{name}.joint_vjp is {constant(op.joint_vjp)}")
            self.require(f"{name}.vjps == {constant(dict(op.vjps))}")

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISS")

    def expression(self, place: Place) -> str:
        owner = self.variables.get(id(place.owner)) or self.constant(place.owner)
        if not place.is_item:
            return f"{owner}.{place.key}"
        return f"{owner}[{self.variables.get(id(place.key)) or self.constant(place.key)}]"

    def enter(self, place: Place) -> None:
        value = place.get()
        is_new = (id(place.owner), place.key) not in self.entered or isinstance(place.owner, tuple)
        if value is not MISSING and is_new:
            self.entered.add((id(place.owner), place.key))
            self.check(value, self.expression(place), place)

    def bind(self, value: Any, expression: str) -> str:
        variable = self.variables[id(value)] = f"v{len(self.lines)}"
        self.lines.append(f"{variable} = {expression}")
        return variable

    def check(self, value: Any, expression: str, place: Place) -> None:
        kind, number = type(value), self.stand_ins.numbers.get((id(place.owner), place.key))
        if number is not None and id(number) in self.variables:  # in a tuple that is held twice
            self.require(f"{expression} is {number.name}")
        elif number is not None and self.stand_ins.replaced(place):
            self.variables[id(number)] = number.name
            self.lines.append(f"{number.name} = {expression}")
            self.require(f"type({number.name}) is {self.constant(kind)}")
        elif value is None or kind is bool:
            self.require(f"{expression} is {value}")
        elif isinstance(value, ATOMS):
            self.learn([value] if kind is str else [])
            name = f"k{id(value)}"
            self.stand_ins.trace.source.names[name] = value
            self.require(
                f"(v := {expression}) is {name} or type(v) is type({name}) and v == {name}"
            )
        elif id(value) in self.variables and not isinstance(value, tuple):
            self.require(f"{expression} is {self.variables[id(value)]}")
        elif backend.is_array(value):
            self._array(value, self.bind(value, expression), place)
        elif self._is_fixed(value):
            self.require(f"{expression} is {self.constant(value)}")
            if isinstance(value, FunctionType) and value.__code__ in self.ran:  # reloading swaps it
                self.require(f"{self.constant(value)}.__code__ is {self.constant(value.__code__)}")
            self._inside(value, place.path)
        else:
            self._object(value, self.bind(value, expression), place.path)

    def _is_fixed(self, value: Any) -> bool:
        """Whether only this very object will do."""
        if isinstance(value, FunctionType):
            return value.__closure__ is None and "<" not in value.__qualname__
        if (
            isinstance(value, (*CONTAINERS, Tensor, MethodType))
            or type(value).__name__ == "partial"
        ):
            return False
        is_open = hasattr(value, "__dict__") or is_users(type(value))
        return (
            isinstance(value, type | ModuleType | Op)
            or not is_open
            or type(value).__module__.startswith("minigrad.compiler")
        )

    def _array(self, array: Any, variable: str, place: Place) -> None:
        kind, form = self.constant(type(array)), self.constant(FORM(array))
        self.require(f"type({variable}) is {kind} and {self.constant(FORM)}({variable}) == {form}")
        if id(array) not in self.stand_ins.tracers or not self.stand_ins.replaced(place):
            # The recording has its values as constants.
            self.require(f"{variable}.tobytes() == {self.constant(array.tobytes())}")

    def _object(self, value: Any, variable: str, path: str) -> None:
        self.require(f"type({variable}) is {self.constant(type(value))}")
        if isinstance(value, Tensor):
            self.tensors.append(value)
            is_leaf = "is" if value.node is None else "is not"
            self.require(f"{variable}.node {is_leaf} None")
        elif isinstance(value, FunctionType):
            self.require(f"{variable}.__code__ is {self.constant(value.__code__)}")
            for i, cell in enumerate(value.__closure__ or ()):
                self._shared(cell, f"{variable}.__closure__[{i}]")
        elif isinstance(value, CONTAINERS):
            self._container(value, variable, path)
        if isinstance(getattr(value, "__dict__", None), dict) and not isinstance(value, MethodType):
            self.require(
                f"len({self.bind(vars(value), f'{variable}.__dict__')}) == {len(vars(value))}"
            )
        self._inside(value, path)

    def _shared(self, value: Any, expression: str) -> None:
        if id(value) in self.variables:
            self.require(f"{expression} is {self.variables[id(value)]}")
        else:
            self.bind(value, expression)

    def _container(self, value: Any, variable: str, path: str) -> None:
        has_keys = isinstance(value, dict | set | frozenset)
        if is_table(value):
            snapshot = self.constant(copy.copy(value))
            return self.require(f"{variable} is {snapshot} or {variable} == {snapshot}")
        self.require(f"len({variable}) == {len(value)}")
        if has_keys and value and all(map(is_plain, value)):
            self.require(f"list({variable}) == {self.constant(list(value))}")
        elif has_keys and value:
            self.lines.append(f"{variable}_keys = list({variable})")
            for i, key in enumerate(value):
                self.check(key, f"{variable}_keys[{i}]", Place(None, None, False, f"{path}.keys()"))

    def _inside(self, value: Any, path: str) -> None:
        if isinstance(value, Iterator | GeneratorType) and not hasattr(value, "write"):
            self.iterator = self.iterator or path
        if isinstance(value, Op):
            self.op(value)
        if isinstance(value, FunctionType) and value.__code__ not in self.ran and is_users(value):
            return
        for place in self.parts(value, path):
            self.enter(place)
        for owner in (value if isinstance(value, type) else type(value)).__mro__:
            if ("class", owner) not in self.entered:
                self.entered.add(("class", owner))
                self._class(owner)

    def _class(self, owner: type) -> None:
        """It must gain no method, and keep those that ran."""
        members = self.constant(vars(owner))  # a live view
        for name, member in vars(owner).items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if isinstance(function, FunctionType) and function.__code__ in self.ran:
                self.require(f"{members}[{name!r}] is {self.constant(member)}")
        if is_users(owner):
            self.require(f"len({members}) == {len(vars(owner))}")
            self._inside(owner, owner.__name__)


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_setting, value.values() if isinstance(value, dict) else value))
    return isinstance(value, (*ATOMS, SimpleNamespace)) or is_dataclass(type(value))
