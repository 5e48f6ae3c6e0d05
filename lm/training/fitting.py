"""`lm.train`: from a model's name, a text and some options to a trained model."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm.core import LanguageModel, ModelFile, choose_output
from lm.errors import UserError
from lm.loading import Family, class_file, find_model
from lm.memory import check_memory
from lm.models import NeuralModel, NGram, WindowModel
from lm.models.base.neural import own_randomness
from lm.options import split_options
from lm.text import Dataset, FilePath, Source, Text, TextOptions, load_dataset
from lm.training import defaults, resuming
from lm.training.holding_out import hold_out
from lm.training.options import CountOptions, TrainOptions
from lm.training.run import Run
from lm.training.trainer import Trainer

log = logging.getLogger("lm")


def train(
    model: Family | str,
    text: Source | Dataset = None,
    *,
    valid: Source = None,
    output: FilePath | bool | None = None,
    force: bool = False,
    resume: bool = False,
    device: str | None = None,
    progress: bool = True,
    trainer: type[Trainer] = Trainer,
    **keywords: Any,
) -> Any:
    """Train a model, given by its name or its class, and return it.

    `text` is a file, the name of a corpus or a list of lines; left out, the built-in text.
    `keywords` are the flags of `lm train`: TextOptions, the model's Options and TrainOptions.
    With `output` (a path, or True for a free name) the run is saved as it goes. `model.record`
    says how it went. Ctrl-C raises `Interrupted`, and a loss that blows up `Diverged`; each has
    the model as it then stood.
    """
    family = find_model(model)
    counted = issubclass(family, NGram)
    if not counted and not issubclass(family, NeuralModel):
        raise UserError(f"{family.name} cannot be trained: subclass WindowModel or SequenceModel")
    given = {name: value for name, value in keywords.items() if value is not None}
    if issubclass(family, WindowModel) and "length" in given:
        raise UserError(f"{family.name} has no option --length: its history is set by --order")
    if counted and (resume or device not in (None, "cpu")):
        raise UserError(f"ngram has no option {'--resume' if resume else '--device'}")
    groups = (TextOptions, family.Options, CountOptions if counted else TrainOptions)
    reading, options, training = split_options(given, *groups, owner=family.name)
    inputs = [text, valid, class_file(model)]
    target = Target(output, Path(f"{family.name}.safetensors"), inputs, force, resume)
    if trainer.leads:
        target.choose()  # refuse a bad output before the text is read
    dataset = text if isinstance(text, Dataset) else load_dataset(text, reading, valid, counted)
    if counted:
        if training.holdout:
            dataset = Dataset(dataset.vocabulary, *hold_out(dataset, training.holdout))
        return _count(family, dataset, reading, options, target)

    assert issubclass(family, NeuralModel)
    seen, held_out = hold_out(dataset, training.holdout)
    settings = defaults.choose(family, dataset.vocabulary, seen, given, options, training)
    _, options, training = split_options(settings, *groups, owner=family.name)
    with own_randomness(training.seed):
        network = _on_device(family.for_text(dataset.vocabulary, seen, options), device)
        _start_record(network, seen, reading.to_dict() | training.to_dict())
        network.record |= {"given": sorted(given), "checksum": resuming.checksum(seen, held_out)}
        run = Run(trainer(network, training), seen, held_out, training, progress=progress)
        return _start_or_resume(run, target)


@dataclass(frozen=True)
class Target:
    """Where the user wants the model saved."""

    output: FilePath | bool | None
    default: Path
    inputs: list[Any]
    force: bool
    resume: bool

    def choose(self) -> Path | None:
        if self.output in (None, False):
            if self.resume:
                raise UserError("resume needs `output`, the file that the run was saved in")
            return None
        named = None if isinstance(self.output, bool) else self.output
        if str(named).lower().endswith((".arpa", ".arpa.gz")):
            raise UserError(
                f"{named} would be no ARPA file: save the model as .safetensors, and convert an "
                "ngram with `lm export`"
            )
        # With --resume a file is replaced only once it is known to hold the same run.
        force = self.force or self.resume
        if named and not force and resuming.is_unfinished(Path(named).expanduser()):
            raise UserError(
                f"{named} already exists, and holds an unfinished run; go on with --resume, "
                "choose another name, or replace it with --force"
            )
        return choose_output(named, self.default, inputs=self.inputs, force=force)

    def open(self, model: NeuralModel) -> tuple[Path | None, ModelFile | None]:
        """Where to save, and the run there that is to be resumed."""
        path = self.choose()
        if self.resume and self.output is True:
            path = resuming.latest_checkpoint(self.default, model) or path
        saved = self.resume and path and path.exists()
        return path, resuming.read_checkpoint(path, model) if path and saved else None


def _count(
    family: Any, dataset: Dataset, reading: TextOptions, options: Any, target: Target
) -> LanguageModel:
    started = time.perf_counter()
    model: LanguageModel = family.fit(dataset, options)
    seconds = time.perf_counter() - started
    _start_record(model, dataset.train, reading.to_dict())
    valid = None if dataset.valid is None else model.evaluate(dataset.valid).to_dict()
    spent = {"steps": 0, "tokens": len(dataset.train), "seconds": seconds}
    model.record |= spent | {"status": "finished", "valid": valid}
    if path := target.choose():
        model.record["file"] = str(path)
        model.to_file().write(path)
    return model


def _start_record(model: LanguageModel, text: Text, options: dict[str, Any]) -> None:
    model.remember(text)
    model.record = {"text": text.name, "options": options}


def _on_device(model: NeuralModel, device: str | None) -> NeuralModel:
    try:
        return model if device is None else model.to(device)
    except (RuntimeError, ValueError) as error:
        raise UserError(str(error)) from None


def _start_or_resume(run: Run, target: Target) -> NeuralModel:
    model, batches = run.model, run.batches
    needed = model.step_memory(batches.rows, batches.length)
    check_memory(needed, "a step of this size", "Give a smaller --batch or --length")
    # Only the leading process looks at the disk, which the others may not share.
    run.path, file = run.trainer.agree(target.open(model) if run.trainer.leads else (None, None))
    if run.path:
        model.record["file"] = str(run.path)
    if file:
        if file.resume is None:
            log.warning("the run in %s is finished already", run.path)
            model.load_weights(file.arrays)
            model.record, model.history = file.record | {"file": str(run.path)}, file.history
            return model.eval()
        run.resume(file)
        log.info("resuming %s from step %s", run.path, f"{run.budget.steps:,}")
    elif target.resume:
        log.warning("there is no saved run to resume, so %s starts from the beginning", run.path)
    if run.progress.wanted:
        log.info(
            f"training {model.name} ({model.parameter_count:,} parameters) on %s: "
            f"{len(run.text):,} {model.vocabulary.kind} tokens, V = {model.V:,}, by {model.unit}",
            run.text.name,
        )
    return run.complete()
