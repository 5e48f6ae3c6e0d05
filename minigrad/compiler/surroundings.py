"""All that a function can reach: its arguments, its variables, and their attributes in turn.

A recording freezes whatever Python decided, so it holds only while these stay the same. We walk
through them twice. Before the function runs, `StandIns` replaces the arrays and the numbers that
vary. After it, `Guards` writes the checks that each later call must pass.
"""

import dis
import enum
import functools
import operator
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.source import is_library
from minigrad.core.operation import Op
from minigrad.core.tensors import Tensor
from minigrad.nn.module import Module
from minigrad.optim.optimizer import Optimizer, State

NUMBERS = (int, float, np.number)
ATOMS = (*NUMBERS, np.bool_, str, bytes, type(None), type(...), np.dtype, enum.Enum, range, slice)
CONTAINERS = (list, tuple, dict, set, frozenset, deque)
HOLD_SETTINGS = ("argparse", "collections", "configparser", "os", "types", "_thread")  # modules
MISSING = object()


class Place(NamedTuple):
    """Where a value is held: owner[key], or the attribute `key` of the owner."""

    owner: Any
    key: Any
    is_item: bool
    path: str  # as the user would write it

    def get(self) -> Any:
        if self.is_item and isinstance(self.owner, dict) and self.key not in self.owner:
            return MISSING  # a defaultdict would make one up
        with suppress(LookupError, AttributeError, ValueError):  # ValueError: a cell that is empty
            return (operator.getitem if self.is_item else getattr)(self.owner, self.key)
        return MISSING

    def set(self, value: Any) -> None:
        if value is MISSING:
            if self.get() is not MISSING:
                (operator.delitem if self.is_item else delattr)(self.owner, self.key)
        elif self.is_item:
            self.owner[self.key] = value
        else:
            (setattr if isinstance(self.owner, type) else object.__setattr__)(
                self.owner, self.key, value
            )


def variable(namespace: dict, name: str) -> Place:
    """A global variable, or else a module that the function imports for itself."""
    is_imported = name not in namespace and name in sys.modules
    return Place(sys.modules if is_imported else namespace, name, True, name)


@functools.cache
def mentioned(code: CodeType) -> frozenset[str]:
    """The names in some code. Any string may be one too, for `getattr`."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= mentioned(constant)
        names.update(
            c for c in (constant if type(constant) is tuple else [constant]) if type(c) is str
        )
    return frozenset(names)


@functools.cache
def global_names(code: CodeType) -> frozenset[str]:
    own = {i.argval for i in dis.get_instructions(code) if i.opname.endswith(("_GLOBAL", "_NAME"))}
    return frozenset(
        own.union(*[global_names(c) for c in code.co_consts if isinstance(c, CodeType)])
    )


def is_users(thing: Any) -> bool:
    """Whether a function, class or module is anybody's but ours, NumPy's and Python's."""
    if isinstance(thing, FunctionType):
        return not is_library(thing.__globals__.get("__name__") or "", thing.__code__.co_filename)
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return name not in sys.builtin_module_names and not is_library(
        name, getattr(sys.modules.get(name), "__file__", None) or ""
    )


def is_open(value: Any) -> bool:
    """Whether an object's attributes can matter. Those of a library's own machinery don't."""
    if isinstance(value, ModuleType | FunctionType):
        return is_users(value)
    is_users_or_settings = is_users(type(value)) or type(value).__module__ in HOLD_SETTINGS
    return isinstance(value, Module | Optimizer | State) or (
        is_users_or_settings and not isinstance(value, type | Tensor)
    )


def is_plain(value: Any) -> bool:
    return isinstance(value, ATOMS) or (type(value) is tuple and all(map(is_plain, value)))


def is_table(value: Any) -> bool:
    """A long container of plain values, such as a vocabulary. It is compared whole."""
    items = value.values() if isinstance(value, dict) else ()
    return len(value) > 32 and all(map(is_plain, value)) and all(map(is_plain, items))


def _holds_weights(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_weights, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor | Module)


class Walk:
    """Visits what the code can reach. An attribute is followed only if some code names it, so that
    we neither wander through a whole program nor mind a change that the function never sees."""

    def __init__(self) -> None:
        self.names: set[str] = {"forward", "__call__"}
        self.waiting: dict[str, list[Place]] = defaultdict(list)

    def enter(self, place: Place) -> None:
        raise NotImplementedError

    def learn(self, names: Any) -> None:
        for name in sorted(set(names) - self.names):
            self.names.add(name)
            for place in self.waiting.pop(name, ()):
                self.enter(place)

    def parts(self, value: Any, path: str) -> Iterator[Place]:
        """The places inside an object that are worth a visit now. Others wait for their names."""
        if isinstance(value, CONTAINERS) and not is_table(value):
            keys = range(len(value)) if isinstance(value, Sequence) else ()
            for i, key in enumerate(list(value if isinstance(value, dict) else keys)):
                yield Place(
                    value, key, True, f"{path}[{key!r}]" if is_plain(key) else f"{path}[key {i}]"
                )
        always: Any = ()
        if isinstance(value, Tensor):
            always = ("array", "grad", "requires_grad")
        elif isinstance(value, MethodType):
            yield Place(value, "__self__", False, "self" if path == "function" else path)
            always = ("__func__",)
        elif isinstance(value, functools.partial):
            always = ("func", "args", "keywords")
        elif isinstance(value, FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                yield Place(cell, "cell_contents", False, name)
            defaults = ("__defaults__", "__kwdefaults__") if is_users(value) else ()
            always = [name for name in defaults if getattr(value, name)]
        elif isinstance(value, Op):
            always = () if value.built_in else ("forward", "vjps", "joint_vjp")
        elif callable(value) and hasattr(value, "__wrapped__"):
            always = ("__wrapped__",)
        yield from (Place(value, name, False, f"{path}.{name}") for name in always)
        for place in () if isinstance(value, Op | MethodType) else _attributes(value, path):
            # A module's or an optimizer's own methods go through its attributes without names.
            whole = isinstance(value, Module | Optimizer | State)
            item = place.get()
            if place.key in self.names or (
                whole and (isinstance(item, (*ATOMS, np.ndarray)) or _holds_weights(item))
            ):
                yield place
            else:
                self.waiting[place.key].append(place)


def _attributes(value: Any, path: str) -> Iterator[Place]:
    kind = type(value)
    if isinstance(value, type):
        own = [(k, v) for k, v in vars(value).items() if is_users(value) and k[:2] != "__"]
        data = [k for k, v in own if isinstance(v, FunctionType) or not hasattr(type(v), "__get__")]
        yield from (Place(value, name, False, f"{value.__name__}.{name}") for name in data)
        return
    open_to_us = is_open(value) or (isinstance(value, Tensor) and is_users(kind))
    if open_to_us:
        yield from (
            Place(vars(value), name, True, f"{path}.{name}")
            for name in list(getattr(value, "__dict__", ()))
        )
    for owner in kind.__mro__ if open_to_us else ():
        slots = [k for k, v in vars(owner).items() if isinstance(v, MemberDescriptorType)]
        yield from (
            Place(value, name, False, f"{path}.{name}") for name in slots if is_users(owner)
        )
