"""Finding a student's work in what they handed in. It is only ever read."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, takewhile
from pathlib import Path

from lm.course.assignment import Assignment, Files
from lm.tables import brief_list

LARGEST = 2**20  # bytes in a file of code
NOT_CODE = {".zip", ".gz", ".tgz", ".tar", ".7z", ".rar", ".ipynb", ".pdf", ".docx"}


@dataclass(frozen=True)
class Submission:
    """`files` has the student's file, under the assignment's name for it, and their modules.

    If it is empty, the notes say why.
    """

    files: Files = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def names_of(paths: Sequence[Path], file: str) -> list[str]:
    """What tells the submissions apart: "ann" and "bo", for hw/ann/rnn.py and hw/bo."""
    paths = [Path(os.path.abspath(path)) for path in paths]
    paths = [path.parent if path.name == file else path for path in paths]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    start = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(path.parts[start:]) for path in paths]


def read_submission(path: Path, assignment: Assignment, parts: Collection[str]) -> Submission:
    try:
        if path.is_dir():
            return _from_folder(path, assignment, parts)
        if path.suffix.lower() in NOT_CODE or not _is_small_file(path):
            advice = f"Hand in {assignment.file} itself, or a folder that holds it."
            return Submission(notes=[f"{path.name} is not a Python file. {advice}"])
        return Submission({assignment.file: path.read_bytes()})
    except OSError as error:
        return Submission(notes=[f"{Path(error.filename).name} can't be read: {error.strerror}."])


def _from_folder(folder: Path, assignment: Assignment, parts: Collection[str]) -> Submission:
    """The best candidate is changed from the handout, then rightly named, then nearest the top."""
    code = {path.relative_to(folder): path.read_bytes() for path in _python_files(folder)}
    defines = re.compile(rf"^(def|class) ({'|'.join(parts)})\b".encode(), re.MULTILINE)
    ranks = {}
    for path, source in code.items():
        is_named = path.name.lower() == assignment.file.lower()
        if is_named or defines.search(source):
            is_untouched = source.split() == assignment.stubs.split()
            ranks[path] = is_untouched, not is_named, len(path.parts)
    if not ranks:
        return Submission(notes=[f"There is no {assignment.file}, nor a file with its functions."])
    best, *others = sorted(ranks, key=ranks.__getitem__)
    others = [path for path in others if code[path] != code[best] and not ranks[path][0]]
    if tied := [path for path in others if ranks[path] == ranks[best]]:
        return Submission(notes=[f"It is unclear which to grade: {_listed([best, *tied])}."])
    beside = [path for path in code if path.is_relative_to(best.parent) and path != best]
    files = {path.relative_to(best.parent).as_posix(): code[path] for path in beside}
    files = {name: data for name, data in files.items() if name.lower() != assignment.file.lower()}
    is_plain = best.name == assignment.file and not others
    note = f"Graded {_listed([best])}" + (f", and not {_listed(others)}." if others else ".")
    return Submission(files | {assignment.file: code[best]}, [] if is_plain else [note])


def _listed(paths: list[Path]) -> str:
    return brief_list([path.as_posix() for path in paths], most=4)


def _python_files(folder: Path) -> Iterator[Path]:
    """All but those that tools leave behind: hidden ones, macOS's forks and environments."""
    for parent, folders, files in os.walk(folder):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [] if is_environment else sorted(filterfalse(_is_clutter, folders))
        paths = [Path(parent, name) for name in sorted(filterfalse(_is_clutter, files))]
        yield from (path for path in paths if _is_python(path) and _is_small_file(path))


def _is_python(path: Path) -> bool:
    """Windows hides the end of the name rnn.py.txt."""
    return path.name.lower().endswith((".py", ".py.txt"))


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "site-packages")


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= LARGEST
