"""The training loop: mini-batch gradient descent, until the budget is spent.

Validation, checkpoints, signals and the progress bar are callbacks, in callbacks/. Training in
several processes is a subclass of Trainer, in mpi/. The loop needs none of them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

import minigrad as mg
from lm.models.base import Batch, NeuralModel, State, map_state
from lm.models.base.batch import Inputs
from lm.models.base.mistakes import check_weights
from lm.training.averaging import MovingAverage
from lm.training.budget import Budget
from lm.training.callbacks import Callback
from lm.training.compiled_steps import CompiledSteps
from lm.training.optimizers import make_optimizer
from lm.training.processes import ProcessGroup
from lm.training.settings import TrainOptions


class Trainer:
    """A model in training mode, its optimizer, and the state that it carries between batches."""

    group = ProcessGroup()  # the processes that train together: here, only this one

    def __init__(self, model: NeuralModel, options: TrainOptions | None = None) -> None:
        self.model, self.options = model.train(), options or TrainOptions()
        check_weights(model)
        self.optimizer = make_optimizer(model, self.options)
        self.optimizer.zero_grad()
        self.average = MovingAverage(model, self.options.average)
        self.compiled = CompiledSteps(model, self.update)
        self.state: State = None
        self.steps = self.tokens = 0  # how many this process has taken, and trained on

    def step(self, batch: Batch) -> mg.Tensor:
        """Train on one batch, and return its loss before the update."""
        if batch.fresh:
            self.state = None
        update = self.compiled.for_shape(batch.targets.shape)  # `self.update`, but faster
        loss, self.state = update(batch.inputs, batch.targets, batch.scored, self.state)
        self.steps += 1
        self.average.update(self.steps)
        self.tokens += batch.size
        return loss

    def update(
        self, inputs: Inputs, targets: np.ndarray, scored: np.ndarray | None, state: State
    ) -> tuple[mg.Tensor, State]:
        """The forward pass, the backward pass, and a step of the optimizer."""
        loss, state = self.model.batch_loss(Batch(inputs, targets, scored), state)
        loss.backward()
        self.optimizer.step(max_norm=self.options.clip or None)
        self.optimizer.zero_grad()
        # Truncated backpropagation through time: the state goes on, but its gradient stops here.
        return loss, map_state(mg.Tensor.detach, state)


def fit(
    trainer: Trainer, batches: Iterator[Batch], budget: Budget, callbacks: Sequence[Callback] = ()
) -> mg.Tensor | None:
    """Take steps until the budget is spent. Returns the last loss, unless it stopped early."""
    peak, warmup = trainer.options.lr or trainer.optimizer.lr, trainer.options.warmup
    budget.start_clock()
    while budget.spent < 1 and not budget.stopped_early:
        batch = next(batches)
        before = budget.spent
        budget.count_step(batch.size)
        trainer.optimizer.lr = peak * schedule(before, budget.spent, warmup)
        loss = trainer.step(batch)
        budget.read_clock()
        if budget.spent >= 1:
            return loss
        for callback in callbacks:
            if getattr(budget, callback.unit) >= callback.due:
                callback(loss)
    return None


def schedule(before: float, after: float, warmup: float) -> float:
    """Linear warm-up from 0 to 1, then linear decay to 0: the factor on the peak learning rate.

    `before` and `after` are the fractions of the budget that are spent before and after the step.
    """
    rising = after / warmup if after < warmup else 1.0
    return min(rising, (1 - before) / (1 - warmup))
