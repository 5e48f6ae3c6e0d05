"""The progress bar. Where there is no terminal to draw it on, each validation is logged."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from typing import Any

from lm.training.callbacks import Callback
from lm.training.callbacks.history import History

DRAW_EVERY = 0.25  # seconds
TICK = 5  # seconds between signs of life in a long validation

log = logging.getLogger("lm")


class Progress(Callback):
    unit = "seconds"

    def __init__(self, history: History, wanted: bool) -> None:
        self.history, self.budget, self.wanted = history, history.budget, wanted
        self.valid = ""  # the last validation loss, as it is shown
        self.bar: Any = None

    def __call__(self, loss: object) -> None:
        self.due = self.budget.seconds + DRAW_EVERY
        if self.bar:
            self._show(f"step {self.budget.steps:,}  loss {self.history.average:.3f}{self.valid}")

    def validated(self, entry: dict[str, Any]) -> None:
        """Report a new entry of the history."""
        self.valid = "" if entry["valid_loss"] is None else f"  valid {entry['valid_loss']:.3f}"
        spent = f"{min(self.budget.spent, 1):4.0%}  {entry['seconds']:5.0f} s  "
        figures = f"step {entry['step']:,}  loss {entry['train_loss']:.3f}{self.valid}"
        self._show(figures if self.bar else spent + figures)

    def _show(self, figures: str) -> None:
        if self.bar:
            spent = min(self.budget.spent, 1)
            self.bar.update(self.task, completed=spent, figures=figures, refresh=True)
        elif self.wanted:
            log.info(figures)

    def shown(self) -> contextlib.AbstractContextManager[Any]:
        """A block in which the bar is on the screen."""
        if not (self.wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
            return contextlib.nullcontext()
        from rich import progress
        from rich.console import Console

        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            progress.TextColumn("{task.fields[figures]}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,  # its thread would slow the training down
            redirect_stdout=False,
        )
        self.task = self.bar.add_task(self.history.model.name, total=1, figures="")
        return self.bar

    @contextlib.contextmanager
    def waiting(self, what: str, expected: float | None = None) -> Iterator[None]:
        """Count the seconds of one long call, out of those that it is expected to take."""
        done = threading.Event()

        def tick() -> None:
            seconds, of = 0.0, f" of about {expected:.0f}" if expected else ""
            while self.wanted and not done.wait(TICK):
                seconds += TICK
                self._show(f"{what}: {seconds:g} s{of}")

        try:
            threading.Thread(target=tick, daemon=True).start()
            yield
        finally:
            done.set()
