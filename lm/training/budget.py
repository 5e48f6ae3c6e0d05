"""How far a run has gone, and the learning rate there."""

import math

from lm.training.options import TrainOptions


class Budget:
    """Steps, tokens and seconds, spent and allowed."""

    def __init__(self, options: TrainOptions, text_size: int) -> None:
        self.steps, self.tokens, self.seconds = 0, 0, 0.0
        self.most_steps = options.steps or math.inf
        self.most_tokens = (options.epochs or math.inf) * text_size
        self.most_seconds = (options.minutes or math.inf) * 60
        self.warmup = options.warmup

    def spent(self) -> float:
        """The share that is used, from 0 to 1, of the limit that is nearest."""
        return max(
            self.steps / self.most_steps,
            self.tokens / self.most_tokens,
            self.seconds / self.most_seconds,
        )

    def rate(self, before: float, after: float) -> float:
        """The share of the highest rate for a step that takes `spent` from `before` to `after`.

        It rises in a line from 0 to 1 during the warm-up, and falls in a line to 0 at the end.
        """
        rising = after / self.warmup if after < self.warmup else 1.0
        return min(rising, (1 - before) / (1 - self.warmup))
