"""Turning Ctrl-C and SIGTERM into a request to stop, which is honoured between two steps."""

import contextlib
import math
import signal
import time
from collections.abc import Callable
from typing import TypeVar

from lm.errors import handling
from lm.models import NeuralModel
from lm.training.callbacks import Callback
from lm.training.processes import ProcessGroup

T = TypeVar("T")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run, after saving it. `model` has the best weights so far."""

    model: NeuralModel


class Signals(Callback):
    """Raises Interrupted after the step in which a signal came. A second Ctrl-C doesn't wait."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group = group
        # Alone, it is due once a signal has come. Ranks must ask one another after every step.
        self.due = math.inf if group.size == 1 else 0
        self.received: float | None = None  # the time of the first signal
        self.may_interrupt = False

    def __call__(self, loss: object = None) -> None:
        if any(self.group.all_gather(self.received is not None)):
            raise Interrupted

    def caught(self) -> contextlib.AbstractContextManager[None]:
        """A block in which signals come here."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if self.group.size > 1 and hasattr(signal, "SIGUSR1"):
            numbers.append(signal.SIGUSR1)  # Open MPI passes this one on, and kills nobody after it
        return handling(numbers, self._handle)

    def interruptible(self, work: Callable[[], T]) -> T:
        """Do work that changes nothing, such as a validation. A signal abandons it at once."""
        with contextlib.suppress(Interrupted):  # until the other ranks have been told
            try:
                self.may_interrupt = True
                if self.received is None:
                    result = work()
            finally:
                self.may_interrupt = False
        self()
        return result

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received, self.due = time.monotonic(), 0
        # `timeout`, `make` and `mpiexec` pass a Ctrl-C on, so one key press may arrive twice.
        elif number == signal.SIGINT and time.monotonic() - self.received > 1:
            raise KeyboardInterrupt
        if self.may_interrupt:
            self.may_interrupt = False
            raise Interrupted
