"""Parts and points. A part is one function that the student writes, and has one or more tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Worth:
    """What a test is for. `banned` lists the packages and modules that the part may not call."""

    part: str
    points: float
    trains: bool
    banned: Sequence[str]


@dataclass(frozen=True)
class Outcome:
    """How a test went. `credit` is the share of its points that was earned."""

    credit: float
    feedback: str


def part(
    name: str, points: float, trains: bool = False, banned: Sequence[str] = ("minigrad", "lm")
) -> Callable[[Callable], Callable]:
    """Make a test count towards the student's function or class `name`.

    A test that `trains` gets more time, and `--no-training` leaves it out.
    """
    if not points > 0:
        raise ValueError(f"part {name}: points must be above 0, not {points}")

    def mark(test: Callable) -> Callable:
        vars(test)["worth"] = Worth(name, points, trains, banned)
        return test

    return mark


class Wrong(AssertionError):
    """A test's verdict, in words for the student. It may leave them some credit."""

    def __init__(self, message: str, credit: float = 0) -> None:
        super().__init__(message)
        self.credit = credit


def out_of(score: float, points: float) -> str:
    return f"{round(score, 2):g}/{round(points, 2):g}"
