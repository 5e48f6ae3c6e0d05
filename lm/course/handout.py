"""`homework`: the folder that students get, or the instructor's, with the solution."""

import os
from pathlib import Path

from lm.course.answers import ANSWERS_FILE
from lm.course.assignment import Assignment, Files, find_assignment, write_files
from lm.course.grading import Grader, GradingOptions
from lm.course.text import TEXT_FILE, built_in_text
from lm.errors import UserError
from lm.tables import Table
from lm.text import FilePath

INSTRUCTIONS = """
## What to do

Fill in `{name}.py` from the top: replace each `raise NotImplementedError` with your code. Each
docstring says what its function must do. Where a `return` line is given, keep it, and use the
names in it for your variables. Hand in that one file.

You need Python 3.11 or newer, and minigrad from the address that your course gives (not the
`minigrad` on PyPI). It brings NumPy and pytest with it. Then, in this folder:

    python -m pip install PATH_OR_URL_OF_MINIGRAD
    pytest -x                   # stop at the first test that fails, and say why
    pytest -k {example:<18}# just the tests with that in their name
    pytest                      # all of them, with your points

- Write the parts yourself. {ban}
- Leave a function's arguments as they were: `a -= b` changes the caller's array.
- Put any trial runs under `if __name__ == "__main__":`, so that the tests don't wait for them.

## Points

{points}

The grader runs the same tests on other random inputs, with a time limit. Here, a test can fail
because of an earlier part. The grader tries it again with a correct version of the earlier parts,
so a mistake costs only the points of its own part.
"""
CREDIT = (
    "\ntext.txt is taken from Python's language reference, by the Python Software Foundation.\n"
)


def homework(assignment: FilePath, folder: FilePath, solution: bool = False) -> list[Path]:
    """Write an assignment's handout, and return its files. Nothing is ever overwritten.

    With `solution`, write the instructor's folder, which can be changed into a new assignment.
    """
    source, folder = find_assignment(assignment), Path(folder).expanduser()
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"cannot write into {folder}: it is not a folder")
    for name in [source.file, *source.files, "README.md", ANSWERS_FILE]:
        if os.path.lexists(folder / name):
            raise UserError(f"{folder / name} already exists, so choose another folder with -o")
    files = {source.file: source.solution} | source.files if solution else _handout(source)
    write_files(folder, files)
    return [folder / name for name in files]


def _handout(source: Assignment) -> Files:
    grader = Grader(source, "handout", GradingOptions(timeout=600, memory=2**20))
    worths = grader.tests.values()
    points = {part: sum(w.points for w in worths if w.part == part) for part in grader.parts}
    rows = [[name, f"{each:g}"] for name, each in points.items()]
    table = Table(["Part", "Points"], rows, total=["Total", f"{sum(points.values()):g}"])
    banned = " or ".join(dict.fromkeys(f"`{name}`" for each in worths for name in each.banned))
    instructions = INSTRUCTIONS.format(
        name=source.name,
        example=f"{grader.parts[0]} ",
        ban=f"One that calls into {banned} earns nothing." if banned else "",
        points="\n".join(f"    {line}" for line in str(table).splitlines()),
    )
    if source.files[TEXT_FILE] == built_in_text().encode():
        instructions += CREDIT
    readme = source.files.get("README.md", f"# {source.name}\n".encode()) + instructions.encode()
    made = {"README.md": readme, ANSWERS_FILE: grader.answers}
    return {source.file: source.stubs} | source.files | made
