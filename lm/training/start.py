"""`lm.train`: from a model's name, a text and some options to the training loop."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import minigrad as mg
from lm.errors import UserError
from lm.loading import Family, Vocab, class_file, find_model
from lm.models import NeuralModel, WindowModel
from lm.models.base import fork_rng
from lm.options import split_options
from lm.text import Dataset, FilePath, Source, as_source, files_of
from lm.training.counting import count
from lm.training.destination import Destination
from lm.training.loop import Trainer, fit
from lm.training.plan import plan_run
from lm.training.pretrained import frozen, read_inputs
from lm.training.run import Run
from lm.training.settings import option_groups

log = logging.getLogger("lm")


def train(
    model: Family | str,
    text: Source | Dataset = None,
    *,
    valid: Source = None,
    vocab: Vocab = None,
    output: FilePath | bool | None = None,
    force: bool = False,
    resume: bool = False,
    device: str | None = None,
    compile: bool = True,
    progress: bool = True,
    trainer: type[Trainer] = Trainer,
    **keywords: Any,
) -> Any:
    """Train a model, given by its name or its class, and return it.

    `text` is a file, a folder, a corpus, a list of Paths or a list of lines; left out, the built-in
    text. `vocab` is a vocabulary to use in place of its own: a list of tokens, a model, or a file.
    `keywords` are the flags of `lm train`: TextOptions, the model's Options and TrainOptions,
    among them `init`, a model or its file to fine-tune.
    With `output` (a path, or True for a free name) the run is saved as it goes. `model.record`
    says how it went. Ctrl-C raises `Interrupted`, and a loss that blows up `Diverged`; each has
    the model as it then stood.
    """
    family = find_model(model)
    given = {name: value for name, value in keywords.items() if value is not None}
    _refuse_misuse(family, given, resume, device)
    split_options(given, *option_groups(family), owner=family.name)  # bad options come first
    text, valid = text if isinstance(text, Dataset) else as_source(text), as_source(valid)
    inputs = [vocab, class_file(model), class_file(given.get("optimizer"))]
    inputs += [given.get("init"), given.get("embeddings")]
    inputs += files_of(valid, None if isinstance(text, Dataset) else text)
    with Destination(Path(f"{family.name}.safetensors"), inputs) as destination:
        if trainer.group.rank == 0:  # the other processes may not share its disk
            destination.reserve(output, force, resume)  # a bad output is refused before any work
        text, pretrained = read_inputs(family, text, valid, vocab, given, strict=not resume)
        if family.counted:
            return count(family, text, given, destination)
        plan = plan_run(family, text, given, pretrained, destination, resume, trainer.group)
        with fork_rng(plan.training.seed), nullcontext() if compile else mg.unfused():
            network = plan.build_model(device)
            if plan.finished:
                log.warning("the run in %s is finished already", destination.checkpoint)
                network.record["file"] = str(destination.checkpoint)
                return network
            with frozen(network, plan.training.freeze):
                run = Run(trainer(network, plan.training), plan, destination, progress)
                with run.in_progress():
                    last_loss = fit(run.trainer, run.batches, run.budget, run.callbacks)
                    run.finish(last_loss)
        return network


def _refuse_misuse(family: Family, given: dict[str, Any], resume: bool, device: str | None) -> None:
    if not (family.counted or issubclass(family, NeuralModel)):
        raise UserError(
            f"{family.name} cannot be trained: subclass WindowModel, SequenceModel or CountedModel"
        )
    if issubclass(family, WindowModel) and "length" in given:
        raise UserError(f"{family.name} has no option --length: its history is set by --order")
    if family.counted and (resume or device not in (None, "cpu")):
        raise UserError(f"{family.name} has no option {'--resume' if resume else '--device'}")
    if family.counted and "init" in given:
        raise UserError(
            f"{family.name} is counted, so it has no --init: give it both texts, or see `lm mix`"
        )
