"""All that is settled before a neural model is built, and whether a saved run had the same."""

import dataclasses
import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from lm.core import ModelFile
from lm.models import NeuralModel
from lm.options import flag, split_options
from lm.text import Dataset, Text, TextOptions, split
from lm.training import defaults, version_1
from lm.training.holding_out import hold_out
from lm.training.options import TrainOptions

VALID_TOKENS = 30_000  # about the most that a validation in mid-run reads


@dataclass(frozen=True)
class Plan:
    family: type[NeuralModel]
    data: Dataset
    sample: Text | None  # of `data.valid`, to validate on in mid-run
    options: Any
    training: TrainOptions
    record: dict[str, Any]  # how the model's record begins

    def difference(self, file: ModelFile) -> str | None:
        """How the run in a file differs from this one, if it does."""
        if file.model != self.family.name:
            return f"it holds the model {file.model}, not {self.family.name}"
        before, now = _settings(file), self.record["options"] | self.options.to_dict()
        # Many defaults follow from the text and from other options, so name the likeliest cause.
        typed = [
            name for name in self.record["given"] + file.record.get("given", []) if name in now
        ]
        for name in [*typed, None, *now]:
            if name is None:
                same_tokens = file.vocabulary == json.loads(self.data.vocabulary.to_json())
                if not same_tokens or file.record.get("checksum") != self.record["checksum"]:
                    return f"it was trained or validated on another text than {self.record['text']}"
            elif before.get(name) != now[name]:
                return (
                    f"it had {_show(name, before.get(name))}, and now has {_show(name, now[name])}"
                )
        return None


def make_plan(
    family: type[NeuralModel], dataset: Dataset, given: dict[str, Any], saved: ModelFile | None
) -> Plan:
    """The plan for the options `given`. A `saved` run keeps the split and defaults that it had."""
    groups = (TextOptions, family.Options, TrainOptions)
    reading, options, training = split_options(given, *groups, owner=family.name)
    rule = saved.record.get("split", "end") if saved else "spread"
    if saved and rule == "end":
        data = version_1.hold_out(dataset, training.holdout, len(saved.vocabulary["tokens"]))
    else:
        data = hold_out(dataset, training.holdout)
    sample = data.valid
    if sample is not None and len(sample) > VALID_TOKENS:
        if rule == "spread" and dataset.valid is None:
            sample = split(sample, VALID_TOKENS / len(sample))[1]
        else:
            sample = dataclasses.replace(sample, ids=sample.ids[:VALID_TOKENS])
    if saved and (saved.model, saved.record.get("given")) == (family.name, sorted(given)):
        names = {field.name for group in groups for field in dataclasses.fields(group)}
        settings = {k: value for k, value in _settings(saved).items() if k in names} | given
    else:
        settings = defaults.choose(family, data.vocabulary, data.train, given, options, training)
    _, options, training = split_options(settings, *groups, owner=family.name)
    record = {
        "text": data.train.name,
        "options": reading.to_dict() | training.to_dict(),
        "given": sorted(given),
        "split": rule,
        "checksum": checksum(data.train, data.valid),
    }
    return Plan(family, data, sample, options, training, record)


def checksum(*texts: Text | None) -> str:
    """Tells one run's texts from another's."""
    crc = 0
    for text in texts:
        if text is not None:
            crc = zlib.crc32(np.ascontiguousarray(text.ids).data, crc)
    return f"{crc:08x}"


def _settings(file: ModelFile) -> dict[str, Any]:
    return file.record.get("options", {}) | file.options


def _show(name: str, value: Any) -> str:
    if value is None:
        return f"no {flag(name)}"
    return f"{flag(name)} {','.join(map(str, value)) if isinstance(value, list) else value}"
