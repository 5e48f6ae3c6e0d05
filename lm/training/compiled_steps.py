"""A trainer's step, compiled for each shape of batch that will come often enough."""

import math
from collections.abc import Callable

from lm.models.base import NeuralModel
from lm.training.batches import Batches
from lm.training.budget import Budget

STEPS_A_SECOND = 100  # a guess, for a budget of time


class CompiledSteps:
    def __init__(self, model: NeuralModel, step: Callable) -> None:
        self.model, self.step = model, step
        model.compilation.step = step
        self.chosen: dict[tuple, Callable] = {}
        self.calls: dict[tuple, float] | None = None  # how many of each shape, if that is known

    def expect(self, batches: Batches, budget: Budget) -> None:
        by_tokens = budget.max_tokens / (batches.rows * batches.length)
        steps = min(budget.max_steps, by_tokens, budget.max_seconds * STEPS_A_SECOND)
        self.calls = {shape: fraction * steps for shape, fraction in batches.shapes().items()}

    def for_shape(self, shape: tuple) -> Callable:
        """The function to call on a batch whose targets have this shape."""
        if shape not in self.chosen:
            calls = math.inf if self.calls is None else self.calls.get(shape, 1)
            self.chosen[shape] = self.model.for_job(self.step, calls, shape)
        return self.chosen[shape]
