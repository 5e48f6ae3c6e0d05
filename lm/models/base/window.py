"""Models that predict from the last n - 1 tokens alone."""

from typing import Any, ClassVar

import numpy as np

from lm.errors import UserError
from lm.models.base.batch import Batch, windows, within_line
from lm.models.base.logits import Logits, log_distribution
from lm.models.base.neural import NeuralModel, State
from lm.models.base.options import WindowOptions
from lm.text import BOUNDARY, Text


class WindowModel(NeuralModel):
    """p(w | h) = softmax(forward(h)). Start markers fill a history that is too short."""

    Options: ClassVar[type[Any]] = WindowOptions

    def forward(self, history: np.ndarray) -> Logits:
        """From ids (batch, n - 1), the oldest first, to the next token's logits (batch, V)."""
        raise UserError(f"{type(self).__name__} needs a forward(history) method")

    @property
    def window(self) -> int:
        """n - 1, the number of tokens in a history."""
        return self.options.order - 1

    def logits(self, batch: Batch, state: State) -> tuple[Logits, State]:
        logits = self(batch.inputs)
        self.check_logits(logits, len(batch.inputs))
        return logits, None

    def whole(self, text: Text) -> Batch:
        return windows(text, np.arange(len(text)), self.window)

    def log_probs(self, text: Text) -> np.ndarray:
        result, size = np.empty(len(text)), self.positions_at_once()
        with self.scoring():
            for start in range(0, len(text), size):
                positions = np.arange(start, min(start + size, len(text)))
                losses, _ = self.batch_loss(windows(text, positions, self.window), None, "none")
                result[positions] = -losses.numpy()
        return result

    # Token by token, the state is the history itself.

    def start(self) -> np.ndarray:
        return np.full((1, self.window), BOUNDARY)

    def advance(self, state: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        history = np.concatenate([state[:, 1:], ids[:, None]], axis=1)
        if self.unit == "line":
            history = within_line(history)
        with self.scoring():
            return log_distribution(self(history)), history

    def select(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return state[rows]
