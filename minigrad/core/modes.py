"""What ops do besides computing: record a graph, run fused, and tell observers."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, NamedTuple

from minigrad.backend import Array
from minigrad.core.graph import Node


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
scope: ContextVar[tuple] = ContextVar("scope", default=())  # the modules that are being called


class using:
    """A change of mode, for a `with` block or as a decorator."""

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        self.token = mode.set(mode.get()._replace(**self.changes))

    def __exit__(self, *error: object) -> None:
        mode.reset(self.token)

    def __call__(self, function: Callable) -> Callable:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("an async function can't be decorated: use a `with` block inside it")

        def call(*args: Any, **kwargs: Any) -> Any:
            with using(**self.changes):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator:
            # A generator's code runs each time that it is resumed, long after it was called.
            steps = function(*args, **kwargs)
            resume, value = steps.send, None
            while True:
                try:
                    with using(**self.changes):
                        item = resume(value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = steps.send, (yield item)
                except BaseException as error:
                    resume, value = steps.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return functools.wraps(function)(wrapper)


def no_grad() -> using:
    """Inside `with no_grad():`, or a function under `@no_grad()`, no graph is recorded."""
    return using(recording=False)


def enable_grad() -> using:
    """Record again, inside `no_grad()`."""
    return using(recording=True)


def unfused() -> using:
    """Inside `with unfused():`, fused ops and compiled functions run as their plain ops."""
    return using(fusing=False)


def observe(observer: Callable[[Event], None]) -> using:
    """Inside `with observe(f):`, f gets an Event after each op on tensors, in both passes."""
    return using(observers=(*mode.get().observers, observer))
