"""A plugin that lets CI try several environments in a few minutes: `pytest -p tests.sampling`.

One run notes the tests that pass. A later run repeats only a sample of those, and all the others.
"""

import zlib
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--note-passed", type=Path, metavar="FILE")
    parser.addoption("--sample-of", type=Path, metavar="FILE")
    parser.addoption("--sample", default="0/1", metavar="K/N", help="the Kth of N equal parts")


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("note_passed"):
        passed = [report.nodeid for report in terminalreporter.stats.get("passed", [])]
        path.write_text("\n".join(passed), encoding="utf-8")


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("sample_of"):
        passed = set(path.read_text(encoding="utf-8").split("\n"))
        part, parts = map(int, config.getoption("sample").split("/"))
        items[:] = [
            item
            for item in items
            if item.nodeid not in passed or zlib.crc32(item.nodeid.encode()) % parts == part
        ]
