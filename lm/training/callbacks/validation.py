"""Validation: scoring held-out text, to keep the best weights and to stop early."""

import dataclasses
import logging
import math
import time

import minigrad as mg
from lm.errors import AuditError
from lm.inference.results import Evaluation
from lm.models.base import Arrays
from lm.text import Text
from lm.training.callbacks import Callback
from lm.training.callbacks.history import READ_EVERY, History
from lm.training.callbacks.progress import Progress
from lm.training.callbacks.signals import Signals
from lm.training.plan import VALID_GAP, Plan

VALIDATIONS = 25  # about how many a long run has
FEWEST_STEPS = 5  # between two of them
OVERTIME = 0.1  # the fraction of --minutes that the last validations may add, or else 3 seconds
FIRST_TOKENS = 2000  # that the last validation always scores, to see how long the rest would take
LOOK = 500  # training tokens that show, at a run's end, whether it has diverged
GLANCE, GLANCE_GAP = 25, 100  # and on the way, if there is no validation; with the steps between

log = logging.getLogger("lm")


class Validation(Callback):
    """It is due by tokens and not by seconds, so the best weights don't depend on the clock."""

    unit = "tokens"

    def __init__(
        self, plan: Plan, step_tokens: int, history: History, progress: Progress, signals: Signals
    ) -> None:
        self.plan, self.history, self.progress, self.signals = plan, history, progress, signals
        self.model, self.budget, self.group = history.model, history.budget, signals.group
        self.average = history.trainer.average
        self.best_weights = self.model.arrays()
        self.best_loss: float | None = None  # None until the first validation
        self.stale = 0  # validations since the best one
        usual = max(READ_EVERY * step_tokens, VALID_GAP * len(plan.sample or ()))
        short = max(plan.record["gap"] or math.inf, FEWEST_STEPS * step_tokens)
        self.due = self.least_gap = min(usual, short) if plan.sample else GLANCE_GAP * step_tokens
        if plan.training.eval_every:
            self.unit, self.due = "steps", plan.training.eval_every
        if plan.pretrained.model and plan.sample:
            self.due = 0  # a model to fine-tune may be better as it is

    def __call__(self, loss: mg.Tensor) -> None:
        self.history.losses.append(loss.item())
        self.validate()

    def validate(self) -> None:
        """Estimate the validation loss, and keep the weights if they are the best yet."""
        loss, sample, history = None, self.plan.sample, self.history
        if not self.budget.steps:
            history.losses = [self._training_loss()]
        if sample is None:
            self.keep_latest_if_unvalidated(GLANCE)
        else:
            with self.progress.waiting("validating"), self.average.applied():
                estimate = self.signals.interruptible(lambda: self.model.estimate(sample))
            loss = self.group.broadcast(estimate)
            if not math.isfinite(loss):
                raise history.diverged(loss)
            if self.best_loss is not None and loss >= self.best_loss:
                self.stale += 1
            elif not (history.bad_readings and history.far_above_chance(loss)):
                self.best_weights, self.best_loss, self.stale = self._latest_weights(), loss, 0
        self._report(loss)
        self.check_patience()
        self.due = self._next_due()

    def _next_due(self) -> float:
        if every := self.plan.training.eval_every:
            return self.budget.steps + every
        # The gaps are short at first, as a small text soon overfits.
        tokens = self.budget.tokens
        gap = min(tokens / 4, tokens / self.budget.spent / VALIDATIONS) if tokens else 0
        return tokens + max(gap, self.least_gap)

    def check_patience(self) -> None:
        self.budget.stopped_early = self.stale == self.plan.training.patience

    def keep_latest_if_unvalidated(self, tokens: int = LOOK) -> None:
        """With no validation to go by, the latest weights are the best, unless they diverged."""
        if self.best_loss is None and not self.history.far_above_chance(
            self._training_loss(tokens)
        ):
            self.best_weights = self._latest_weights()

    def _latest_weights(self) -> Arrays:
        with self.average.applied():
            return self.model.arrays()

    def finish(self) -> Evaluation | None:
        """Load the best weights, and give rank 0 their exact result on the validation text."""
        deadline = time.perf_counter() + max(OVERTIME * self.budget.max_seconds, 3)
        if self.history.far_above_chance(loss := self._training_loss()):
            raise self.history.diverged(loss)  # a short run may end between two readings
        entry, validated = self.history.entry(), self.best_loss is not None
        if validated and entry["valid_loss"] is None:
            self.validate()
        self.keep_latest_if_unvalidated()
        self.model.load_weights(self.best_weights)
        result, text = None, self.plan.data.valid
        if text is not None:
            result = self.signals.interruptible(
                lambda: self._evaluate(text, deadline) if self.group.rank == 0 else None
            )
        if not validated:
            exact = self.group.broadcast(result.loss if result else None)
            if exact is not None and not math.isfinite(exact):
                raise self.history.diverged(exact)
            self._report(exact)
        return result

    def _report(self, loss: float | None) -> None:
        entry = self.history.entry()
        entry["valid_loss"] = loss
        self.progress.validated(entry)

    def _training_loss(self, tokens: int = LOOK) -> float:
        """The loss of the latest weights on a little of the training text."""
        text = self.plan.data.train
        return self.group.broadcast(self.model.estimate(Text(text.ids[:tokens], text.unit)))

    def _evaluate(self, text: Text, deadline: float) -> Evaluation | None:
        """The result on the text, or on as much of its start as there is time for."""
        try:
            self.model.require_audit()
        except AuditError as error:  # the model is saved all the same
            log.warning("%s", error)
            return None
        size, expected = min(FIRST_TOKENS, len(text)), None
        while True:
            started = time.perf_counter()
            with self.progress.waiting(f"validating on {size:,} tokens", expected):
                result = self.model.evaluate(_start_of(text, size))
            now = time.perf_counter()
            speed = size / max(now - started, 1e-9)
            affordable = speed * (deadline - now)
            if size == len(text) or affordable < min(2 * size, len(text)):
                return result
            # The first tokens are the slowest, so the whole may yet fit: measure again on the way.
            size = len(text) if affordable >= len(text) else int(min(affordable, 8 * size))
            expected = size / speed


def _start_of(text: Text, size: int) -> Text:
    if size == len(text):
        return text
    start, _ = text.split_end(1 - size / len(text))
    return dataclasses.replace(start, name=f"the first {len(start):,} tokens of {text.name}")
