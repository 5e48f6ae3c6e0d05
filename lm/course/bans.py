"""Noticing when a student's function has a library do the work that was set."""

import contextlib
import functools
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from lm.course.lines import is_students, quote
from lm.course.parts import Wrong

# What these call is not the student's doing, even if the student's code called them.
_TESTERS = ("minigrad.check", "lm.course.checks", "test_")


@contextlib.contextmanager
def banning(banned: Sequence[str], function: Any, folder: Path) -> Iterator[None]:
    """Fail the block if the code in `folder` calls a banned module, however it was imported."""
    found: list[str] = []

    @functools.cache
    def is_banned(module: str) -> bool:
        return any(f"{module}.".startswith(f"{name}.") for name in banned)

    def on_call(frame: FrameType, event: str, arg: Any) -> None:
        module = _module_of(frame)
        enters = is_banned(module) and not (frame.f_back and is_banned(_module_of(frame.f_back)))
        if enters and not found and (line := _caller(frame, folder)):
            found.append(f"It calls {module}, from\n{line}")

    if is_banned(module := getattr(function, "__module__", "")):
        raise _refusal(f"It is taken from {module}.")
    previous = sys.gettrace()
    sys.settrace(previous or on_call)  # a student's debugger comes first
    try:
        yield
    finally:
        sys.settrace(previous)
        if found:  # this outranks any other verdict, which might leave some credit
            raise _refusal(found[0])


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _caller(frame: FrameType, folder: Path) -> str | None:
    """The student's line that led to this frame, unless a tester stands between them."""
    for each, number in traceback.walk_stack(frame):
        if _module_of(each).startswith(_TESTERS):
            break
        if is_students(each.f_code.co_filename, folder):
            return quote(each.f_code.co_filename, number)
    return None


def _refusal(evidence: str) -> Wrong:
    return Wrong(f"This part earns nothing unless you write it yourself. {evidence}")
