"""Models that predict from the last n - 1 tokens alone."""

from typing import Any, ClassVar

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base.batch import Batch, Inputs, histories, within_line
from lm.models.base.hyperparameters import WindowOptions
from lm.models.base.mistakes import check_logits
from lm.models.base.neural import NeuralModel, State
from lm.text import BOUNDARY, Text


class WindowModel(NeuralModel):
    """p(w | h) = softmax(forward(h)). Start markers fill a history that is too short."""

    Options: ClassVar[type[Any]] = WindowOptions

    def forward(self, history: np.ndarray) -> mg.Tensor:
        """From ids (batch, n - 1), the oldest first, to the next token's logits (batch, V)."""
        raise UserError(f"{type(self).__name__} needs a forward(history) method")

    @property
    def window(self) -> int:
        """n - 1, the number of tokens in a history."""
        return self.options.order - 1

    def logits(self, inputs: Inputs, state: State) -> tuple[mg.Tensor, State]:
        logits = self(inputs)
        check_logits(self, logits, (len(inputs), self.V))
        return logits, None

    def batch_at(self, text: Text, positions: np.ndarray) -> Batch:
        """Predict the tokens at `positions`, each from the window before it."""
        return Batch(histories(text, positions, self.window), text.ids[positions])

    def whole(self, text: Text) -> Batch:
        return self.batch_at(text, np.arange(len(text)))

    def log_probs(self, text: Text) -> np.ndarray:
        result, size = np.empty(len(text)), min(self.positions_at_once(), len(text) or 1)
        token_losses = self.for_job(self.token_losses, len(text) / size, (size,))
        with self.scoring():
            for start in range(0, len(text), size):
                start = min(start, len(text) - size)  # the last overlaps, to keep the shape
                batch = self.batch_at(text, np.arange(start, start + size))
                losses, _ = token_losses(batch.inputs, batch.targets, None)
                result[start : start + size] = -losses.numpy()
        return result

    # Token by token, the state is the history itself.

    def start(self) -> np.ndarray:
        return np.full((1, self.window), BOUNDARY)

    def prefill(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.advance(np.append(self.start(), ids[:-1])[None, -self.window :], ids[-1:])

    def advance(self, state: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        history = np.concatenate([state[:, 1:], ids[:, None]], axis=1)
        if self.unit == "line":
            history = within_line(history)
        return self.step_log_probs(history, None)[0], history

    def select(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return state[rows]
