"""An assignment is a folder: the solution NAME.py, the tests test_NAME.py and a README.md."""

import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path

from lm.course.text import TEXT_FILE, built_in_text
from lm.errors import UserError
from lm.options import suggest
from lm.text import FilePath

FOLDER = Path(__file__).parent / "assignments"
NAMES = ("ngrams", "backprop", "optimizers", "bengio", "cnn", "rnn")  # in the course's order
BEGIN, END = "# BEGIN SOLUTION", "# END SOLUTION"
STUB = "raise NotImplementedError  # replace this line with your code"

Files = dict[str, bytes]  # by their paths inside a folder


@dataclass(frozen=True)
class Assignment:
    """`files` is what students get as it is: the tests, the README, the text and data/."""

    name: str
    solution: bytes
    stubs: bytes
    files: Files

    @property
    def file(self) -> str:
        """The one that the student writes."""
        return f"{self.name}.py"


def title(name: str) -> str:
    return (FOLDER / name / "README.md").read_text("utf-8").splitlines()[0].removeprefix("# ")


def find_assignment(name: FilePath) -> Assignment:
    """One of ours by its name, or an instructor's own by its folder."""
    if name in NAMES:
        return _built_in(str(name))
    folder = Path(name).expanduser()
    if not folder.is_dir():
        hint = suggest(str(name), NAMES)
        raise UserError(
            f"there is no assignment {str(name)!r}.{hint} Name one of {', '.join(NAMES)}, "
            "or the folder of your own."
        )
    return _read_assignment(folder)


def _built_in(name: str) -> Assignment:
    """If an instructor keeps a changed copy in ./rnn, then "rnn" could mean either."""
    ours, local = _read_assignment(FOLDER / name), Path(name)
    solution, tests = local / ours.file, local / f"test_{ours.file}"
    is_assignment = (
        tests.is_file() and solution.is_file() and BEGIN.encode() in solution.read_bytes()
    )
    if is_assignment and _read_assignment(local) != ours:
        raise UserError(
            f"{name} could be the built-in assignment or the changed one in the folder {name}. "
            f"Write ./{name} for the folder, or rename it to use the built-in one."
        )
    return ours


def _read_assignment(folder: Path) -> Assignment:
    tested = [path for path in folder.glob("*.py") if (folder / f"test_{path.name}").is_file()]
    if len(tested) != 1:
        raise UserError(f"{folder} must hold one solution NAME.py with its tests, test_NAME.py")
    # Nothing else goes to the students: the folder may also hold notes, backups and grades.
    given = [folder / file for file in (f"test_{tested[0].name}", "README.md", TEXT_FILE)]
    given += sorted((folder / "data").rglob("*"))
    files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in given if p.is_file()}
    if TEXT_FILE not in files:
        files[TEXT_FILE] = built_in_text().encode()
    solution = tested[0].read_bytes()
    return Assignment(tested[0].stem, solution, _stubs(solution, tested[0]), files)


def _stubs(solution: bytes, path: Path) -> bytes:
    """The solution, with a stub in place of each block between the two markers."""
    try:
        source = importlib.util.decode_source(solution)
    except (SyntaxError, UnicodeError):
        raise UserError(f"{path} is not UTF-8") from None
    lines, is_inside = [], False
    for number, line in enumerate(source.split("\n"), start=1):
        # A marker with a slip in it would hand out the block, so it is an error.
        if re.search(r"#.*\b(begin|end)[\W_]*solution", line, re.IGNORECASE):
            if line.strip() != (expected := END if is_inside else BEGIN):
                raise UserError(f"{path}, line {number}: expected `{expected}`, alone on its line")
            is_inside = not is_inside
            if is_inside:
                lines.append(line.rstrip().replace(BEGIN, STUB))
        elif not is_inside:
            lines.append(line)
    if is_inside or BEGIN not in source:
        raise UserError(
            f"{path} must be the solution, with the student's lines between `{BEGIN}` and `{END}`"
        )
    return "\n".join(lines).encode()


def write_files(folder: Path, files: Files) -> None:
    """Write new files. One that exists already is an error."""
    for name, data in files.items():
        os.makedirs((folder / name).parent, exist_ok=True)
        with open(folder / name, "xb") as file:
            file.write(data)
