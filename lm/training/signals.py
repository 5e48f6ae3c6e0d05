"""Turning Ctrl-C and SIGTERM into a request that is honoured between two steps."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T")


class _Abandoned(KeyboardInterrupt):
    """Leaves the work that `unless_requested` is doing."""


class StopRequests:
    """A signal sets `requested`, so that no step is left half done. A second Ctrl-C insists."""

    def __init__(self) -> None:
        self.requested = False
        self._first = 0.0
        self._droppable = False
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def unless_requested(self, work: Callable[[], T]) -> T | None:
        """Do work that changes nothing, such as a validation. A signal drops it at once."""
        with contextlib.suppress(_Abandoned):
            try:
                self._droppable = True
                return None if self.requested else work()
            finally:
                self._droppable = False
        return None

    def _handle(self, number: int, frame: object) -> None:
        now = time.monotonic()
        # `timeout`, `make` and `mpiexec` pass a Ctrl-C on, so one key press may arrive twice.
        if self.requested and number == signal.SIGINT and now - self._first > 1:
            raise KeyboardInterrupt
        if not self.requested:
            self.requested, self._first = True, now
        if self._droppable:
            self._droppable = False
            raise _Abandoned
