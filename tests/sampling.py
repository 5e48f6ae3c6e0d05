"""A plugin that lets CI try several environments in a few minutes: `pytest -p tests.sampling`.

Each run notes the tests that pass. It repeats only a sample of those that have passed before.
"""

import os
import zlib
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--passed", type=Path, metavar="FILE", help="their list, to read and add to")
    parser.addoption("--sample", default="0/1", metavar="K/N", help="the Kth of N equal parts")


def pytest_configure():
    os.environ.pop("PYTEST_ADDOPTS", None)  # a test that runs pytest itself is not to sample


def pytest_terminal_summary(terminalreporter, config):
    if (path := config.getoption("passed")) and not hasattr(config, "workerinput"):
        passed = [report.nodeid for report in terminalreporter.stats.get("passed", [])]
        with path.open("a", encoding="utf-8") as file:
            file.writelines(f"{name}\n" for name in passed)


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("passed"):
        passed = set(path.read_text(encoding="utf-8").split("\n"))
        part, parts = map(int, config.getoption("sample").split("/"))
        items[:] = [
            item
            for item in items
            if item.nodeid not in passed or zlib.crc32(item.nodeid.encode()) % parts == part
        ]
