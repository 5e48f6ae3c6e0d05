"""Importing a student's file, which is often a script too, with trial runs among its parts."""

import __future__

import ast
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from lm.course.lines import quote, trail


def describe(error: BaseException) -> str:
    """An error in one line, with its reason where Python's own words wouldn't give it."""
    text = traceback.format_exception_only(error)[-1].strip()[:500]
    reasons = {
        EOFError: "The tests can't answer input().",
        SystemExit: "The code asked Python to exit.",
        MemoryError: "It needs too much memory.",
    }
    return " ".join(
        [text, *(f"({why})" for kind, why in reasons.items() if isinstance(error, kind))]
    )


def import_file(
    path: Path, stop_at: int | None = None, on_line: Callable[[int], None] = lambda number: None
) -> tuple[ModuleType, list[str]]:
    """Run a file's top-level statements, up to line `stop_at`. Also returns notes on any that fail.

    One that fails is skipped, so that trying out a wrong function doesn't cost the ones below it.
    An exit or a `raise` ends the file, as it was meant to.
    """
    module, notes = ModuleType(path.stem), []
    module.__file__, sys.modules[path.stem] = str(path), module
    try:
        source = path.read_bytes()
        flags = compile(source, path, "exec").co_flags & __future__.annotations.compiler_flag
    except (OSError, SyntaxError, ValueError) as error:
        number = getattr(error, "lineno", None)
        where = f"\n{quote(str(path), number)}" if number else ""
        return module, [f"{path.name} can't be imported. {describe(error)}{where}"]
    for statement in ast.parse(source).body:
        if stop_at is not None and statement.lineno >= stop_at:
            break
        on_line(statement.lineno)
        try:
            exec(compile(ast.Module([statement], []), path, "exec", flags), vars(module))
        except (Exception, SystemExit) as error:
            ends = isinstance(error, SystemExit) or isinstance(statement, ast.Raise)
            what = "ended the import" if ends else "failed, and was skipped"
            lines = trail(traceback.walk_tb(error.__traceback__), path.parent)
            notes.append("\n".join([f"Line {statement.lineno} {what}. {describe(error)}", *lines]))
            if ends:
                break
    return module, notes
