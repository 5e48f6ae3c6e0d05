"""The progress bar. Where there is no terminal to draw it on, each validation is logged."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from typing import Any, Self

TICK = 5  # seconds between signs of life in a long validation

log = logging.getLogger("lm")


class Progress:
    def __init__(self, label: str, wanted: bool) -> None:
        self.label, self.wanted = label, wanted
        self.valid = ""
        self.bar: Any = None

    def __enter__(self) -> Self:
        if self.wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from rich import progress
            from rich.console import Console

            self.bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=None),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
                progress.TextColumn("{task.fields[figures]}", markup=False),
                console=Console(stderr=True),
                auto_refresh=False,  # its thread would take turns with the training
                redirect_stdout=False,
            )
            self.task = self.bar.add_task(self.label, total=1, figures="")
            self.bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar:
            self.bar.stop()

    def show(self, spent: float, step: int, loss: float) -> None:
        if self.bar:
            figures = f"step {step:,}  loss {loss:.3f}{self.valid}"
            self.bar.update(self.task, completed=min(spent, 1), figures=figures, refresh=True)

    def validated(self, spent: float, entry: dict[str, Any]) -> None:
        """Report a new entry of the history."""
        step, loss, valid = entry["step"], entry["train_loss"], entry["valid_loss"]
        self.valid = "" if valid is None else f"  valid {valid:.3f}"
        self.show(spent, step, loss)
        if self.wanted and not self.bar:
            share, seconds = min(spent, 1), entry["seconds"]
            log.info(f"{share:4.0%}  {seconds:5.0f} s  step {step:,}  loss {loss:.3f}{self.valid}")

    @contextlib.contextmanager
    def waiting(self, what: str, expected: float | None = None) -> Iterator[None]:
        """Count the seconds of one long call, out of those that it is expected to take."""
        done = threading.Event()

        def tick() -> None:
            seconds, of = 0.0, f" of about {expected:.0f}" if expected else ""
            while self.wanted and not done.wait(TICK):
                seconds += TICK
                if self.bar:
                    self.bar.update(self.task, figures=f"{what}: {seconds:g} s{of}", refresh=True)
                else:
                    log.info(f"{what}: {seconds:g} s{of}")

        thread = threading.Thread(target=tick, daemon=True)
        try:
            thread.start()
            yield
        finally:
            done.set()
