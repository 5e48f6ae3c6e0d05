"""Where a run is saved, and which saved run `--resume` goes on from."""

import contextlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from lm.errors import UserError
from lm.models.base import ModelFile
from lm.models.base.model_file import is_model_file
from lm.outputs import check_output, remove_scratch_files, reserve_output
from lm.text import FilePath
from lm.training.processes import outlasting_launcher


class Destination(contextlib.ExitStack):
    """The output of one run, which no other may write until this context ends.

    A file that was there before stays until the run has finished. Meanwhile the run is saved beside
    it, as NAME.unfinished.safetensors.
    """

    def __init__(self, default: Path, inputs: Iterable[object]) -> None:
        super().__init__()
        self.default, self.inputs = default, list(inputs)
        self.path: Path | None = None  # for the finished model
        self.checkpoint: Path | None = None  # for the run until then
        self.named = False

    def reserve(self, output: FilePath | bool | None, force: bool, resume: bool) -> None:
        """`output` is a path, True for a free name, or else the run is not saved."""
        if output in (None, False):
            if resume:
                raise UserError("resume needs `output`, the file that the run was saved in")
            return
        named = None if isinstance(output, bool) else output
        if str(named).lower().endswith((".arpa", ".arpa.gz")):
            raise UserError(
                f"{named} would be no ARPA file: save the model as .safetensors, and convert an "
                "ngram with `lm export`"
            )
        reservation = reserve_output(named, self.default, inputs=self.inputs, force=True)
        self.path = self.checkpoint = self.enter_context(reservation)
        remove_scratch_files(_unfinished(self.path))
        self.named = named is not None
        force = force or resume  # `find_run` makes sure that the file holds the same run
        if not force and _status(self.path) == "unfinished":
            raise UserError(
                f"{named} already exists, and holds an unfinished run; go on with --resume, "
                "choose another name, or replace it with --force"
            )
        check_output(self.path, force=force)

    def keep_old_file(self) -> None:
        """If the output exists, save a new run's checkpoints under another name."""
        if self.path is None or not self.path.exists():
            return
        unfinished = _unfinished(self.path)
        if unfinished.exists() and _status(unfinished) not in ("unfinished", "diverged"):
            raise UserError(
                f"{unfinished} is in the way: the run is saved there until it has finished"
            )
        self.checkpoint = check_output(unfinished, inputs=self.inputs, force=True)

    def find_run(self, difference: Callable[[ModelFile], str | None]) -> ModelFile | None:
        """The saved run to resume: with no -o, the newest for which `difference` gives None."""
        assert self.path
        if self.named:
            paths = [
                *filter(is_model_file, [_unfinished(self.path)]),
                *filter(Path.exists, [self.path]),
            ]
        else:
            stem, suffix = self.default.stem, self.default.suffix
            names = [self.default, *self.default.parent.glob(f"{stem}-[0-9]*{suffix}")]
            paths = sorted(filter(is_model_file, names), key=lambda path: -path.stat().st_mtime_ns)
        refusals = []
        for path in paths:
            file = ModelFile.read(path)
            if differs := difference(file):
                refusals.append(f"cannot resume {path}: {differs}")
                continue
            if file.record["status"] == "diverged":
                raise UserError(
                    f"the run in {path} diverged; start afresh with a lower --lr, and --force"
                )
            if not self.named:
                self.close()
                self.reserve(path, force=True, resume=True)
            self.checkpoint = path
            return file
        if self.named and refusals:
            raise UserError(
                f"{refusals[0]}. Repeat the first command with --resume, "
                "or start afresh with --force in its place"
            )
        return None

    def write(self, file: ModelFile) -> None:
        """Save the run, if it has an output, and put the path in its record."""
        if self.path is None or self.checkpoint is None:
            return
        finished = file.record["status"] == "finished"
        path = self.path if finished else self.checkpoint
        file.record["file"] = str(path)
        try:
            outlasting_launcher(lambda: file.write(path))
        except OSError as error:
            holder = "it" if path == self.checkpoint else self.checkpoint
            kept = f"; {holder} still holds the last save" if self.checkpoint.exists() else ""
            raise UserError(f"cannot write {path}: {error.strerror or error}{kept}") from error
        if self.checkpoint != self.path:
            with contextlib.suppress(OSError):  # the model is saved, whatever comes of this
                if finished:
                    self.checkpoint.unlink()
                else:
                    shutil.copymode(self.path, self.checkpoint)


def _unfinished(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.unfinished")


def _status(path: Path) -> str | None:
    try:
        return ModelFile.read(path).record.get("status") if is_model_file(path) else None
    except UserError:
        return None
