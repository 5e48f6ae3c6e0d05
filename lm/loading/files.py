"""`lm.load`: from a model file, an ARPA file or a table of counts to a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lm.errors import UserError, in_user_code
from lm.loading.classes import Family, find_model
from lm.loading.migration import upgrade
from lm.models import MODELS
from lm.models.base import LanguageModel, ModelFile
from lm.models.base.model_file import damaged, is_safetensors
from lm.models.mixture import Mixture
from lm.models.ngram import read_counted
from lm.text import FilePath

COUNTED = (".arpa", ".arpa.gz", ".tsv", ".csv")


def load(
    path: FilePath,
    model: Family | str | Sequence[Family | str] | None = None,
    *,
    encoding: str = "utf-8",
    **keywords: Any,
) -> LanguageModel:
    """Load a saved model, an ARPA file or a table of counts, onto the current device.

    A file never names code to run. If it was trained with a class of your own, pass that as
    `model` (a list, for a mixture of several). `keywords` are options that a file cannot hold,
    such as a feature function, or the smoothing for a table of counts.
    """
    path = Path(path).expanduser()
    if not is_safetensors(path):
        return _load_text(path, keywords | {"encoding": encoding})
    named = [model] if isinstance(model, type | str) else model or []
    classes = [find_model(each) for each in named]
    file = ModelFile.read(path)
    try:
        return _rebuild(file, classes, keywords)
    except UserError as error:
        raise UserError(f"cannot load {path}: {error}") from error
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        if file.user_class:
            changed = f"{path} doesn't fit {file.user_class}; has the class changed? ({error})"
            raise UserError(in_user_code(error) or changed) from error
        raise damaged(path, f"its arrays don't fit its settings ({error})") from error


def _load_text(path: Path, keywords: dict[str, Any]) -> LanguageModel:
    if path.suffix == ".safetensors":
        raise UserError(f"{path} is damaged or not a model: it doesn't start as safetensors do")
    try:
        return read_counted(path, **keywords)
    except UserError as error:
        if path.name.lower().endswith(COUNTED):
            raise
        raise UserError(
            f"{path} is not a model file, an ARPA file or a table of counts ({error})"
        ) from error


def _rebuild(
    file: ModelFile, classes: list[Family], keywords: dict[str, Any], is_part: bool = False
) -> LanguageModel:
    model: LanguageModel
    if file.parts:
        parts = [_rebuild(part, classes, keywords, is_part=True) for part in file.parts]
        model = Mixture.from_parts(file, parts)
    else:
        family = _family_of(file, classes)
        if is_part:  # a keyword may be meant for another part
            keywords = {
                k: v for k, v in keywords.items() if k in family.Options.__dataclass_fields__
            }
        model = family.from_file(upgrade(file, family), **keywords)
    if model.record.get("valid"):
        model.recorded_weights = model.weights_checksum()
    return model


def _family_of(file: ModelFile, classes: list[Family]) -> Family:
    if file.user_class is None:
        if file.model not in MODELS:
            raise UserError(f"this lm has no model {file.model!r}; install a newer minigrad-lm")
        return MODELS[file.model]
    for cls in classes:
        if cls.__name__ == file.user_class:
            return cls
    raise UserError(
        f"it was trained with a class of your own, and loading runs only code that you name. Give "
        f"--model FILE.py:{file.user_class}, or in Python lm.load(path, model={file.user_class})"
    )
