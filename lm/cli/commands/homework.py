"""`lm homework`: an assignment's handout."""

from argparse import Namespace
from pathlib import Path

from lm.cli.parser import Parser, UsageError
from lm.cli.printing import note, say, say_fields, say_json
from lm.course.assignment import NAMES, title
from lm.course.handout import homework


def add_arguments(parser: Parser) -> None:
    names = ", ".join(NAMES)
    parser.add_argument("name", metavar="NAME", nargs="?", help=f"{names}, or your own folder")
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", help="where to write (default: NAME, or NAME-solution)"
    )
    parser.add_argument("--solution", action="store_true", help="write the instructor's version")


def run(args: Namespace) -> None:
    if args.name is None:
        return _list(args)
    if args.output is None and args.name not in NAMES and Path(args.name).is_dir():
        raise UsageError(f"say where to write, as in `lm homework {args.name} -o handout`.")
    folder = args.output or (f"{args.name}-solution" if args.solution else args.name)
    files = homework(args.name, folder, args.solution)
    if args.json:
        say_json({"name": args.name, "folder": folder, "files": [str(path) for path in files]})
    else:
        say("\n".join(map(str, files)))
        note("This holds the solution." if args.solution else "Start with README.md.")


def _list(args: Namespace) -> None:
    if args.output is not None or args.solution:
        raise UsageError("name an assignment, as in `lm homework rnn`. `lm homework` lists them.")
    if args.json:
        say_json([{"name": name, "title": title(name)} for name in NAMES])
    else:
        say_fields({name: title(name) for name in NAMES})
        note("`lm homework NAME -o FOLDER` writes one's handout.")
