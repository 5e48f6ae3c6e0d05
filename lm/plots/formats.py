"""The files that a plot can be, known without loading matplotlib."""

from pathlib import Path

from lm.errors import UserError
from lm.text import FilePath

FORMATS = (".png", ".svg", ".pdf")


def check_format(path: FilePath) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise UserError(f"cannot write {path}: a plot's name must end in {', '.join(FORMATS)}")
