"""Finding the file that `--resume` goes on from, and making sure that it is the same run."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from lm.core import LanguageModel, ModelFile
from lm.core.files import is_model_file
from lm.errors import UserError
from lm.options import flag
from lm.text import Text


def checksum(*texts: Text | None) -> str:
    """Tells one run's texts from another's."""
    crc = 0
    for text in texts:
        if text is not None:
            crc = zlib.crc32(np.ascontiguousarray(text.ids).data, crc)
    return f"{crc:08x}"


def difference(file: ModelFile, model: LanguageModel) -> str | None:
    """How the run in a file differs from the one that `model` is about to start, if it does."""
    if file.model != model.name:
        return f"it holds the model {file.model}, not {model.name}"
    before: dict[str, Any] = file.record.get("options", {}) | file.options
    now = model.record["options"] | model.options.to_dict()
    # Many defaults follow from the text and from other options, so name the likeliest cause.
    typed = [name for name in model.record["given"] + file.record.get("given", []) if name in now]
    for name in [*typed, None, *now]:
        if name is None:
            same_tokens = file.vocabulary == json.loads(model.vocabulary.to_json())
            if not same_tokens or file.record.get("checksum") != model.record["checksum"]:
                return f"it was trained or validated on another text than {model.record['text']}"
        elif before.get(name) != now[name]:
            return f"it had {_show(name, before.get(name))}, and now has {_show(name, now[name])}"
    return None


def _show(name: str, value: Any) -> str:
    if value is None:
        return f"no {flag(name)}"
    return f"{flag(name)} {','.join(map(str, value)) if isinstance(value, list) else value}"


def is_unfinished(path: Path) -> bool:
    """Whether the file holds a run that could be resumed."""
    try:
        return is_model_file(path) and ModelFile.read(path).resume is not None
    except UserError:
        return False


def read_checkpoint(path: Path, model: LanguageModel) -> ModelFile:
    file = ModelFile.read(path)
    if differs := difference(file, model):
        raise UserError(
            f"cannot resume {path}: {differs}. Repeat the first command with --resume, "
            "or start afresh with --force in its place"
        )
    if file.record["status"] == "diverged":
        raise UserError(f"the run in {path} diverged; start afresh with a lower --lr, and --force")
    return file


def latest_checkpoint(default: Path, model: LanguageModel) -> Path | None:
    """With no -o, the newest file of this run among `default` and the numbered names like it."""
    names = [default, *default.parent.glob(f"{default.stem}-[0-9]*{default.suffix}")]
    saved = sorted(filter(is_model_file, names), key=lambda path: -path.stat().st_mtime_ns)
    return next((path for path in saved if not difference(ModelFile.read(path), model)), None)
