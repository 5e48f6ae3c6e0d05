"""What ends a job early, other than a bug in lm: a user's mistake, or a signal."""

import contextlib
import linecache
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

USER_MODULE = "lm_user_"  # how the name of a module made from a user's file starts


class UserError(ValueError):
    """A bad option, text or file. The command line prints its message, with no traceback."""


class AuditError(UserError):
    """A model fails `lm.audit`, so its perplexity would mean nothing."""


def in_user_code(error: BaseException) -> str | None:
    """The error, with the last line of a FILE.py:CLASS that led to it. None if no line did."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").startswith(USER_MODULE):
            path = frame.f_code.co_filename
            where = f"{Path(path).name}, line {number}: {type(error).__name__}: {error}"
            return f"{where}\n    {linecache.getline(path, number).strip()}"
    return None


@contextlib.contextmanager
def handling(signals: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Send signals to a handler inside the block. Only the main thread can set handlers."""
    with contextlib.ExitStack() as undo:
        for number in signals if threading.current_thread() is threading.main_thread() else ():
            undo.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield
