"""Which calls of a model are compiled. Nothing here changes what they compute."""

from collections.abc import Callable
from typing import Any

import minigrad as mg

# Costs are counted in the time that Python takes over one step of a recurrent cell.
MULTIPLICATIONS = 2e7  # so many take as long as that
COMPILING = 400, 10  # the cost of compiling: once, and for each position in a row


class Compilation:
    """A job too small to repay compiling runs plainly. That is judged by its size, never by the
    clock, so the same job always gives the same numbers."""

    def __init__(self) -> None:
        self.functions: dict[Callable, Any] = {}
        self.decoder: Callable | None = None  # what was chosen for reading token by token
        self.step: Callable | None = None  # a trainer's, if there is one

    def choose(self, method: Callable, calls: float, shape: tuple, parameters: int) -> Callable:
        """The method, in the form that suits so many calls on (rows,) or (rows, time) ids."""
        rows, time = (*shape, 1)[:2]
        gain = calls * time * (1 + rows * parameters / MULTIPLICATIONS)
        if gain < COMPILING[0] + COMPILING[1] * time:
            return mg.unfused()(method)
        if method not in self.functions:
            self.functions[method] = mg.compile(method)
        return self.functions[method]

    def __reduce__(self) -> Any:
        return Compilation, ()  # a copy of a model compiles its own methods

    def summary(self) -> dict[str, Any]:
        """For `--json`: whether generated code did the work, and if not, why.

        After training, that work is the step, whatever became of the validation.
        """
        reports = [
            f.report() for method, f in self.functions.items() if self.step in (None, method)
        ]
        if any(report.compiled for report in reports):
            return {"compiled": True, "not_compiled_because": None}
        reasons = [report.reason or "compiling was switched off" for report in reports]
        reason = reasons[0] if reasons else "the job is too small to gain from it"
        return {"compiled": False, "not_compiled_because": reason}
