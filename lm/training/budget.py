"""How far a run has gone, in steps, tokens and seconds, and how far it may go."""

import math
import time
from collections.abc import Callable

from lm.training.settings import TrainOptions

Clock = Callable[[], float]  # gives the time in seconds


class Budget:
    """`spent` goes from 0 to 1. It is the fraction that is used of whichever limit is nearest."""

    def __init__(self, options: TrainOptions, text_size: int, clock: Clock = time.perf_counter):
        self.max_steps = options.steps or math.inf
        self.max_tokens = (options.epochs or math.inf) * text_size
        self.max_seconds = (options.minutes or math.inf) * 60
        self.clock = clock
        self.stopped_early = False  # a callback sets it, to end the run
        self.restore(0, 0, 0.0)

    def restore(self, steps: int, tokens: int, seconds: float) -> None:
        self.steps, self.tokens, self.seconds = steps, tokens, seconds
        self.spent = max(
            steps / self.max_steps, tokens / self.max_tokens, seconds / self.max_seconds
        )

    def to_dict(self) -> dict[str, float]:
        return {"steps": self.steps, "tokens": self.tokens, "seconds": self.seconds}

    def count_step(self, tokens: int) -> None:
        self.steps += 1
        self.tokens += tokens
        self.spent = max(self.spent, self.steps / self.max_steps, self.tokens / self.max_tokens)

    def start_clock(self) -> None:
        self.started = self.clock() - self.seconds

    def read_clock(self) -> None:
        self.seconds = self.clock() - self.started
        self.spent = max(self.spent, self.seconds / self.max_seconds)
