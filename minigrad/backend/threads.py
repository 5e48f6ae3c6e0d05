"""Share array work among the cores.

NumPy runs everything but matrix products on one core, so we split work into parts ourselves.
BLAS is held to one thread meanwhile: its idle threads would spin on the cores that we need.
We use as many threads as BLAS would have, so OPENBLAS_NUM_THREADS limits both.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any


@functools.cache
def _blas() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def count() -> int:
    """How many threads share the work, the caller's included."""
    return min((library.num_threads for library in _blas()), default=1)


@functools.cache
def _pool(process: int) -> Any:
    """The helper threads of this process. A forked child inherits none, so it gets its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(count() - 1, thread_name_prefix="minigrad")


class _SerialBlas:
    """Holds BLAS to one thread while any thread is inside, then puts back what it found."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.found: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                count()  # read it before we change it
                self.found = [library.num_threads for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                for library, found in zip(_blas(), self.found, strict=True):
                    library.set_num_threads(found)


class _Sharing(threading.local):
    active = False  # is this thread already doing one part of some shared work?


serial_blas = _SerialBlas()
sharing = _Sharing()


def _run_part(function: Callable[[Any], Any], part: Any) -> Any:
    before, sharing.active = sharing.active, True
    try:
        return function(part)
    finally:
        sharing.active = before


class Task:
    """`function(part)`, begun by a helper thread if one comes free before the result is needed."""

    def __init__(self, function: Callable[[Any], Any], part: Any, alone: bool = False) -> None:
        self.run = functools.partial(function, part)
        self.future = None
        if not alone and count() > 1 and not sharing.active:
            self.run = functools.partial(_run_part, function, part)
            settings = contextvars.copy_context()  # np.errstate among them
            self.future = _pool(os.getpid()).submit(settings.run, self.run)

    def result(self) -> Any:
        if self.future is None or self.future.cancel():
            return self.run()
        return self.future.result()

    def abandon(self) -> None:
        """Make sure that it is not running, and never will."""
        if self.future is not None and not self.future.cancel():
            self.future.exception()  # waits


def finish(tasks: Sequence[Task]) -> list[Any]:
    """The tasks' results. Helpers work from the front of the queue, so we take the back."""
    return [task.result() for task in reversed(tasks)][::-1]


def each(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """`[function(part) for part in parts]`, on all the threads."""
    if len(parts) == 1:
        return [function(parts[0])]
    with serial_blas:
        tasks: list[Task] = []
        try:
            tasks.extend(Task(function, part) for part in parts[:-1])
            last = _run_part(function, parts[-1])
            return [*finish(tasks), last]
        except BaseException:  # after Ctrl-C, no helper may go on writing to the weights
            for task in reversed(tasks):
                task.abandon()
            raise


def summed(results: Sequence[Sequence[Any]]) -> list[Any]:
    """Add up the parts' arrays, place by place. The order is fixed, so the rounding is too."""
    totals = list(results[0])
    for result in results[1:]:
        for total, array in zip(totals, result, strict=True):
            total += array
    return totals
