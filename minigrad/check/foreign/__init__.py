"""PyTorch's and JAX's functions, as Problems. We use those libraries only if the user has."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from minigrad.check.source import caller


class Loaded:
    """Stands for a module that the user has imported. It never imports it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(sys.modules.get(self._name), attribute)


def calls_to(
    codes: list[CodeType], run: Callable[[], Any], keep: Callable[[dict], Any]
) -> list[tuple[Any, str | None]]:
    """Run, and note each call of these functions: `keep(its arguments)`, and the calling line.

    This is how we find the user's own ops. Neither library's graph records their arguments.
    """
    calls, previous = [], sys.getprofile()

    def note(frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and frame.f_code in codes:
            calls.append((keep(frame.f_locals), caller(frame)))

    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(previous if callable(previous) else None)
    return calls
