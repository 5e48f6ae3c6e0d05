"""Reading the training loss, to keep its history and to notice when the run diverges."""

import math
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models import NeuralModel
from lm.training.budget import Budget
from lm.training.callbacks import Callback
from lm.training.loop import Trainer

READ_EVERY = 20  # steps. Reading the loss waits for a GPU, so it is not done at every step
BAD_READINGS = 5  # in a row, far above chance, after which a run has diverged


class Diverged(UserError):
    """The loss blew up. `model` has the best weights from before it did."""

    model: NeuralModel


class History(Callback):
    """Fills `model.history` with a few hundred entries, however long the run is."""

    def __init__(self, trainer: Trainer, budget: Budget) -> None:
        self.trainer, self.model, self.budget = trainer, trainer.model, budget
        self.losses: list[float] = []  # the readings since the last entry
        self.average = 0.0  # a moving average of the readings, for the progress bar
        self.bad_readings = 0

    def __call__(self, loss: mg.Tensor) -> None:
        value, steps = loss.item(), self.budget.steps
        if steps % READ_EVERY == 1:  # the extra readings at the start are too close to count
            self.bad_readings = self.bad_readings + 1 if self.far_above_chance(value) else 0
        if not math.isfinite(value) or self.bad_readings >= BAD_READINGS:
            raise self.diverged(value)
        self.losses.append(value)
        self.average += (value - self.average) / min(1 + steps // 200, 4)
        if not self.model.history or steps > 1.03 * self.model.history[-1]["step"]:
            self.entry()
        self.plan_reading()

    def plan_reading(self) -> None:
        """After steps 1, 21, 41 and so on, and at first more often: a short run needs a curve."""
        steps = self.budget.steps
        gap = 1 if steps <= 20 else 5 if steps <= 100 else READ_EVERY
        self.due = steps + 1 + -steps % gap

    def entry(self) -> dict[str, Any]:
        """This step's entry in the model's history, which is added if there is none yet."""
        history, budget = self.model.history, self.budget
        if not history or history[-1]["step"] < budget.steps:
            spent = {"step": budget.steps, "tokens": budget.tokens, "seconds": budget.seconds}
            losses = {"train_loss": float(np.mean(self.losses)), "valid_loss": None}
            history.append({**spent, "lr": self.trainer.optimizer.lr, **losses})
        self.losses = []
        return history[-1]

    def far_above_chance(self, loss: float) -> bool:
        """A uniform guess has a loss of log V. NaN counts as far above that."""
        return not loss < 1.5 * math.log(self.model.V) + 1

    def diverged(self, loss: float) -> Diverged:
        return Diverged(
            f"training diverged by step {self.budget.steps:,}: the loss is {loss:.4g}, where a "
            f"guess has {math.log(self.model.V):.2f}. "
            f"Try a lower --lr than {self.trainer.options.lr:g}."
        )
