"""Results go to standard output and notes to standard error, with control characters escaped."""

import json
import logging
import sys
from collections.abc import Mapping
from typing import Any

from lm.tables import visible


def say(text: object = "", end: str = "\n") -> None:
    """Print a result."""
    print(visible(str(text), keep="\n\t"), end=end)


def note(text: object) -> None:
    """Print a remark that is no part of the result."""
    print(visible(str(text), keep="\n\t"), file=sys.stderr)


def say_fields(fields: Mapping[str, object], indent: str = "") -> None:
    """Print names and values in two columns."""
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        say(visible(f"{indent}{name:<{width}}  {value}"))


def text_of(result: Mapping[str, Any]) -> str:
    """The name of the text behind an evaluation, marked if the model has learnt from it."""
    return result["text"] + " (training data)" * result.get("training_data", False)


def say_json(result: object) -> None:
    """Print one line of strict JSON, which has no infinity or NaN: they become "inf" and null."""
    from minigrad import jsonable  # here, so that `lm --help` doesn't wait for NumPy

    print(json.dumps(jsonable(result), allow_nan=False))


class Notes(logging.Handler):
    """Prints what the library logs, as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
