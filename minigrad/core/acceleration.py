"""The engine's one link to the compiler. Nothing here changes what is computed."""

from collections.abc import Callable, Iterable
from typing import Any

from minigrad.core.modes import mode

LARGE = 1 << 18  # elements: for fewer, calling NumPy is as quick as calling generated code

compiler: Callable[[Callable], Callable] | None = None  # minigrad.compiler puts itself here


def accelerated(function: Callable, args: Iterable[Any], large: int = LARGE) -> Callable:
    """The function itself or, if it is to get large arrays, its compiled form."""
    size = 0
    for arg in args:
        size += getattr(arg, "size", 0)
    if size < large or compiler is None or not mode.get().fusing:
        return function
    return compiler(function)
