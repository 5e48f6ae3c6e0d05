"""Errors that are the user's to fix, as opposed to bugs in lm."""

import linecache
import traceback
from pathlib import Path

USER_MODULE = "lm_user_"  # how the name of a module made from a user's file starts


class UserError(ValueError):
    """A bad option, text or file. The command line prints its message, with no traceback."""


def in_user_code(error: BaseException) -> str | None:
    """The error, with the last line of a FILE.py:CLASS that led to it. None if no line did."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").startswith(USER_MODULE):
            path = frame.f_code.co_filename
            where = f"{Path(path).name}, line {number}: {type(error).__name__}: {error}"
            return f"{where}\n    {linecache.getline(path, number).strip()}"
    return None
