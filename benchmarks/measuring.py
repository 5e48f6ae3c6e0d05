"""Clocks, separate processes and tables, for all the benchmarks."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def own_process():
    """Libraries compete for threads and memory, so each is timed in a process of its own."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_own_process(function, *args):
    with own_process() as worker:
        return worker.submit(function, *args).result()


def seconds_per_call(function, budget=0.3, wait=lambda: None):
    """The median over short bursts. `wait` ends a burst, for libraries that queue their work."""
    for _ in range(3):  # the first calls may compile
        function()
    wait()
    calls, times, deadline = 1, [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        started = time.perf_counter()
        for _ in range(calls):
            function()
        wait()
        taken = time.perf_counter() - started
        if taken < budget / 20:
            calls *= 2
        else:
            times.append(taken / calls)
    return statistics.median(times)


def peak_megabytes():
    """The most memory that this process has held, where Linux reports it."""
    status = Path("/proc/self/status")
    text = status.read_text() if status.exists() else "VmHWM: nan"
    return float(text.split("VmHWM:")[1].split()[0]) / 1024


def machine():
    import numpy
    import threadpoolctl

    blas = [lib for lib in threadpoolctl.threadpool_info() if lib["user_api"] == "blas"]
    kernels = [f"{b['internal_api']} {b['version']}, {b.get('architecture')} kernel" for b in blas]
    return f"{os.cpu_count()} cores; NumPy {numpy.__version__} ({'; '.join(kernels[:1])})"


def figure(value):
    """Three significant figures, with no exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(page, name, text):
    """Replace what stands between <!-- name --> and <!-- end --> on a page of the docs."""
    path, opening = DOCS / page, f"<!-- {name} -->\n"
    before, rest = path.read_text(encoding="utf-8").split(opening)
    after = rest[rest.index("<!-- end -->") :]
    path.write_text(f"{before}{opening}{text}\n{after}", encoding="utf-8")
