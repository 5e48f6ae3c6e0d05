"""The engine's one link to the compiler. Nothing here changes what is computed."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minigrad import backend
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


def compiled_op(op: Any, values: list, needs_gradient: bool) -> Callable | None:
    """A built-in op's compiled form, where that would be the faster."""
    # There is nothing to gain over one call of NumPy, or over no arithmetic at all.
    if op.moves_values or (not needs_gradient and op.name in vars(np)):
        return None
    compiled = accelerated(op.plainly, values)
    is_on_gpu = compiled is not op.plainly and backend.xp(*values) is not np  # where calls are dear
    return None if compiled is op.plainly or is_on_gpu else compiled


def add(a: Any, b: Any) -> Any:
    """a + b, on every core if they are large arrays on the host."""
    return accelerated(_add, [a])(a, b) if type(a) is type(b) is np.ndarray else a + b


def _add(a: Any, b: Any) -> Any:
    return a + b
