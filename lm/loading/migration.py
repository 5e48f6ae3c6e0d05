"""Reading a model file of format 1 (docs/files.md).

Format 2 renamed some parameters, and rearranged the state that an unfinished run carries from
batch to batch. The parameters kept their order, by which the optimizer's state is saved.
Format 3 only added to format 2, which is read as it is.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lm.models import CNN, RNN, Bengio, BiRNN, FeedForward, Transformer
from lm.models.base import ModelFile
from lm.models.base.model_file import VERSION

_IN_A_LAYER = {"T": "0.W", "C": "0.W", "u": "0.b", "f.slope": "1.slope"}
_LAYER = r"layers\.(\d+)\.(T|C|u|f\.slope)"

# For each family and its subclasses: the names that changed, and what each became.
RENAMED: dict[type, tuple[str, Callable[[re.Match], str]]] = {
    FeedForward: (_LAYER, lambda m: f"layers.{m[1]}.{_IN_A_LAYER[m[2]]}"),
    CNN: (_LAYER, lambda m: f"layers.{m[1]}.{_IN_A_LAYER[m[2]]}"),
    Bengio: (
        _LAYER,
        lambda m: f"deeper.{int(m[1]) - 1}.{_IN_A_LAYER[m[2]]}" if int(m[1]) else m[2],
    ),
    RNN: (r"stack\.(\d+)\.layers\.0\.(\w)", lambda m: f"rnn.layers.{m[1]}.{m[2]}"),
    BiRNN: (r"(\w+wards)\.(\d+)\.layers\.0\.(\w)", lambda m: f"{m[1]}.layers.{m[2]}.{m[3]}"),
    Transformer: (r"(norm|layers\.\d+\.norms\.\d)\.u", lambda m: f"{m[1]}.b"),
}


def upgrade(file: ModelFile, family: type) -> ModelFile:
    """The file of a model of this class, as the present version would have saved it."""
    changed = next((cls for cls in RENAMED if issubclass(family, cls)), None)
    if file.version > 1 or changed is None:
        return file
    pattern, new_name = RENAMED[changed]

    def renamed(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {re.sub(f"(?<![^/]){pattern}$", new_name, name): a for name, a in arrays.items()}

    saved, resume = renamed(file.resume_arrays), file.resume
    if resume and resume["trainer"]["state"]:
        state = _state(changed, resume["trainer"]["state"], saved)
        resume = resume | {"trainer": resume["trainer"] | {"state": state}}
    return replace(
        file, version=VERSION, arrays=renamed(file.arrays), resume=resume, resume_arrays=saved
    )


def _state(family: type, state: list[Any], arrays: dict[str, np.ndarray]) -> list[Any]:
    """The state is saved as nested lists of the names of arrays."""

    def mask_for(cache: str) -> str:
        """Caches had no padding, so all of their positions are real."""
        arrays["state/mask"] = np.ones_like(arrays[cache][:, :, :1])
        return "state/mask"

    if family is RNN:  # each layer was a stack of its own
        return [layer for (layer,) in state]
    if family is Transformer:
        return [*state, mask_for(state[0][0])]
    *layers, pooled = state  # the CNN's
    return [*layers, pooled and [pooled, mask_for(pooled)]]
