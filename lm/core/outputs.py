"""The rules for every file that lm writes, checked before the work that fills it starts."""

import itertools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from lm.errors import UserError
from lm.text import FilePath


def choose_output(
    output: FilePath | None,
    default: FilePath,
    *,
    inputs: Iterable[object] = (),
    force: bool = False,
) -> Path:
    """Where to write: `output`, or with none a free name like `default` ("gru-2.safetensors").

    An existing file is replaced only with `force`, and one of `inputs` never. Inputs that aren't
    files, such as None or the name of a corpus, are passed over.
    """
    path = _free_name(Path(default)) if output is None else Path(output).expanduser()
    if os.path.isdir(path) or str(output).endswith(("/", os.sep)):
        raise UserError(f"cannot write {path}: it is a folder; name a file")
    if os.path.lexists(path):
        if any(_same_file(path, each) for each in inputs):
            raise UserError(f"{path} is an input, so it cannot be the output, even with --force")
        if not force:
            raise UserError(
                f"{path} already exists; choose another name, or replace it with --force"
            )
        if not path.is_file():
            raise UserError(f"cannot write {path}: it is not an ordinary file")
        if not os.access(path, os.W_OK):
            raise UserError(f"cannot write {path}: it is read-only")
    _check_writable(path)
    return path


def _free_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


def _same_file(path: Path, other: object) -> bool:
    """True through links and other spellings of the name, too."""
    if not isinstance(other, str | os.PathLike):
        return False
    return path.exists() and os.path.exists(other) and path.samefile(other)


def _check_writable(path: Path) -> None:
    """Try it, under the same name in a scratch folder: permissions don't tell the whole story."""
    if not os.path.isdir(path.parent):
        raise UserError(f"cannot write {path}: there is no folder {path.parent}")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lm-") as folder:
            Path(folder, path.name).write_bytes(b"0")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
