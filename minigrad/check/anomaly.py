"""Stop at the op that first makes a NaN or an infinity."""

import linecache
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.check.problem import position
from minigrad.check.source import caller, vjp_at
from minigrad.core.graph import Node
from minigrad.core.indexing import Sparse
from minigrad.core.modes import Event, observe
from minigrad.text import printable

REMEDY = "Make the op's input safe first, as in where(x > 0, sqrt(where(x > 0, x, 1)), 0)."


class AnomalyError(FloatingPointError):
    """An op made a NaN or an infinity. `line` is where it was called, as file:line."""

    def __init__(
        self, message: str, op: str = "", phase: str = "", line: str | None = None
    ) -> None:
        super().__init__(message)
        self.op, self.phase, self.line = op, phase, line
        self.discarded: list[str] = []  # the explanation, if it came from elements left unused


def detect_anomaly() -> AbstractContextManager[None]:
    """Inside, an op that makes a NaN or an infinity raises AnomalyError, forward or backward.

    An infinity that an op was given, such as a mask of -inf, may pass through it.
    """
    return watch_for_anomalies(forward=True)


@contextmanager
def watch_for_anomalies(forward: bool) -> Iterator[None]:
    """`detect_anomaly`, which can leave the forward pass alone."""
    # Both by each node's `order`, which keeps no node alive.
    lines: dict[int, str | None] = {}  # where it was called
    branches: dict[int, str] = {}  # the `where` that it is in a branch of, until its VJP has run

    def watch_forward(event: Event) -> None:
        if event.node is not None:
            lines[event.node.order] = caller()
            weakref.finalize(event.node.out, lines.pop, event.node.order)
        if forward and (found := _anomaly(event.results[0], event.args)):
            advice = _if_discarded_later(event)
            raise _error(event, f"its output holds {found}", caller(), advice)

    def watch_backward(event: Event) -> None:
        node = event.node
        assert node is not None
        line, branch = lines.get(node.order), branches.pop(node.order, None)
        for i, gradient in enumerate(event.results):
            if gradient is not None and (found := _anomaly(gradient, [])):
                what = f"the gradient for {event.op.argument(i)} holds {found}"
                discarded = _discarded(event, gradient, branch)
                source = f"Its VJP is at {vjp_at(event.op, event.op.argument(i))}"
                error = _error(event, what, line, [source, *discarded])
                error.discarded = discarded
                raise error
        if event.op.traits.selects:
            branch = f"the {event.op.name} at {line}" if line else f"a {event.op.name}"
        if branch:
            branches.update({p.order: branch for p in node.parents if isinstance(p, Node)})

    def watch(event: Event) -> None:
        (watch_forward if event.phase == "forward" else watch_backward)(event)

    with observe(watch), np.errstate(all="ignore"):  # our error says more than NumPy's warning
        yield


def _if_discarded_later(event: Event) -> list[str]:
    """Advice for an op that was given values outside its domain. We can't yet see what follows."""
    if event.node is None or any(_holds(arg, "isnan") for arg in event.args):
        return []
    return [
        "If a where discards these elements later, its untaken branch is still differentiated, "
        "and 0 × NaN is NaN.",
        REMEDY,
    ]


def _discarded(event: Event, gradient: Any, branch: str | None) -> list[str]:
    """The explanation, if the NaNs in an input gradient come from elements that went unused."""
    bad = ~np.isfinite(backend.to_host(_floats(gradient)))
    unused = backend.to_host(_floats(event.grad)) == 0
    # If the op broadcasts or reduces, we can't match its elements up.
    if not (unused[bad].all() if bad.shape == unused.shape else branch and unused.any()):
        return []
    state = f"are in the untaken branch of {branch}" if branch else "are discarded later"
    return [
        f"These elements {state}. Their upstream gradient is 0, but 0 × NaN and 0 × inf are NaN.",
        REMEDY,
    ]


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


def _error(event: Event, what: str, line: str | None, more: list[str]) -> AnomalyError:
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
