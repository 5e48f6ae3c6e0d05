"""The training loop: steps, and now and then a look at the loss, a validation or a save."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lm.core import ModelFile
from lm.core.files import Arrays
from lm.errors import UserError
from lm.models import NeuralModel
from lm.text import Text
from lm.training.batches import Batches
from lm.training.budget import Budget
from lm.training.planning import Plan
from lm.training.progress import Progress
from lm.training.signals import StopRequests
from lm.training.target import Target
from lm.training.trainer import Trainer
from lm.training.validation import final_validation

T = TypeVar("T")

LOOK_EVERY = 20  # steps between readings of the loss, each of which waits for a GPU
BAD_LOOKS = 5  # readings in a row far above chance, after which a run has diverged
VALIDATIONS = 25  # about how many a long run has
OVERTIME = 0.1  # the share of --minutes that the last validations may add, or else 3 seconds
DRAW_EVERY = 0.25  # seconds
SAVE_EVERY = 60  # seconds, at most, unless saving is slow

log = logging.getLogger("lm")


class Diverged(UserError):
    """The loss blew up. `model` has the best weights from before it did."""

    model: NeuralModel


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run, after saving it. `model` has the best weights so far."""

    model: NeuralModel


class Run:
    """All that changes in the course of training a model, apart from what its Trainer holds."""

    # What a checkpoint keeps of these attributes, besides the budget and the place in the text.
    SAVED = ("best_loss", "stale", "bad_looks", "losses", "loss", "validate_at")

    def __init__(self, trainer: Trainer, plan: Plan, target: Target, progress: bool = True) -> None:
        text, options = plan.data.train, plan.training
        self.trainer, self.model, self.options = trainer, trainer.model, options
        self.text, self.valid, self.sample = text, plan.data.valid, plan.sample
        self.target, self.stop = target, StopRequests()
        self.batches = Batches.of(
            self.model, text, options.batch or 1, options.length or 1, options.seed
        )
        self.budget = Budget(options, len(text))
        self.progress = Progress(self.model.name, progress and trainer.leads)
        self.best: Arrays = self.model.arrays()
        self.best_loss: float | None = None  # None until the first validation
        self.stale = self.bad_looks = 0  # validations with no gain; readings far above chance
        self.losses: list[float] = []  # the readings since the last entry in the history
        self.loss = 0.0  # their moving average, for the bar
        self.validate_at = self._gap()  # in tokens
        self.save_at = 0.0  # in seconds

    def complete(self) -> NeuralModel:
        """Train until the budget is spent. The model is left with its best weights, and saved."""
        # A run that diverges overflows on its way, and is reported once, by `_diverged`.
        with self.stop, np.errstate(all="ignore"):
            try:
                with self.progress:
                    self._loop()
                    valid = self._last_validation()
            finally:
                self.model.eval()
            self._finish("finished", valid)
        return self.model

    def _loop(self) -> None:
        """Take steps until the run comes to its end. A step may be only 0.1 ms."""
        trainer, budget, peak = self.trainer, self.budget, self.options.lr or 0.0
        started, draw_at = time.perf_counter() - budget.seconds, 0.0
        batches, spent = iter(self.batches), budget.spent()
        if spent < 1 and budget.tokens >= self.validate_at:  # it was stopped in a validation
            self._validate()
        while spent < 1 and self.stale != self.options.patience:
            batch = next(batches)
            budget.steps += 1
            budget.tokens += batch.size
            trainer.optimizer.lr = peak * budget.rate(spent, budget.spent())
            loss = trainer.step(batch)
            elapsed = time.perf_counter() - started
            budget.seconds, stopping = trainer.clock(elapsed, self.stop.requested)
            spent = budget.spent()
            if budget.steps % LOOK_EVERY == 1:
                self._look(loss.item())
            if spent >= 1 or budget.tokens >= self.validate_at:
                self.losses.append(loss.item())
                if spent >= 1:
                    break
                self._validate()
            if stopping:
                raise self._interrupted()
            if budget.seconds >= draw_at:
                draw_at = budget.seconds + DRAW_EVERY
                self.progress.show(spent, budget.steps, self.loss)
                if budget.seconds >= self.save_at:
                    self._save_on_the_way()

    # Watching the loss

    def _far_above_chance(self, loss: float) -> bool:
        return not loss < 1.5 * math.log(self.model.V) + 1

    def _look(self, loss: float) -> None:
        self.bad_looks = self.bad_looks + 1 if self._far_above_chance(loss) else 0
        if not math.isfinite(loss) or self.bad_looks >= BAD_LOOKS:
            raise self._diverged(loss)
        self.losses.append(loss)
        self.loss += (loss - self.loss) / min(1 + self.budget.steps // 200, 4)
        history = self.model.history
        if not history or self.budget.steps > 1.03 * history[-1]["step"]:  # a few hundred in all
            self._history_entry()

    def _spot_check(self) -> float:
        """The loss of the latest weights on a little of the training text."""
        return self.trainer.agree(self.model.estimate(Text(self.text.ids[:500], self.text.unit)))

    def _last_validation(self) -> dict[str, Any] | None:
        """Settle on the best weights, and give their exact figure."""
        deadline = time.perf_counter() + max(OVERTIME * self.budget.most_seconds, 3)
        if self._far_above_chance(loss := self._spot_check()):  # a short run's readings may miss it
            raise self._diverged(loss)
        entry, ranked = self._history_entry(), self.best_loss is not None
        if ranked and entry["valid_loss"] is None:
            self._validate()
        self._keep_if_unranked()
        self.model.load_weights(self.best)
        result, text = None, self.valid if self.trainer.leads else None
        if self.valid is not None:
            result = self._interruptible(
                lambda: text and final_validation(self.model, text, deadline, self.progress)
            )
        if not ranked:
            entry["valid_loss"] = self.trainer.agree(result.loss if result else None)
            if not math.isfinite(entry["valid_loss"] or 0):
                raise self._diverged(entry["valid_loss"])
            self.progress.validated(self.budget.spent(), entry)
        return result.to_dict() if result else None

    def _interruptible(self, work: Callable[[], T]) -> T | None:
        """A validation may take minutes, so a signal doesn't wait for it."""
        result = self.stop.unless_requested(work)
        if self.trainer.clock(0, self.stop.requested)[1]:
            raise self._interrupted()
        return result

    def _validate(self) -> None:
        """Add to the history, and keep the weights if they are the best yet."""
        loss, sample = None, self.sample
        if sample is not None:
            with self.progress.waiting("validating"):
                loss = self.trainer.agree(self._interruptible(lambda: self.model.estimate(sample)))
        if loss is not None and not math.isfinite(loss):
            raise self._diverged(loss)
        if loss is None:
            self._keep_if_unranked()
        elif self.best_loss is not None and loss >= self.best_loss:
            self.stale += 1
        elif not (self.bad_looks and self._far_above_chance(loss)):
            self.best, self.best_loss, self.stale = self.model.arrays(), loss, 0
        entry = self._history_entry()
        entry["valid_loss"] = loss
        self.progress.validated(self.budget.spent(), entry)
        self.validate_at = self.budget.tokens + self._gap()

    def _history_entry(self) -> dict[str, Any]:
        """This step's entry in the model's history, which is added if there is none yet."""
        history, budget = self.model.history, self.budget
        if not history or history[-1]["step"] < budget.steps:
            spent = {"step": budget.steps, "tokens": budget.tokens, "seconds": budget.seconds}
            losses = {"train_loss": float(np.mean(self.losses)), "valid_loss": None}
            history.append({**spent, "lr": self.trainer.optimizer.lr, **losses})
        self.losses = []
        return history[-1]

    def _keep_if_unranked(self) -> None:
        """With no validation to go by, the latest weights are the best, unless they are wild."""
        if self.best_loss is None and not self._far_above_chance(self._spot_check()):
            self.best = self.model.arrays()

    def _gap(self) -> float:
        """Tokens until the next validation: few at first, as a small text soon overfits.

        It is counted in tokens rather than seconds, so that the best weights don't depend on the
        clock. Scoring costs a third of training, so validating takes a twentieth of the time.
        """
        tokens, spent = self.budget.tokens, self.budget.spent()
        wanted = min(tokens / 4, tokens / spent / VALIDATIONS) if spent else 0
        least = LOOK_EVERY * self.batches.rows * self.batches.length
        return max(wanted, least, 7 * len(self.sample or ()))

    # The three ends of a run

    def _finish(self, ending: str, valid: dict[str, Any] | None = None) -> None:
        self.model.load_weights(self.best)
        self._note(ending)
        self.model.record["valid"] = valid
        self.target.write(self.model.to_file())
        self.model.recorded_weights = self.model.weights_checksum()

    def _diverged(self, loss: float) -> Diverged:
        self._finish("diverged")
        path = self.target.checkpoint
        kept = f" Its best weights are in {path}." if path else ""
        error = Diverged(
            f"training diverged by step {self.budget.steps:,}: the loss is {loss:.4g}, where a "
            f"guess has {math.log(self.model.V):.2f}. Try a lower --lr than {self.options.lr:g}."
            + kept
        )
        error.model = self.model
        return error

    def _interrupted(self) -> Interrupted:
        self._save()
        self.model.load_weights(self.best)
        path = self.target.checkpoint
        saved = f", and saved in {path}; add --resume to go on" if path else ""
        error = Interrupted(f"training stopped at step {self.budget.steps:,}{saved}")
        error.model = self.model
        return error

    # Checkpoints

    def _note(self, status: str) -> None:
        budget = self.budget
        spent = {"steps": budget.steps, "tokens": budget.tokens, "seconds": budget.seconds}
        self.model.record |= spent | {"status": status, "valid": None}
        self.model.record |= self.trainer.summary(budget.tokens)

    def _save_on_the_way(self) -> None:
        """Soon at first, then less often; and never for more than a small share of the time."""
        started = time.perf_counter()
        try:
            self._save()
        except UserError as error:
            log.warning("%s. Training goes on, and will try again.", error)
        took = self.trainer.agree(time.perf_counter() - started)
        wait = min(max(self.budget.seconds / 2, 2), SAVE_EVERY)
        self.save_at = self.budget.seconds + max(wait, 30 * took)

    def _save(self) -> None:
        """Write a model file like any other, which also holds all that it takes to go on."""
        self._note("unfinished")
        self._keep_if_unranked()
        if not self.trainer.agree(self.target.path):
            return
        trainer, arrays = self.trainer.snapshot()
        if not self.trainer.leads:
            return
        file = self.model.to_file()
        file.arrays = self.best
        file.resume = {name: getattr(self, name) for name in self.SAVED}
        file.resume |= {"trainer": trainer, "place": self.batches.place}
        file.resume_arrays = arrays
        self.target.write(file)

    def resume(self, file: ModelFile) -> None:
        """Go on from where a checkpoint was saved."""
        saved: Any = file.resume
        for name in self.SAVED:
            setattr(self, name, saved[name])
        budget, record = self.budget, file.record
        budget.steps, budget.tokens, budget.seconds = (
            record[name] for name in ("steps", "tokens", "seconds")
        )
        self.best, self.model.history = file.arrays, file.history
        self.batches.place = tuple(saved["place"])
        self.save_at = budget.seconds + 2
        self.trainer.restore(saved["trainer"], file.resume_arrays)
