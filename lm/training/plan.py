"""What is decided before a neural model is built: its texts, its options, a run to resume."""

import dataclasses
import json
import logging
import zlib
from collections import ChainMap
from dataclasses import dataclass
from typing import Any

import numpy as np

from lm.errors import UserError
from lm.loading.migration import upgrade
from lm.models import NeuralModel
from lm.models.base import ModelFile
from lm.options import show_option, split_options
from lm.text import Dataset, Text, hold_out, split
from lm.training import defaults, split_v1
from lm.training.destination import Destination
from lm.training.pretrained import Pretrained
from lm.training.processes import ProcessGroup
from lm.training.settings import TrainOptions, option_groups

VALID_TOKENS = 2000, 30_000  # about the least and the most that a validation in mid-run reads
VALID_GAP = 7  # tokens of training for each that is validated, which then takes 5% of the time
FEWEST_VALIDATIONS = 4  # that a short run has, so that it gets a curve

log = logging.getLogger("lm")


@dataclass(frozen=True)
class Plan:
    family: type[NeuralModel]
    data: Dataset
    sample: Text | None  # of `data.valid`, to validate on in mid-run
    options: Any
    training: TrainOptions
    record: dict[str, Any]  # how the model's record begins
    saved: ModelFile | None  # the run to resume
    pretrained: Pretrained

    @property
    def finished(self) -> bool:
        """Whether the run to resume has nothing left to do."""
        return self.saved is not None and self.saved.resume is None

    def build_model(self, device: str | None) -> NeuralModel:
        """A model with its first weights, or the last ones of a run that is finished."""
        if self.saved and self.pretrained.model is None:
            data, arrays = self.data, self.saved.arrays
            model = self.family.to_resume(data.vocabulary, data.train, self.options, arrays)
        else:
            model = self.pretrained.build(self.family, self.data, self.options)
        try:
            model = model if device is None else model.to(device)
        except (RuntimeError, ValueError) as error:
            raise UserError(str(error)) from None
        model.record = self.record
        if self.saved and self.pretrained.model:  # whose file may have been replaced since
            model.fingerprint = self.saved.fingerprint
        model.remember(self.data.train)
        if self.saved and self.finished:
            model.load_weights(self.saved.arrays)
            model.record, model.history = self.saved.record, self.saved.history
            model.recorded_weights = model.weights_checksum()
        return model

    def difference(self, file: ModelFile) -> str | None:
        """How the run in a file differs from this one, if it does."""
        if file.model != self.family.name:
            return f"it holds the model {file.model}, not {self.family.name}"
        # An option that is newer than the file was at its default.
        plain = [group().to_dict() for group in option_groups(self.family)]
        before = ChainMap(_settings(file), *plain)
        now = self.record["options"] | self.options.to_dict()
        changed = [name for name in now if before.get(name) != now[name]]
        # Many defaults follow from the text and the typed options, so those are the likelier cause.
        typed = [n for n in self.record["given"] + file.record.get("given", []) if n in changed]
        same_tokens = file.vocabulary == json.loads(self.data.vocabulary.to_json())
        same_text = same_tokens and file.record.get("checksum") == self.record["checksum"]
        if not typed and not same_text:
            return f"it was trained or validated on another text than {self.record['text']}"
        if name := next(iter(typed + changed), None):
            had, has = show_option(name, before.get(name)), show_option(name, now[name])
            return f"it had {had}, and now has {has}"
        return None


def plan_run(
    family: Any,
    dataset: Dataset,
    given: dict[str, Any],
    pretrained: Pretrained,
    destination: Destination,
    resume: bool,
    group: ProcessGroup,
) -> Plan:
    """The plan of a saved run that has the same text and options, or else of a new run."""

    def difference(file: ModelFile) -> str | None:
        return make_plan(family, dataset, given, file, pretrained).difference(file)

    found = destination.find_run(difference) if resume and group.rank == 0 else None
    if saved := group.broadcast(found):
        return make_plan(family, dataset, given, upgrade(saved, family), pretrained)
    if dataset.objection:
        raise UserError(dataset.objection)
    if resume:
        log.warning(
            "there is no saved run to resume, so %s starts from the beginning", destination.path
        )
    destination.keep_old_file()
    return make_plan(family, dataset, given, None, pretrained)


def make_plan(
    family: type[NeuralModel],
    dataset: Dataset,
    given: dict[str, Any],
    saved: ModelFile | None,
    pretrained: Pretrained,
) -> Plan:
    """The plan for the options `given`. A `saved` run keeps the split and defaults that it had."""
    if saved and "raw" not in saved.record.get("options", {}):  # then, every file was read raw
        given = {name: value for name, value in given.items() if name != "raw"}
    groups, fixed, init = option_groups(family), pretrained.settings | given, pretrained.model
    reading, options, training = split_options(fixed, *groups, owner=family.name)
    # Version 1 held out the "end" of a text. Now the held-out part is "spread" all over it.
    rule = saved.record.get("split", "end") if saved else "spread"
    if saved and rule == "end":
        data = split_v1.hold_out(dataset, training.holdout, len(saved.vocabulary["tokens"]))
    else:
        data = hold_out(dataset, training.holdout)
    if saved and (saved.model, saved.record.get("given")) == (family.name, sorted(given)):
        names = {field.name for group in groups for field in dataclasses.fields(group)}
        settings = {k: value for k, value in _settings(saved).items() if k in names} | fixed
    else:
        settings = defaults.choose(
            family, data.vocabulary, data.train, fixed, options, training, init
        )
    _, options, training = split_options(settings, *groups, owner=family.name)
    if training.eval_every and data.valid is None:
        raise UserError("--eval-every needs a text to validate on: give --valid, or --holdout 0.1")
    gap = None  # the most tokens between two validations
    if saved:
        gap = saved.record.get("gap")
    elif not training.eval_every:
        shape = (family, data.vocabulary, len(data.train), options, training)
        gap = int(defaults.expected_tokens(*shape, init) / FEWEST_VALIDATIONS) or 1
    sample = _sample(data.valid, gap, spread=rule == "spread" and dataset.valid is None)
    if init and data.valid and init.has_learnt(data.valid):
        sample = None  # the weights that had forgotten least of it would win
    record = {
        "text": data.train.name,
        "options": reading.to_dict() | training.to_dict(),
        "given": sorted(given),
        "split": rule,
        "gap": gap,
        "checksum": checksum(data.train, data.valid),
    }
    return Plan(family, data, sample, options, training, record, saved, pretrained)


def _sample(valid: Text | None, gap: int | None, spread: bool) -> Text | None:
    """The part of the text to validate on in mid-run. A short run can afford only a little."""
    size = int(np.clip((gap or np.inf) / VALID_GAP, *VALID_TOKENS))
    if valid is None or len(valid) <= size:
        return valid
    if spread:
        return split(valid, size / len(valid))[1]
    return dataclasses.replace(valid, ids=valid.ids[:size])


def checksum(*texts: Text | None) -> str:
    """A CRC-32 of the token ids, to recognise the texts of a saved run."""
    crc = 0
    for text in texts:
        if text is not None:
            crc = zlib.crc32(np.ascontiguousarray(text.ids).data, crc)
    return f"{crc:08x}"


def _settings(file: ModelFile) -> dict[str, Any]:
    return file.record.get("options", {}) | file.options
