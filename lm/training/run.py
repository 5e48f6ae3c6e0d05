"""One run of `lm.train`: the loop's callbacks, and the three ways in which it can end."""

import contextlib
import logging
from collections.abc import Iterator

import numpy as np

import minigrad as mg
from lm.models.base.memory import check_memory
from lm.training.batches import Batches
from lm.training.budget import Budget
from lm.training.callbacks.checkpoints import Checkpoints
from lm.training.callbacks.history import Diverged, History
from lm.training.callbacks.progress import Progress
from lm.training.callbacks.signals import Interrupted, Signals
from lm.training.callbacks.validation import Validation
from lm.training.destination import Destination
from lm.training.loop import Trainer
from lm.training.plan import Plan
from lm.training.pretrained import warn_about

log = logging.getLogger("lm")


class Run:
    """Makes the arguments of `fit`. However the run ends, its model has the best weights."""

    def __init__(
        self, trainer: Trainer, plan: Plan, destination: Destination, progress: bool
    ) -> None:
        model, text, options = trainer.model, plan.data.train, plan.training
        self.trainer, self.model, self.plan, self.destination = trainer, model, plan, destination
        batches = Batches.of(model, text, options.batch or 1, options.length or 1, options.seed)
        needed = model.step_memory(batches.rows, batches.length)
        check_memory(needed, "a step of this size", "Give a smaller --batch or --length")
        self.batches = iter(batches)
        self.budget = Budget(options, len(text), trainer.group.clock)
        trainer.compiled.expect(batches, self.budget)
        self.history = History(trainer, self.budget)
        self.signals = Signals(trainer.group)
        self.progress = Progress(self.history, progress and trainer.group.rank == 0)
        self.validation = Validation(
            plan, batches.rows * batches.length, self.history, self.progress, self.signals
        )
        self.checkpoints = Checkpoints(batches, self.validation, destination)
        self.callbacks = [
            self.history,
            self.validation,
            self.signals,
            self.progress,
            self.checkpoints,
        ]

    @contextlib.contextmanager
    def in_progress(self) -> Iterator[None]:
        """The block in which to call `fit`. It saves a run that diverges or is interrupted."""
        if self.plan.saved:
            self.checkpoints.resume(self.plan.saved)
            log.info(
                "resuming %s from step %s", self.destination.checkpoint, f"{self.budget.steps:,}"
            )
        self._announce()
        path = self.destination.checkpoint
        # A run that diverges overflows on its way. It is reported once, and not by NumPy.
        with self.signals.caught(), np.errstate(all="ignore"):
            try:
                with self.progress.shown():
                    reached = getattr(self.budget, self.validation.unit)
                    if self.budget.spent < 1 and reached >= self.validation.due:
                        self.validation.validate()  # the one in which it was interrupted
                    yield
            except Diverged as error:
                self.checkpoints.save_ended("diverged")
                kept = f" Its best weights are in {path}." if path else ""
                error.args, error.model = (f"{error}{kept}",), self.model
                raise
            except Interrupted as stop:
                self.checkpoints.save_interrupted()
                self.model.load_weights(self.validation.best_weights)
                saved = f", and saved in {path}; add --resume to go on" if path else ""
                stop.args = (f"training stopped at step {self.budget.steps:,}{saved}",)
                stop.model = self.model
                raise
            finally:
                self.model.eval()

    def finish(self, last_loss: mg.Tensor | None) -> None:
        """Validate for the last time, and save."""
        if last_loss is not None:
            self.history.losses.append(last_loss.item())
        result = self.validation.finish()
        self.checkpoints.save_ended("finished", result.to_dict() if result else None)
        first = self.model.history[0]
        unimproved = first["step"] == 0 and first["valid_loss"] == self.validation.best_loss
        if unimproved and self.progress.wanted:
            log.warning(
                "no step improved the validation loss, so the model keeps the weights that it "
                "started with. Try a lower --lr"
            )

    def _announce(self) -> None:
        if not self.progress.wanted:
            return
        model, data = self.model, self.plan.data
        if self.plan.pretrained.model:
            warn_about(self.plan.pretrained.model, data)
        log.info(
            f"training {model.name} ({model.parameter_count:,} parameters) on %s: "
            f"{len(data.train):,} {model.vocabulary.kind} tokens, V = {model.V:,}, by {model.unit}",
            data.train.name,
        )
        if data.valid is None and self.plan.training.holdout is None:
            log.info("that is too little to hold any out, so there is no validation")
