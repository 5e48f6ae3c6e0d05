"""The progress bar. With no terminal or notebook to draw it on, validations are logged."""

import contextlib
import html
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from lm.tables import as_html
from lm.training.callbacks import Callback
from lm.training.callbacks.history import History

DRAW_EVERY = 0.25  # seconds
TICK = 5  # seconds between signs of life in a long validation

Bar = Callable[[float, str], None]  # shows the share that is done, and some figures

log = logging.getLogger("lm")


class Progress(Callback):
    unit = "seconds"

    def __init__(self, history: History, wanted: bool) -> None:
        self.history, self.budget, self.wanted = history, history.budget, wanted
        self.valid = ""  # the last validation loss, as it is shown
        self.bar: Bar | None = None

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
            self.bar(min(self.budget.spent, 1), figures)
        elif self.wanted:
            log.info(figures)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """A block in which the bar is on the screen."""
        kind = notebook_bar if _in_notebook() else _terminal_bar if sys.stderr.isatty() else None
        with contextlib.ExitStack() as stack:
            if self.wanted and kind:
                self.bar = stack.enter_context(kind(self.history.model.name))
            yield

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


@contextlib.contextmanager
def _terminal_bar(name: str) -> Iterator[Bar]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=None),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        progress.TextColumn("{task.fields[figures]}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,  # its thread would slow the training down
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(name, total=1, figures="")
        yield lambda done, figures: bar.update(task, completed=done, figures=figures, refresh=True)


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextlib.contextmanager
def notebook_bar(name: str) -> Iterator[Bar]:
    """One output of the cell, replaced at each update. That needs no widgets.

    Outside a notebook, it shows nothing.
    """
    if not _in_notebook():
        yield lambda done, figures: None
        return
    from IPython.display import DisplayHandle

    output, started = DisplayHandle(), time.monotonic()

    def forms(done: float, figures: str) -> dict[str, str]:
        text = f"{done:.0%}  {time.monotonic() - started:.0f} s  {figures}"
        bar = f'{html.escape(name)} <progress value="{done:.3f}"></progress> {html.escape(text)}'
        return {"text/plain": f"{name} {text}", "text/html": as_html(bar, "white-space: pre-wrap")}

    output.display(forms(0, ""), raw=True)
    yield lambda done, figures: output.update(forms(done, figures), raw=True)
