"""What the grader asks of a worker, and what it hears back."""

import os
from dataclasses import dataclass, field
from typing import Any

from lm.course.parts import Outcome, Worth
from lm.errors import UserError

EVENTS = "events"  # the file that a worker reports to
MB = 2**20
START_UP = 120  # seconds for Python, NumPy and pytest to load
TRAINING = 6  # times the limit, for a test that trains


@dataclass(frozen=True)
class Job:
    """`tests` gives the parts to take from the solution in each. None records the answers."""

    file: str
    seed: str
    timeout: float
    memory: int
    training: bool
    tests: dict[str, list[str]] | None = None
    stop_at: int | None = None  # the line of the student's file to stop importing at
    grader: int = field(default_factory=os.getpid)


@dataclass
class Run:
    """What is known of a worker, from its events."""

    limit: float = START_UP  # for the step that it is at
    spent: float = 0
    tests: dict[str, Worth] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    line: int | None = None  # of the last top-level statement that it began
    test: str | None = None  # the last that it began
    at: list[str] = field(default_factory=list)  # the student's lines, as last seen in this step
    answers: dict[str, list] | None = None  # once it is done
    stopped: str | None = None  # why it is not done: "took more than 10 s"

    def take(self, event: dict[str, Any], timeout: float) -> None:
        match event:
            case {"error": text}:
                raise UserError(f"the assignment's tests can't be loaded:\n{text}")
            case {"tests": tests}:
                self.tests = {name: Worth(**worth) for name, worth in tests.items()}
            case {"importing": line}:
                self.line, self.limit, self.spent = line, timeout, 0
            case {"line": line}:
                self.line, self.at = line, []
            case {"notes": notes}:
                self.notes = notes
            case {"test": test, "trains": trains}:
                self.test, self.at, self.spent = test, [], 0
                self.limit = timeout * (TRAINING if trains else 1)
            case {"at": lines}:
                self.at = lines
            case {"credit": credit, "feedback": feedback} if self.test:
                self.outcomes[self.test] = Outcome(credit, feedback)
            case {"done": answers}:
                self.answers = answers
