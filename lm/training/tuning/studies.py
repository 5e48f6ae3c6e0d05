"""Where a search keeps its trials: an Optuna study in memory, in a file or in a database."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import minigrad as mg
from lm.display import without_widgets
from lm.errors import UserError
from lm.options import flag
from lm.outputs import check_output
from lm.text import FilePath


@contextlib.contextmanager
def quiet_optuna() -> Iterator[Any]:
    """Import Optuna, and silence its logging inside the block."""
    try:
        with without_widgets():
            import optuna
    except ImportError:
        raise UserError('tuning needs Optuna: pip install "minigrad-lm[tune]"') from None
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(before)


def is_url(storage: object) -> bool:
    return isinstance(storage, str) and "://" in storage


def subject_of(optuna: Any, storage: FilePath | None, name: str) -> dict[str, Any] | None:
    """What the trials of a stored study share, if there is one."""
    if storage is None or not (is_url(storage) or Path(storage).expanduser().is_file()):
        return None
    return _open(optuna, storage, name).user_attrs.get("subject")


def open_study(optuna: Any, storage: FilePath | None, name: str, subject: dict[str, Any]) -> Any:
    """The study of that name, new or begun. `subject` is what all its trials must share."""
    study = _open(optuna, storage, name)
    begun = any(trial.state.name != "FAIL" for trial in study.get_trials(deepcopy=False))
    if not begun:
        study.set_user_attr("subject", subject)
    elif differs := _difference(study.user_attrs.get("subject"), subject):
        raise UserError(
            f"the study {name!r} in {_where(storage)} {differs}, so its scores would not compare. "
            "Give another --storage, or another --study"
        )
    return study


def _where(storage: FilePath | None) -> str:
    return "the database" if is_url(storage) else str(storage)  # a URL may hold a password


def _open(optuna: Any, storage: FilePath | None, name: str) -> Any:
    try:
        opened = None
        if storage is not None:
            opened = (
                _database(optuna, str(storage)) if is_url(storage) else _journal(optuna, storage)
            )
        return optuna.create_study(storage=opened, study_name=name, load_if_exists=True)
    except UserError:
        raise
    except Exception as error:  # each database driver has errors of its own
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise UserError(f"cannot open {_where(storage)} as a study: {cause}") from error


def _database(optuna: Any, url: str) -> Any:
    """Each query has a connection of its own, as Optuna never closes those in a pool."""
    from sqlalchemy.pool import NullPool  # Optuna depends on it

    if url in ("sqlite://", "sqlite:///:memory:"):  # which would last only as long as a connection
        return optuna.storages.InMemoryStorage()
    return optuna.storages.RDBStorage(url, engine_kwargs={"poolclass": NullPool})


def _journal(optuna: Any, name: FilePath) -> Any:
    """A file that is only added to, under a lock that works on NFS and on Windows."""
    path = Path(name).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if not b'{"op_code"'.startswith(file.read(10)):
                raise UserError(f"{path} holds something else than a study; give another --storage")
    check_output(path, force=True)
    journal = optuna.storages.journal

    class Lock(journal.JournalFileOpenLock):  # type: ignore[name-defined]
        """Held for each append, which must not follow half a record left by a full disk."""

        def acquire(self) -> bool:
            super().acquire()
            try:
                _drop_partial_record(path)
            except BaseException:
                self.release()
                raise
            return True

    lock = Lock(str(path))
    backend = journal.JournalFileBackend(str(path), lock)
    lock.acquire()
    try:
        _drop_garbled_records(path)
    finally:
        lock.release()
    return optuna.storages.JournalStorage(backend)


def _drop_partial_record(path: Path) -> None:
    """Every record is a line of JSON. One with no line break was never written in full."""
    with path.open("r+b") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)


def _drop_garbled_records(path: Path) -> None:
    """Mend a journal in which a partial record was joined to the next. Neither ever took effect."""
    lines = path.read_bytes().splitlines(keepends=True)
    whole = list(filter(_is_json, lines))
    if whole != lines:
        with mg.replacing(path) as scratch:
            scratch.write_bytes(b"".join(whole))


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _difference(before: dict[str, Any] | None, now: dict[str, Any]) -> str | None:
    if before is None:
        return "was not made by lm tune"
    if before["model"] != now["model"]:
        return f"is for the model {before['model']}, not {now['model']}"
    if before["text"] != now["text"]:
        return "is for another text, or one that was read or split in another way"
    for name in before["fixed"] | now["fixed"]:
        old, new = (each["fixed"].get(name, "not given") for each in (before, now))
        if old != new:
            return f"had {flag(name)} {old}, which is now {new}"
    return None
