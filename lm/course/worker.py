"""The process in which one submission is tested: `python -m lm.course.worker FOLDER`.

FOLDER/job.json       what to run
FOLDER/tests/         our tests, with their answers and data
FOLDER/work/          the student's files
FOLDER/solution.py
FOLDER/events         what has happened so far, as lines of JSON, since it may die at any time
"""

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Generator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
import pytest

from lm.course import plugin
from lm.course.answers import ANSWERS_FILE
from lm.course.importing import import_file
from lm.course.jobs import EVENTS, MB, Job
from lm.course.lines import trail

LARGEST_FILE = 100 * MB


class Worker:
    """A pytest plugin that runs a job's tests, and reports each step."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.job = folder, Job(**json.loads((folder / "job.json").read_bytes()))
        self.events = os.open(folder / EVENTS, os.O_WRONLY | os.O_APPEND)
        self.pid, self.lock = os.getpid(), threading.Lock()
        self.answers = json.loads((folder / "tests" / ANSWERS_FILE).read_bytes())
        self.solution: Any = None
        self.step = ""  # the test that is running

    def send(self, **event: Any) -> None:
        if os.getpid() != self.pid:  # the student's code has forked, and this is the copy
            os._exit(0)
        with self.lock:
            os.write(self.events, json.dumps(event).encode() + b"\n")

    def watch(self) -> None:
        """Keep saying where the student's code is, in case it hangs. End if the grader has."""
        grader, last = psutil.Process(self.job.grader), None
        while grader.is_running():
            frame = sys._current_frames()[threading.main_thread().ident or 0]
            lines = trail(reversed(list(traceback.walk_stack(frame))), self.folder / "work")
            if lines and (self.step, lines) != last:
                self.send(at=lines)
                last = self.step, lines
            time.sleep(0.1)
        for child in psutil.Process().children(recursive=True):
            child.kill()
        os._exit(1)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.send(error=report.longreprtext)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        worths = {item.name: plugin.worth_of(item) for item in items}
        kept = {name: w for name, w in worths.items() if w and (self.job.training or not w.trains)}
        self.send(tests={name: asdict(worth) for name, worth in kept.items()})
        chosen = kept if self.job.tests is None else self.job.tests
        items[:] = [item for item in items if item.name in chosen]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Import the student's file, now that everything of ours is loaded."""
        if any((self.job.tests or {}).values()):
            self.solution, _ = import_file(self.folder / "solution.py")
        file = self.folder / "work" / self.job.file
        os.chdir(file.parent)
        sys.path.append(str(file.parent))  # last, so that a stray numpy.py shadows nothing
        discard_output()
        limit_this_process(self.job.memory)
        threading.Thread(target=self.watch, daemon=True).start()
        self.send(importing=1)
        module, notes = import_file(file, self.job.stop_at, lambda number: self.send(line=number))
        self.send(notes=notes)
        recording = self.job.tests is None
        attempt = plugin.Attempt(file, module, notes, self.job.seed, self.answers, recording)
        session.config.stash[plugin.ATTEMPTS] = {item.path: attempt for item in session.items}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator:
        self.step = item.name
        self.send(test=item.name, trains=getattr(plugin.worth_of(item), "trains", False))
        module = plugin.attempt_for(item).module
        with pytest.MonkeyPatch.context() as patch:
            for name in (self.job.tests or {}).get(item.name, []):
                patch.setattr(module, name, getattr(self.solution, name), raising=False)
            return (yield)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if hasattr(report, "grade"):
            self.send(credit=report.grade["credit"], feedback=report.grade["feedback"][:10_000])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            self.send(done=self.answers if self.job.tests is None else {})
            time.sleep(60)  # the grader ends us, with any children, which it finds through us
        os._exit(1)


def discard_output() -> None:
    """From here on, print to nowhere. The streams are new, so closing one can't stop pytest."""
    for name in ("stdout", "stderr"):
        old, new = getattr(sys, name), open(os.devnull, "w")  # noqa: SIM115
        old.flush()
        os.dup2(new.fileno(), old.fileno())
        setattr(sys, name, new)


def limit_this_process(memory: int) -> None:
    """Where the system can, make it refuse what polling would see too late."""
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_FSIZE: LARGEST_FILE, resource.RLIMIT_CORE: 0}
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = psutil.Process().memory_info().data + memory * MB
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError):  # there is a lower limit already
            resource.setrlimit(kind, (limit, limit))


def main(folder: Path) -> None:
    worker, tests = Worker(folder), folder / "tests"
    options = ["-s", "-c", str(folder / "pytest.ini"), "--confcutdir", str(tests)]
    options += ["--tb=short", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    pytest.main([str(tests / f"test_{worker.job.file}"), *options], plugins=[worker])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
