"""What the forward pass records, and the modes that decide whether it does."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from minigrad import backend
from minigrad.backend import Array

OPS: dict[str, Any] = {}  # the built-in ops by name, entered as they are declared
clock = itertools.count()  # orders nodes and in-place writes: a node is later than its parents


class GraphError(RuntimeError):
    """The gradient asked for would be wrong, or can't be had."""


class Freed(NamedTuple):
    """What is left of a large constant after the backward pass."""

    shape: tuple[int, ...]
    dtype: Any


class Node:
    """One call of an op. A tensor points to its node and a node to its parents, never back.

    `parents[i]` is where `args[i]` came from: a Node, a leaf Tensor that needs a gradient or has
    a name, or None for a constant or an option. `scope` lists the modules that the call was made
    inside, outermost first, as (module, time of that module's call).
    """

    __slots__ = (
        *("op", "args", "kwargs", "parents", "out", "saved"),
        *("shape", "dtype", "order", "scope", "name", "watcher"),
    )
    requires_grad = True

    def __init__(
        self, op: Any, args: list, kwargs: dict, parents: list, out: Array, saved: Any, scope: tuple
    ) -> None:
        self.op = op
        self.args = args
        self.kwargs = kwargs
        self.parents = parents
        self.out = out  # None once backward() has freed the values
        self.saved = saved  # a fused kernel's backward function, with whatever it kept
        self.shape: tuple[int, ...] = out.shape
        self.dtype = out.dtype
        self.order = next(clock)
        self.scope = scope
        self.name: str | None = None
        self.watcher: Any = None  # a weak reference to the tensor, after retain_grad()

    def free(self) -> None:
        """Drop the values. Options and small constants stay, for drawing."""
        self.out = self.saved = None
        args = self.args
        for i, parent in enumerate(self.parents):
            if parent is not None:
                args[i] = None
            elif getattr(args[i], "size", 0) > 256:
                args[i] = Freed(args[i].shape, args[i].dtype)


def walk(root: Any) -> Iterator[Any]:
    """Each node and leaf that `root` depends on, once, starting with `root`."""
    seen, waiting = {root}, [root]
    while waiting:
        vertex = waiting.pop()
        yield vertex
        if isinstance(vertex, Node):
            for parent in vertex.parents:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    waiting.append(parent)


class Writes:
    """When each block of memory was last changed in place. A view counts as its whole block."""

    latest = -1
    times: dict[int, int] = {}  # noqa: RUF012

    @staticmethod
    def block(array: Array) -> int:
        # An id may pass to a new array, but that is harmless: the array is newer than the write.
        while (base := getattr(array, "base", None)) is not None:
            array = base
        return id(array)

    @classmethod
    def note(cls, *arrays: Array) -> None:
        cls.latest = now = next(clock)
        for array in arrays:
            cls.times[cls.block(array)] = now

    @classmethod
    def since(cls, time: int, value: Any) -> bool:
        return backend.is_array(value) and cls.times.get(cls.block(value), -1) > time


class Event(NamedTuple):
    """What an observer is told just after an op has run, forward or backward."""

    phase: str  # "forward" or "backward"
    op: Any
    node: Node | None  # None for a forward call that is not recorded
    args: list  # the op's arguments, as raw arrays and options
    results: list  # forward: [the output]; backward: a gradient or None for each argument
    grad: Array  # backward: the gradient of the output
    started: float  # by time.perf_counter


class Mode(NamedTuple):
    recording: bool = True
    fusing: bool = True
    observers: tuple[Callable[[Event], None], ...] = ()


# Context variables, so that each thread has its own.
mode: ContextVar[Mode] = ContextVar("mode", default=Mode())  # noqa: B039
scope: ContextVar[tuple] = ContextVar("scope", default=())


@contextmanager
def _changed(**changes: Any) -> Iterator[None]:
    token = mode.set(mode.get()._replace(**changes))
    try:
        yield
    finally:
        mode.reset(token)


def no_grad() -> Any:
    """Inside `with no_grad():`, or a function under `@no_grad()`, nothing is recorded."""
    return _changed(recording=False)


def enable_grad() -> Any:
    """Record again, inside `no_grad()`."""
    return _changed(recording=True)


def unfused() -> Any:
    """Inside `with unfused():`, each fused op runs as the plain ops that define it."""
    return _changed(fusing=False)


def observe(observer: Callable[[Event], None]) -> AbstractContextManager[None]:
    """Inside `with observe(f):`, f gets an Event after each op on tensors, in both passes."""
    return _changed(observers=(*mode.get().observers, observer))
