"""From a name to a model's class: one of the zoo, or a user's FILE.py:CLASS."""

import functools
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType

from lm.errors import USER_MODULE, UserError, in_user_code
from lm.models import MODELS
from lm.models.base import LanguageModel
from lm.options import suggest

Family = type[LanguageModel]


def is_class_path(word: str) -> bool:
    """Whether this has the form FILE.py:CLASS."""
    return re.fullmatch(r"[^-].*\.py:\w+", word) is not None


def class_file(model: object) -> str | None:
    """The FILE.py of FILE.py:CLASS, an input that no output may replace."""
    return model.rpartition(":")[0] if isinstance(model, str) and is_class_path(model) else None


def find_model(model: Family | str) -> Family:
    """The class that a name in the zoo or FILE.py:CLASS stands for. A class stands for itself."""
    found: object = model
    if isinstance(model, str) and is_class_path(model):
        found = find_class(model)
    elif isinstance(model, str):
        if model not in MODELS:
            raise UserError(
                f"there is no model {model!r}.{suggest(model, MODELS)} "
                f"The zoo has {', '.join(MODELS)}; name your own as FILE.py:CLASS"
            )
        found = MODELS[model]
    if not (isinstance(found, type) and issubclass(found, LanguageModel)):
        raise UserError(f"{model} is not a subclass of lm.LanguageModel")
    return found


def find_class(class_path: str) -> object:
    """What FILE.py:CLASS names."""
    path, name = class_path.rsplit(":", 1)
    if not os.path.isfile(path):
        raise UserError(f"cannot read {path}: there is no such file")
    found = getattr(_run_file(Path(path).resolve(), os.stat(path).st_mtime_ns), name, None)
    if found is None:
        raise UserError(f"{path} defines no class {name}")
    return found


@functools.cache
def _run_file(path: Path, modified: int) -> ModuleType:
    """Import a user's file, once unless it is modified. It may import the files beside it."""
    spec = importlib.util.spec_from_file_location(USER_MODULE + path.stem, path)
    assert spec and spec.loader  # the name ends in .py
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        unread = f"{path.name}: {type(error).__name__}: {error}"  # a SyntaxError has its own line
        raise UserError(in_user_code(error) or unread) from error
    finally:
        sys.path.remove(str(path.parent))
    return module
