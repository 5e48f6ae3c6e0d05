"""Reading a model file of an earlier format (docs/files.md).

Format 2 renamed some parameters, and rearranged the state that an unfinished run carries from
batch to batch. The parameters kept their order, by which the optimizer's state is saved.
Format 3 made the θ of `loglinear` sparse, and otherwise only added to format 2.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lm.models import CNN, RNN, Bengio, BiRNN, FeedForward, LogLinear, Transformer
from lm.models.base import ModelFile
from lm.models.base.model_file import VERSION
from lm.models.features import TemplateFeatures
from lm.models.loglinear import LogLinearOptions
from lm.models.pairs import Pairs
from lm.text import Vocabulary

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
    if issubclass(family, LogLinear) and file.arrays["theta"].ndim == 2:
        return _with_sparse_theta(file)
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


def _with_sparse_theta(file: ModelFile) -> ModelFile:
    """θ was (features, V), with a name for each row. Each of its entries becomes a pair."""
    arrays, shape = dict(file.arrays), file.arrays["theta"].shape
    pairs = Pairs.every(*shape)
    if file.options["features"] != ["function"]:
        row_of = {name: row for row, name in enumerate(json.loads(arrays.pop("names").tobytes()))}
        options = LogLinearOptions(order=file.options["order"], features=file.options["features"])
        phi = TemplateFeatures(
            options.templates(), Vocabulary.from_json(json.dumps(file.vocabulary))
        )
        phi.collect(np.broadcast_to(np.arange(shape[1])[:, None], (shape[1], options.order - 1)))
        # The values that had no row of their own shared one, and now share its pairs.
        names = (phi.name(feature) for feature in range(len(phi)))
        rows = [row_of[n if n in row_of else n.partition("=")[0] + " (rare)"] for n in names]
        pairs.spans = pairs.spans[rows]
        arrays |= phi.arrays()
    arrays |= pairs.arrays() | {"theta": arrays["theta"].ravel()}
    saved = {name: a.ravel() if a.shape == shape else a for name, a in file.resume_arrays.items()}
    return replace(file, version=VERSION, arrays=arrays, resume_arrays=saved)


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
