"""A bidirectional RNN as a cloze model: it predicts each token from those on both sides of it.

h→_t has read token t, so the prediction of t uses h→_{t-1} and h←_{t+1}. For the same reason the
two directions stay apart until the output: a layer that read both would pass the target on.
"""

from dataclasses import dataclass

import numpy as np

import minigrad as mg
from lm.models.base import Batch, LayerOptions, NeuralModel, Settings, State, Task
from lm.models.base.batch import Inputs, bucket, by_length, cut_up, tokens_at, units
from lm.models.base.hyperparameters import MAX_HISTORY
from lm.models.base.layers import weights
from lm.models.recurrent import GRU
from lm.options import option
from lm.text import BOUNDARY, Text

CELLS = {"rnn": mg.nn.RNN, "gru": mg.nn.GRU, "lstm": mg.nn.LSTM}


@dataclass(frozen=True)
class BiRNNOptions(LayerOptions):
    cell: str = option("gru", "the recurrent cell", choices=tuple(CELLS))
    span: int = option(
        32, "tokens read on each side of a piece of a long text", minimum=1, maximum=MAX_HISTORY
    )


class BiRNN(NeuralModel):
    """A long line or a stream is predicted in pieces, each read with `span` tokens on either side.

    A window of its own for every token would cost span times as much.
    """

    name = "birnn"
    equation = "y_t = softmax(b + h→_{t-1} W_f + h←_{t+1} W_b)"
    Options = BiRNNOptions
    causal = False

    def build(self) -> None:
        options = self.options
        self.add_embeddings()
        self.forwards, self.backwards = (
            CELLS[options.cell](
                options.dim, options.each("hidden"), bias=options.bias, dropout=options.dropout
            )
            for _ in range(2)
        )
        self.W_f = weights(options.hidden[-1], self.outputs)
        self.W_b = weights(options.hidden[-1], self.outputs)
        self.b = self.new_bias(self.V)

    def forward(
        self, ids: np.ndarray, reversed_ids: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> mg.Tensor:
        """Logits (batch, blanks, V), from each row of tokens (batch, time) read in both orders.

        `before` and `after` (batch, blanks) say where, in each order, a blank's neighbour is.
        """
        rows = np.arange(len(ids))[:, None]
        h_f = self.forwards(self.embed(ids))[0][rows, before].named("h_f")
        h_b = self.backwards(self.embed(reversed_ids))[0][rows, after].named("h_b")
        return self.to_logits(self.drop(h_f) @ self.W_f + self.drop(h_b) @ self.W_b)  # adds b

    def logits(self, inputs: Inputs, state: State) -> tuple[mg.Tensor, State]:
        return self(*inputs), None

    def step_memory(self, rows: int, length: int) -> int:
        """The margins have no logits, but some twenty float32s for each unit in each direction."""
        margins = 2 * self.options.span if self.unit == "stream" else 0
        hidden = 2 * sum(self.options.each("hidden"))
        return super().step_memory(rows, length) + 80 * rows * margins * hidden

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        d = min(task.width, 128)
        dim, span = (d, 8) if task.words else (64, 12)
        return task.embeddings | {"dim": dim, "hidden": d, "layers": 1, "span": span}

    default_training = GRU.default_training

    # From a text to batches

    def pieces(
        self, text: Text, starts: np.ndarray, stops: np.ndarray, part: slice = slice(None)
    ) -> Batch:
        """Row i predicts `part` of starts[i] up to stops[i], with `span` tokens of context."""
        first, last = self._margin(text, starts - 1, -1), self._margin(text, stops - 1, +1)
        ids = tokens_at(text, first[:, None] + np.arange((last - first).max() + 1))
        reversed_ids = mg.nn.reverse(mg.Tensor(ids), last - first + 1).numpy()
        positions = starts[:, None] + np.arange((stops - starts).max())[part]
        scored = positions < stops[:, None]
        blanks = np.minimum(positions, stops[:, None] - 1)  # padding repeats a row's last blank
        before = blanks - 1 - first[:, None]
        # Nothing follows </s>, and an empty right context would give that target away. So </s>
        # gets the same right context as the last word: the marker alone.
        after = np.maximum(last[:, None] - (blanks + 1), 0)
        inputs = ids[:, :-1], reversed_ids[:, :-1], before, after  # no blank lies beyond the ends
        return Batch(inputs, text.ids[blanks], None if scored.all() else scored)

    def _margin(self, text: Text, edges: np.ndarray, direction: int) -> np.ndarray:
        """The positions `span` away from the edges, or of the markers, if those come first."""
        positions = edges[:, None] + direction * np.arange(self.options.span + 1)
        stop = (positions < 0) | (positions >= len(text))
        if text.unit == "line":
            stop |= tokens_at(text, positions) == BOUNDARY
        stop[:, -1] = True
        return edges + direction * stop.argmax(axis=1)

    def _cut(self, text: Text) -> tuple[np.ndarray, np.ndarray]:
        """The starts and stops of the pieces in which a text is scored."""
        return cut_up(*units(text), 4 * self.options.span)

    def whole(self, text: Text) -> Batch:
        return self.pieces(text, *self._cut(text))

    def log_probs(self, text: Text) -> np.ndarray:
        result, size = np.empty(len(text)), self.positions_at_once()
        starts, stops = self._cut(text)
        lengths = bucket(stops - starts)
        with self.scoring():
            for rows in by_length(lengths, size):
                longest = int(lengths[rows[0]])
                shape = (min(max(size // longest, 1), len(starts)), longest)
                calls = np.count_nonzero(lengths == longest) / shape[0]
                token_losses = self.for_job(self.token_losses, calls, shape)
                for done in range(0, (stops[rows] - starts[rows]).max(), size):
                    batch = self.pieces(text, starts[rows], stops[rows], slice(done, done + size))
                    positions = starts[rows, None] + done + np.arange(batch.targets.shape[1])
                    whole = batch.padded(shape[0])
                    losses, _ = token_losses(whole.inputs, whole.targets, None)
                    result[batch.unpadded(positions)] = -whole.unpadded(losses.numpy())
        return result

    def fill(self, ids: np.ndarray, position: int) -> np.ndarray:
        text = Text(np.asarray(ids), self.unit)
        starts, stops = self._cut(text)
        row = (starts <= position) & (position < stops)
        t = position - starts[row][0]
        batch = self.pieces(text, starts[row], stops[row], slice(t, t + 1))
        with self.scoring():
            return self.next_log_probs(batch.inputs, None)[0].numpy()[0]
