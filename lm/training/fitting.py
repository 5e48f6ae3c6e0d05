"""`lm.train`: from a model's name, a text and some options to a trained model."""

import logging
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lm.auditing import audit_failure
from lm.core import LanguageModel, ModelFile
from lm.core.fingerprint import fingerprint, mostly_seen
from lm.errors import UserError
from lm.loading import Family, class_file, find_model
from lm.memory import check_memory
from lm.models import NeuralModel, NGram, WindowModel
from lm.models.base import fork_rng
from lm.models.migration import upgrade
from lm.options import split_options
from lm.text import Dataset, FilePath, Source, TextOptions, load_dataset
from lm.training.holding_out import hold_out
from lm.training.options import CountOptions, TrainOptions
from lm.training.planning import make_plan
from lm.training.run import Run
from lm.training.target import Target
from lm.training.trainer import Trainer

CHARACTER_ORDER = 6  # of a Kneser-Ney or interpolated n-gram of characters or bytes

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
    with Target(Path(f"{family.name}.safetensors"), [text, valid, class_file(model)]) as target:
        if trainer.leads:  # the only process to look at the disk, which the others may not share
            target.reserve(output, force, resume)  # refuse a bad output before the text is read
        if not isinstance(text, Dataset):
            text = load_dataset(text, reading, valid, counted, strict=not resume)
        if issubclass(family, NGram):
            if not given.keys() & {"order", "weights"}:
                options = _with_suitable_order(options, text)
            return _count(family, hold_out(text, training.holdout or 0), reading, options, target)
        assert issubclass(family, NeuralModel)
        return _descend(family, text, given, target, resume, device, progress, trainer)


def _with_suitable_order(options: Any, dataset: Dataset) -> Any:
    """Two characters are a poor history. But a longer one is worse still without backing off."""
    if dataset.vocabulary.kind == "word" or options.smoothing in ("none", "add-k"):
        return options
    return options.replace(order=CHARACTER_ORDER)


def _count(
    family: Any, dataset: Dataset, reading: TextOptions, options: Any, target: Target
) -> LanguageModel:
    started, marks, text = time.perf_counter(), fingerprint(dataset.train.ids), dataset.valid
    # Interpolation weights that are fitted on training data all go to the highest order.
    seen = options.smoothing == "interpolation" and text and mostly_seen(marks, text.ids)
    model: LanguageModel = family.fit(replace(dataset, valid=None) if seen else dataset, options)
    model.fingerprint, seconds = marks, time.perf_counter() - started
    if text is not None and (failure := audit_failure(model)):
        log.warning("%s", failure)
        text = None
    model.record = {
        "text": dataset.train.name,
        "options": reading.to_dict(),
        "steps": 0,
        "tokens": len(dataset.train),
        "seconds": seconds,
        "status": "finished",
        "valid": None if text is None else model.evaluate(text).to_dict(),
    }
    if target.path:
        target.write(model.to_file())
    return model


def _descend(
    family: type[NeuralModel],
    dataset: Dataset,
    given: dict[str, Any],
    target: Target,
    resume: bool,
    device: str | None,
    progress: bool,
    trainer: type[Trainer],
) -> NeuralModel:
    """Train a neural model, from the start or from where its run was saved."""
    plan_for = partial(make_plan, family, dataset, given)
    looking = resume and trainer.leads
    saved = trainer.agree(target.find_run(lambda f: plan_for(f).difference(f)) if looking else None)
    if not saved:
        if dataset.objection:
            raise UserError(dataset.objection)
        target.keep_old_file()
    plan = plan_for(saved)
    saved = saved and upgrade(saved, family)
    with fork_rng(plan.training.seed):
        model = family.for_text(plan.data.vocabulary, plan.data.train, plan.options)
        model = _on_device(model, device)
        model.record = plan.record
        model.remember(plan.data.train)
        if saved and saved.resume is None:
            return _finished_already(model, saved, target)
        run = Run(trainer(model, plan.training), plan, target, progress)
        needed = model.step_memory(run.batches.rows, run.batches.length)
        check_memory(needed, "a step of this size", "Give a smaller --batch or --length")
        if saved:
            run.resume(saved)
            log.info("resuming %s from step %s", target.checkpoint, f"{run.budget.steps:,}")
        elif resume:
            log.warning(
                "there is no saved run to resume, so %s starts from the beginning", target.path
            )
        _announce(run)
        return run.complete()


def _on_device(model: NeuralModel, device: str | None) -> NeuralModel:
    try:
        return model if device is None else model.to(device)
    except (RuntimeError, ValueError) as error:
        raise UserError(str(error)) from None


def _finished_already(model: NeuralModel, file: ModelFile, target: Target) -> NeuralModel:
    log.warning("the run in %s is finished already", target.checkpoint)
    model.load_weights(file.arrays)
    model.record, model.history = file.record | {"file": str(target.checkpoint)}, file.history
    model.recorded_weights = model.weights_checksum()
    return model


def _announce(run: Run) -> None:
    if not run.progress.wanted:
        return
    model = run.model
    log.info(
        f"training {model.name} ({model.parameter_count:,} parameters) on %s: "
        f"{len(run.text):,} {model.vocabulary.kind} tokens, V = {model.V:,}, by {model.unit}",
        run.text.name,
    )
    if run.valid is None and run.options.holdout is None:
        log.info("that is too little to hold any out, so there is no validation")
