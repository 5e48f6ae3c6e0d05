"""Places in the source code, as file:line."""

import inspect
import sysconfig
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from minigrad.core.operation import Op

_OURS = str(Path(__file__).parent.parent / "_")[:-1]  # minigrad's folder, and a separator
_LIBRARIES = (_OURS, "<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
CRASHES = (Exception, SystemExit)  # what the code under test may raise; Ctrl-C is the user's own


def raised_at(error: BaseException) -> str | None:
    """The innermost line of a traceback that is in no library."""
    lines = [(frame.f_code.co_filename, n) for frame, n in traceback.walk_tb(error.__traceback__)]
    theirs = [f"{file}:{n}" for file, n in lines if not file.startswith(_LIBRARIES)]
    return theirs[-1] if theirs else None


def caller(frame: FrameType | None = None) -> str | None:
    """The innermost running line that is not minigrad's own, nor, given a frame, any library's."""
    skipped = _LIBRARIES if frame else _OURS
    frame = frame or inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
    return None if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def defined_at(function: Any) -> str | None:
    function = inspect.unwrap(getattr(function, "func", function))  # a partial has `func`
    code = getattr(function, "__code__", None)
    return None if code is None else f"{code.co_filename}:{code.co_firstlineno}"


def vjp_at(op: Op, argument: str | None) -> str | None:
    """Where an op's VJP for this argument is written."""
    own = [vjp for i, vjp in op.vjps.items() if argument in (op.argument(i), None)]
    return defined_at(own[0] if own else op.joint_vjp or getattr(op, "own_kernel", None) or op)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    if isinstance(function, Op):
        return function.name
    name = getattr(function, "__name__", type(function).__name__)
    is_apply = name == "apply" and hasattr(function, "__self__")  # as in Square.apply
    return name_of(function.__self__) if is_apply else name


def argument_names(function: Any, count: int) -> list[str]:
    """What a function calls its first `count` arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # written in C, with no signature
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "inputs")
    return names + [f"{rest}[{i}]" for i in range(count - len(names))]
