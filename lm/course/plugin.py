"""The pytest plugin behind an assignment's tests: their fixtures, feedback and points.

The grader runs the tests through it too, so a student reads the same feedback at home.
"""

import inspect
import json
import os
import traceback
import zlib
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pytest

from lm.course.answers import ANSWERS_FILE
from lm.course.bans import banning
from lm.course.checks import Check
from lm.course.importing import describe, import_file
from lm.course.lines import is_students, quote, trail
from lm.course.parts import Outcome, Worth, Wrong, out_of
from lm.course.text import TEXT_FILE, Text, built_in_text
from lm.tables import Table, visible


@dataclass
class Attempt:
    """A student's file, and the answers that it is held to. With `recording`, it gives them."""

    file: Path
    module: ModuleType
    notes: list[str]  # on lines that failed as it was imported
    seed: str
    answers: dict[str, list] = field(default_factory=dict)
    recording: bool = False


ATTEMPTS = pytest.StashKey[dict[Path, Attempt]]()  # for each file of tests


def worth_of(item: pytest.Item) -> Worth | None:
    return getattr(getattr(item, "function", None), "worth", None)


def attempt_for(item: pytest.Item) -> Attempt:
    """Unless the grader has set one up, it is NAME.py and the answers beside test_NAME.py."""
    attempts = item.config.stash.setdefault(ATTEMPTS, {})
    if item.path not in attempts:
        file = item.path.with_name(item.path.name.removeprefix("test_"))
        attempt = attempts[item.path] = Attempt(file, *import_file(file), seed="handout")
        if (saved := file.with_name(ANSWERS_FILE)).exists():
            attempt.answers = json.loads(saved.read_bytes())
        # An instructor's folder has no answers. There, the solution is held to its own results.
        attempt.recording = not saved.exists() and b"# BEGIN SOLUTION" in file.read_bytes()
    return attempts[item.path]


@pytest.fixture
def hw(request: pytest.FixtureRequest) -> ModuleType:
    """The student's file."""
    return attempt_for(request.node).module


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.RandomState:
    """Each test's own generator. NumPy promises never to change this one, so answers stay right."""
    seed = f"{attempt_for(request.node).seed} {request.node.name}"
    return np.random.RandomState(zlib.crc32(seed.encode()))


@pytest.fixture
def check(request: pytest.FixtureRequest) -> Check:
    attempt = attempt_for(request.node)
    return Check(attempt.answers.setdefault(request.node.name, []), attempt.recording)


@pytest.fixture
def text(request: pytest.FixtureRequest, rng: np.random.RandomState) -> Text:
    """An instructor's folder need not have a text of its own."""
    file = request.path.with_name(TEXT_FILE)
    return Text(file.read_text("utf-8-sig") if file.exists() else built_in_text(), rng)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not (worth := worth_of(item)):
        yield
        return
    attempt = attempt_for(item)
    if not hasattr(attempt.module, worth.part):
        raise Wrong("\n".join([f"{worth.part} is not defined.", *attempt.notes[-1:]]))
    with banning(worth.banned, getattr(attempt.module, worth.part), attempt.file.parent):
        yield
    if check := _check_of(item):
        check.conclude()


def _check_of(item: pytest.Item) -> Check | None:
    return getattr(item, "funcargs", {}).get("check")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo
) -> Generator[None, Any, Any]:
    """Give the report an outcome, and put our feedback in place of pytest's traceback."""
    report = yield
    if (worth := worth_of(item)) and (call.when == "call" or call.excinfo):
        if call.excinfo:
            error = call.excinfo.value
            outcome = Outcome(getattr(error, "credit", 0), _feedback(item, worth, error))
            report.outcome, report.longrepr = "failed", outcome.feedback
        else:
            check = _check_of(item)
            outcome = Outcome(1, "\n".join(check.remarks if check else []))
        report.grade = {"part": worth.part, "points": worth.points} | vars(outcome)
    return report


def _feedback(item: Any, worth: Worth, error: BaseException) -> str:
    """Where the part is, what went wrong, and the test's docstring as a hint."""
    attempt = attempt_for(item)
    folder, stack = attempt.file.parent, list(traceback.walk_tb(error.__traceback__))
    lines, (frame, number) = trail(stack, folder), stack[-1]
    if isinstance(error, NotImplementedError) and lines:
        needs = "This test needs an earlier part. " if frame.f_code.co_name != worth.part else ""
        return f"{needs}{frame.f_code.co_name} is not written yet (line {number})."
    if lines:
        text = [describe(error), *lines]
    elif isinstance(error, AssertionError):  # without pytest's addition, if it has a message
        text = [str(error).partition("\nassert ")[0]]
    else:
        tests = [quote(str(item.path), n) for f, n in stack if f.f_code is item.function.__code__]
        text = [f"The test could not use your code. {describe(error)}", *tests]
    code = getattr(getattr(attempt.module, worth.part, None), "__code__", None)
    if code and is_students(code.co_filename, folder):
        place = f"{Path(code.co_filename).name}, line {code.co_firstlineno}"
        text.insert(0, f"{worth.part} ({place}) fails {item.name}.")
        if hint := inspect.getdoc(item.function):
            text.append("Hint: " + hint.replace("\n\n", "\n"))
    return visible("\n".join(text).replace(f"{folder}{os.sep}", ""), keep="\n")


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """The points for each part that ran."""
    reports = [r for each in terminalreporter.stats.values() for r in each if hasattr(r, "grade")]
    if not reports:
        return
    parts: dict[tuple, list[dict]] = {}
    for report in sorted(reports, key=lambda report: report.location[:2]):
        parts.setdefault((report.location[0], report.grade["part"]), []).append(report.grade)
    rows = [[name, _points(grades)] for (_, name), grades in parts.items()]
    total = ["total", _points([report.grade for report in reports])]
    notes = [note for each in config.stash.get(ATTEMPTS, {}).values() for note in each.notes]
    notes += [report.grade["feedback"] for report in reports if report.passed]
    terminalreporter.section("points")
    table = Table(["part", "points"], rows, total=total)
    terminalreporter.write_line("\n\n".join([str(table), *filter(None, notes)]))


def _points(grades: list[dict]) -> str:
    points = [grade["points"] for grade in grades]
    return out_of(sum(grade["points"] * grade["credit"] for grade in grades), sum(points))
