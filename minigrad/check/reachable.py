"""The tensors and modules that a function can use without being passed them.

The graph can't list them: a parameter behind `detach()` or `no_grad()` is missing from it, and
that is just the mistake to find. So we follow the function's variables.
"""

import inspect
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from minigrad.core.operation import Op

DEPTH = 8  # references to follow, at most: further ones lead deep into libraries
_ATOMS = (str, bytes, int, float)
_LIBRARIES = {"minigrad": "minigrad", "torch": "torch", "jax": "jax", "jaxlib": "jax"}


def library_of(value: Any) -> str | None:
    """The library that a package, function, class or object belongs to, if it is one we check."""
    classes = (value if isinstance(value, type) else type(value)).__mro__
    names = [each.__module__ for each in classes]
    if isinstance(value, ModuleType):
        names = [value.__name__]
    elif isinstance(value, FunctionType | BuiltinFunctionType):
        names = [value.__module__]
    return next(filter(None, (_LIBRARIES.get(str(name).split(".")[0]) for name in names)), None)


def reachable(f: Any, arguments: dict[str, Any], depth: int = DEPTH) -> list[tuple[str, Any]]:
    """All that f or its arguments refer to, nearest first, each with a path such as net.out.W."""
    found = []
    seen: dict[int, Any] = {}  # it holds the values too, so that no id is used again
    waiting = deque((path, value, 0) for path, value in [*arguments.items(), ("", f)])
    while waiting:
        path, value, distance = waiting.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        found.append((path, value))
        if distance < depth and not isinstance(value, type | ModuleType):
            parts = [part for part in _parts(path, value) if not isinstance(part[1], _ATOMS)]
            waiting.extend((name, part, distance + 1) for name, part in parts)
    return found


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What a value refers to directly."""
    dot = f"{path}." if path else ""
    for members in "named_parameters", "named_buffers", "named_modules":  # ours, or PyTorch's
        if library_of(value) and hasattr(type(value), members):
            yield from ((dot + name, member) for name, member in getattr(value, members)())
    if isinstance(value, FunctionType):
        yield from _variables(value) if library_of(value) in (None, "minigrad") else ()
    elif inspect.ismethod(value):
        yield from [(path, value.__self__), (path, value.__func__)]
    elif isinstance(value, partial):
        yield from [(path, value.func), (dot + "args", value.args), *value.keywords.items()]
    elif isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"{path}[{k!r}]", v) for k, v in items if not isinstance(v, _ATOMS))
    elif not isinstance(value, Op):
        yield from ((dot + name, part) for name, part in getattr(value, "__dict__", {}).items())
        if callable(value):
            yield path, getattr(type(value), "forward", type(value).__call__)


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """A function's closure, its default arguments, and the globals that it mentions."""
    code, defaults = function.__code__, function.__defaults__ or ()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    names = function.__globals__
    yield from ((name, names[name]) for name in _mentioned(code) if name in names)


def _mentioned(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _mentioned(each))]
