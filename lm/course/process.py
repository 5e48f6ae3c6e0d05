"""Running a worker in a scratch folder, under limits of time and memory. This is no sandbox."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from lm.course.assignment import Files, write_files
from lm.course.jobs import EVENTS, MB, Job, Run
from lm.errors import UserError


def run_worker(job: Job, files: Files, cancel: threading.Event) -> Run:
    """Run a job on fresh copies of the files. Nothing that it starts or writes outlasts it."""
    with tempfile.TemporaryDirectory(prefix="lm-grade-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        ours = {"job.json": json.dumps(asdict(job)).encode(), "pytest.ini": b"", EVENTS: b""}
        write_files(folder, files | ours)
        with open(folder / EVENTS, "rb") as events, open(folder / "log", "w+b") as log:
            with _started(folder, log) as (process, family):
                run = _follow(process, family, events, job, cancel)
            if run.line is None:  # none of the student's code has run, so it is not their fault
                log.seek(0)
                raise UserError(f"the tests did not start:\n{log.read().decode(errors='replace')}")
    return run


@contextlib.contextmanager
def _started(folder: Path, log: Any) -> Iterator[tuple[psutil.Popen, set[psutil.Process]]]:
    """The worker, and a set for its descendants. All are killed when the block ends."""
    process = psutil.Popen(
        [sys.executable, "-P", "-m", "lm.course.worker", str(folder)],
        cwd=folder,
        env=_environment(folder),
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    family: set[psutil.Process] = {process}
    try:
        yield process, family
    finally:
        _add_descendants(process, family)
        if sys.platform != "win32":  # this also reaches those whose parents have ended
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        for each in family:
            with contextlib.suppress(psutil.Error):
                each.kill()
        process.wait()


def _environment(folder: Path) -> dict[str, str]:
    """One thread each, no windows or prompts, and none of the instructor's settings for pytest."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    paths = [str(Path(__file__).parents[2]), *kept.get("PYTHONPATH", "").split(os.pathsep)]
    threads = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
    return kept | {
        **dict.fromkeys([*threads, "VECLIB_MAXIMUM_THREADS"], "1"),
        **dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(folder)),
        **dict.fromkeys(["PYTHONHASHSEED", "PYTHONBREAKPOINT", "PYTHONOPTIMIZE"], "0"),
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in paths if path),
        "PYTHONWARNINGS": "ignore",
        "PYTHONUTF8": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "MPLBACKEND": "agg",
    }


def _follow(
    process: psutil.Popen, family: set, events: Any, job: Job, cancel: threading.Event
) -> Run:
    """Read a worker's events until it is done, dies or passes a limit."""
    run, unread, clock = Run(), b"", _Clock(process)
    for tick in itertools.count():
        if cancel.wait(0.05):
            raise KeyboardInterrupt
        status = process.poll()
        run.spent += clock.tick()
        *lines, unread = (unread + events.read()).split(b"\n")
        for line in lines:
            run.take(json.loads(line), job.timeout)
        if tick % 10 == 0:  # this reads the system's whole list of processes
            _add_descendants(process, family)
        if run.answers is not None:
            break
        if status is not None:
            run.stopped = _how_it_ended(status)
        elif run.spent > run.limit:
            run.stopped = f"took more than {run.limit:g} s"
        elif run.line is not None and _memory(family) > job.memory * MB:
            run.stopped = f"used more than {job.memory:,} MB of memory"
        if run.stopped:
            break
    return run


class _Clock:
    """A worker's time. On Linux, it leaves out waiting for a core, so a busy machine is fair."""

    def __init__(self, process: psutil.Process) -> None:
        self.process, self.wall, self.cpu = process, time.monotonic(), 0.0

    def tick(self) -> float:
        """The seconds since the last tick."""
        wall, cpu, self.wall = self.wall, self.cpu, time.monotonic()
        with contextlib.suppress(psutil.Error):
            self.cpu = sum(self.process.cpu_times()[:2])
            if psutil.LINUX and self.process.status() == psutil.STATUS_RUNNING:
                return self.cpu - cpu
        return min(self.wall - wall, 0.5)  # any longer, and we were held up ourselves


def _add_descendants(process: psutil.Process, family: set[psutil.Process]) -> None:
    with contextlib.suppress(psutil.Error):
        family.update(process.children(recursive=True))


def _memory(family: set[psutil.Process]) -> int:
    total = 0
    for each in list(family):
        try:
            total += each.memory_info().rss
        except psutil.Error:
            family.discard(each)
    return total


def _how_it_ended(status: int) -> str:
    if status < 0:
        return f"crashed Python ({signal.strsignal(-status)})"
    return f"ended Python, with status {status}"
