"""Stop at the op that first makes a NaN or an infinity."""

import linecache
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.check.problem import position
from minigrad.check.source import caller, rule_at
from minigrad.core.graph import Event, observe
from minigrad.core.indexing import Sparse
from minigrad.text import printable


class AnomalyError(FloatingPointError):
    """An op made a NaN or an infinity. `line` is where it was called, as file:line."""

    def __init__(
        self, message: str, op: str = "", phase: str = "", line: str | None = None
    ) -> None:
        super().__init__(message)
        self.op, self.phase, self.line = op, phase, line


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Inside, an op that makes a NaN or an infinity raises AnomalyError, forward or backward.

    An infinity that an op was given, such as a mask of -inf, may pass through it.
    """
    lines: dict[int, str | None] = {}  # by each node's `order`, for as long as its values live

    def watch(event: Event) -> None:
        if event.phase == "forward":
            if event.node is not None:
                lines[event.node.order] = caller()
                weakref.finalize(event.node.out, lines.pop, event.node.order)
            if found := _anomaly(event.results[0], event.args):
                raise _error(event, f"its output holds {found}", caller())
            return
        assert event.node is not None
        line = lines.get(event.node.order)
        for i, share in enumerate(event.results):
            if share is not None and (found := _anomaly(share, [])):
                what = f"the gradient for {event.op.argument(i)} holds {found}"
                raise _error(event, what, line, f"Its derivative is at {rule_at(event.op, i)}")

    with observe(watch), np.errstate(all="ignore"):  # our error says more than NumPy's warning
        yield


def _floats(value: Any) -> Any:
    """The floats in an argument or a gradient, as an array, or None if there are none."""
    value = value.values if isinstance(value, Sparse) else value
    value = backend.raw(value)
    value = np.asarray(value) if isinstance(value, float | np.floating) else value
    return value if backend.is_array(value) and value.dtype.kind == "f" else None


def _holds(value: Any, test: str) -> bool:
    array = _floats(value)
    return array is not None and bool(getattr(backend.xp(array), test)(array).any())


def _anomaly(value: Any, given: list[Any]) -> str | None:
    """The first NaN in a value, or the first infinity if none was given, in words."""
    array = _floats(value)
    if array is None or backend.xp(array).isfinite(array).all():
        return None
    array = backend.to_host(array)
    bad = np.isnan(array)
    if not bad.any():
        if any(_holds(each, "isinf") for each in given):
            return None
        bad = np.isinf(array)
    index = position(bad.argmax(), array.shape)
    where = f" at {list(index)} ({bad.sum():,} of {bad.size:,} elements)" if index else ""
    return f"{array[index]}{where}"


def _error(event: Event, what: str, line: str | None, *more: str) -> AnomalyError:
    lines = [f"{event.op.name}, in the {event.phase} pass: {what}."]
    if line is not None:
        path, number = line.rsplit(":", 1)
        lines.append(f"Called at {line}: {linecache.getline(path, int(number)).strip()}")
    elif event.phase == "backward":
        lines.append("Run the forward pass inside detect_anomaly too, to learn its line.")
    given = [(event.op.argument(i), arg) for i, arg in enumerate(event.args)]
    for name, value in [*given[:8], ("The upstream gradient", event.grad)]:
        if (array := _floats(value)) is not None and array.size:
            span = f"lies between {float(array.min()):.4g} and {float(array.max()):.4g}"
            span = "held a NaN already" if _holds(array, "isnan") else span
            lines.append(f"{name}, of shape {array.shape}, {span}")
    message = "\n  ".join(map(printable, [*lines, *more]))
    return AnomalyError(message, event.op.name, event.phase, line)
