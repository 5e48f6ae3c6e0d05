"""Watch a function as it is recorded, for calls whose effects a replay would leave out."""

import dis
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, ModuleType
from typing import Any

from minigrad.compiler.leftovers import made_real
from minigrad.compiler.source import is_library, users_line
from minigrad.compiler.trace import Trace

# Built-in functions and methods that depend on their arguments alone, and change nothing else.
PURE_MODULES = {"builtins", "math", "_operator", "itertools", "_functools", "_abc", "numpy", "re"}
IMPURE = {"print", "input", "open", "exec", "eval", "breakpoint", "globals", "tofile", "fromfile"}
# Python's own modules that the engine calls.
HELPERS = {"contextlib", "functools", "weakref", "_weakrefset", "abc", "enum", "copy", "copyreg"}
HELPERS |= {"collections", "typing", "dataclasses", "inspect", "linecache", "sysconfig", "minigrad"}
# These are written in C, where a stand-in doesn't pass for the real thing.
NEED_REAL_VALUES = {"shuffle", "default_rng", "RandomState", "SeedSequence", "json", "errstate"}
NEED_REAL_VALUES |= {"cupy", "cupyx"}
ENGINE = ("minigrad.core", "minigrad.ops", "minigrad.compiler", "minigrad.backend", "numpy", "cupy")


def _is_pure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, ModuleType):
        module = function.__module__ or ""
    else:
        kind = owner if isinstance(owner, type) else type(owner)
        module = next((k for k in kind.__mro__ if function.__name__ in vars(k)), kind).__module__
    package = module.partition(".")[0]
    known = package in PURE_MODULES or package == "collections"
    return known and "random" not in module and function.__name__ not in IMPURE


@functools.cache
def _sees_through(code: CodeType) -> str | None:
    """What some code uses, if anything, that would tell a stand-in from the real thing."""
    steps = [i for i in dis.get_instructions(code) if i.opname not in ("PRECALL", "PUSH_NULL")]
    for at, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL" and step.argval == "type":  # as in `type(x) is int`
            following = itertools.dropwhile(lambda i: i.opname != "CALL", steps[at:])
            names = [i.opname for i in itertools.islice(following, 1, 5)]
            if names[:1] != ["LOAD_ATTR"] and {"IS_OP", "COMPARE_OP", "CONTAINS_OP"} & set(names):
                return "type"
    return min(NEED_REAL_VALUES.intersection(code.co_names), default=None)


@contextmanager
def watching(trace: Trace, settle: Callable[[], None]) -> Iterator[dict[CodeType, Any]]:
    """Stop the trace at a `print`, a look at the clock, and the like.

    `settle` takes the stand-ins away.
    Gives the code that ran outside the engine; with its global variables, if it is the user's.
    """
    ran: dict[CodeType, Any] = {}
    trusted: dict[int, bool] = {}  # by the id of a frame's globals

    def on_event(frame: Any, event: str, function: Any) -> None:
        if trusted.get(id(frame.f_globals)) or event not in ("call", "c_call"):
            return
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        library = is_library(module, code.co_filename)
        is_helper = library and module.partition(".")[0] in HELPERS
        if module.startswith(ENGINE) or (is_helper and not module.startswith("minigrad")):
            trusted[id(frame.f_globals)] = True
        elif event == "call":
            ran[code] = None if library else frame.f_globals
            if not library and (name := _sees_through(code)):
                trace.stop(f"it uses {name}", users_line(frame))
                settle()
                arguments = frame.f_locals
                for key, value in list(arguments.items()):
                    arguments[key] = made_real(value, trace)
        elif not is_helper and not _is_pure(function) and not _inside_helper(frame):
            trace.stop(f"it calls {function.__name__}()", users_line(frame))

    before: Any = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield ran
    finally:
        sys.setprofile(None)
        before.enable() if hasattr(before, "enable") else sys.setprofile(before)  # cProfile, or not


def _inside_helper(frame: Any) -> bool:
    """Whether the compiler or CuPy made this call, as to read a line or compile a kernel."""
    while frame and is_library(
        module := frame.f_globals.get("__name__") or "", frame.f_code.co_filename
    ):
        if module.startswith(("minigrad.compiler", "cupy")):
            return True
        frame = frame.f_back
    return False
