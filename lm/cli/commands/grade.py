"""`lm grade`: points and feedback for each submission."""

import glob
import json
import os
import re
from argparse import Namespace
from pathlib import Path

import minigrad as mg
from lm.cli.arguments import output_path
from lm.cli.parser import Parser, UsageError
from lm.cli.printing import note, say, say_json
from lm.course.assignment import find_assignment
from lm.course.grades import Grade
from lm.course.grading import GradingOptions, grade
from lm.course.submissions import names_of
from lm.errors import UserError
from lm.outputs import check_output


def add_arguments(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="an assignment, or the folder of your own")
    parser.add_argument("submissions", metavar="SUBMISSION", nargs="+", help="a file or a folder")
    parser.add_options(GradingOptions)
    parser.add_argument("--csv", metavar="FILE", help="write the points, for a spreadsheet")
    parser.add_argument("--feedback", metavar="FOLDER", help="write a text file for each student")
    parser.add_argument("--gradescope", metavar="FILE", help="write one submission's results.json")
    parser.add_force()
    parser.epilog = "It runs the students' code as you, and is no sandbox against hostile code."


def run(args: Namespace) -> None:
    paths = [Path(path) for word in args.submissions for path in _expanded(word)]
    if args.gradescope and len(paths) > 1:
        raise UsageError(f"--gradescope takes one submission, not {len(paths)}.")
    names = names_of(paths, find_assignment(args.name).file)
    feedback_files = _feedback_files(args, names, paths) if args.feedback else []
    table, results = (name and _output(args, name, paths) for name in (args.csv, args.gradescope))

    def tell(each: Grade) -> None:
        if args.json or args.feedback:
            note(f"graded {each.name}")
        else:
            say(each, end="\n\n\n")

    grades = grade(args.name, paths, tell, **args.options)
    for path, each in zip(feedback_files, grades.submissions, strict=False):
        _write(path, f"{each}\n")
    if table:
        _write(table, "\ufeff" + grades.to_csv())  # without the mark, Excel misreads UTF-8
    if results:
        _write(results, json.dumps(grades.submissions[0].to_gradescope(), indent=2))
    say_json(grades.to_dict()) if args.json else say(grades)


def _expanded(word: str) -> list[str]:
    """Windows leaves the * of submissions/* to the program."""
    return [word] if os.path.exists(word) else sorted(glob.glob(word)) or [word]


def _feedback_files(args: Namespace, names: list[str], submissions: list[Path]) -> list[Path]:
    """A name for each that any system allows, even one that ignores case."""
    folder, files, taken = Path(args.feedback).expanduser(), [], set()
    for name in names:
        stem = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name.removesuffix(".py"))
        stem = os.fsencode(stem)[-200:].decode(errors="ignore")
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        files.append(folder / f"{stem}.txt")
    for path in filter(os.path.lexists, files):
        _check_outside(path, submissions)
        check_output(path, force=args.force)
    folder.mkdir(parents=True, exist_ok=True)
    check_output(files[0], force=args.force)
    return files


def _output(args: Namespace, name: str, submissions: list[Path]) -> Path:
    _check_outside(Path(name).expanduser(), submissions)
    return output_path(args, name, name)


def _check_outside(path: Path, submissions: list[Path]) -> None:
    if path.exists() and any(path.resolve().is_relative_to(s.resolve()) for s in submissions):
        raise UserError(f"{path} is part of a submission, so even --force does not replace it")


def _write(path: Path, text: str) -> None:
    with mg.replacing(path) as scratch:
        scratch.write_bytes(text.encode())
