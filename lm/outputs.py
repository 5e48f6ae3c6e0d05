"""The rules for every file that lm writes, checked before the work that fills it starts."""

import contextlib
import itertools
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import minigrad as mg
from lm.errors import UserError
from lm.text import FilePath


def check_output(output: FilePath, *, inputs: Iterable[object] = (), force: bool = False) -> Path:
    """The path, if it may be written.

    An existing file is replaced only with `force`, and one of `inputs` never. Inputs that aren't
    files, such as None or the name of a corpus, are ignored.
    """
    path = Path(output).expanduser()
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


@contextlib.contextmanager
def reserve_output(
    output: FilePath | None,
    default: FilePath,
    *,
    inputs: Iterable[object] = (),
    force: bool = False,
) -> Iterator[Path]:
    """Check and lock `output`, or with none a free name like `default` ("gru-2.safetensors")."""
    inputs = list(inputs)
    for name in _free_names(Path(default)) if output is None else [output]:
        path = check_output(name, inputs=inputs, force=force or output is None)
        with _locked(path) as ours:
            if ours and not (output is None and os.path.lexists(path)):  # it may be new
                remove_scratch_files(path)
                yield check_output(path, force=force)
                return
    raise UserError(f"another lm command is writing {output}; choose another name, or wait")


def remove_scratch_files(path: Path) -> None:
    """Remove what a killed command left of an output. Only the holder of its lock may do this."""
    for scratch in mg.scratch_files(path):
        with contextlib.suppress(OSError):  # it may be another user's
            scratch.unlink()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Whether we got the lock on a name. The system frees it even if the process is killed."""
    import filelock

    path = path.resolve()
    file = path.with_name(f".lm-{zlib.crc32(os.fsencode(path.name.casefold())):08x}.lock")
    lock = filelock.FileLock(file)
    with contextlib.suppress(filelock.Timeout):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with contextlib.suppress(OSError):  # Windows removes it on release instead
                file.unlink()
            lock.release()


def _free_names(path: Path) -> Iterator[Path]:
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    return (each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


def _same_file(path: Path, other: object) -> bool:
    """True through links and other spellings of the name, too."""
    if not isinstance(other, str | os.PathLike):
        return False
    other = os.path.expanduser(other)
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
