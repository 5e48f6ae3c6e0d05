"""A bidirectional RNN as a cloze model: it predicts each token from those on both sides of it.

h→_t has read token t, so the prediction of t uses h→_{t-1} and h←_{t+1}. For the same reason the
two directions stay apart until the output: a layer that read both would pass the target on.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import minigrad as mg
from lm.models.base import Batch, LayerOptions, Logits, NeuralModel, State, weights
from lm.models.base.batch import by_length, cut_up, tokens_at, units
from lm.models.base.logits import log_distribution, take
from lm.models.base.options import MAX_HISTORY
from lm.models.recurrent import CELLS, stack, stack_size
from lm.options import option
from lm.text import BOUNDARY, Text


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
        self.add_embeddings()
        self.forwards = stack(self.options.cell, self.options)
        self.backwards = stack(self.options.cell, self.options)
        self.W_f = weights(self.options.hidden[-1], self.outputs)
        self.W_b = weights(self.options.hidden[-1], self.outputs)
        self.b = self.new_bias(self.V)

    def forward(self, ids: np.ndarray, lengths: np.ndarray, blanks: tuple[Any, Any]) -> Logits:
        """Logits (n, V) for n blanks, given as rows and times, in padded ids (batch, time)."""
        rows, t = blanks
        last = lengths[:, None] - 1
        mirrored = np.take_along_axis(ids, np.maximum(last - np.arange(ids.shape[1]), 0), axis=1)
        h_forwards = self.read(self.forwards, ids[:, :-1])  # no blank comes after the last token
        h_backwards = self.read(self.backwards, mirrored[:, :-1])
        # Nothing follows the end of a line. If the model could tell, it would know that target
        # for certain, so the end has the same right side as the last word: the marker alone.
        after = np.maximum(last[rows, 0] - (t + 1), 0)
        first = rows * h_forwards.shape[1]
        left = take(h_forwards, first + t - 1).named("h_f")
        right = take(h_backwards, first + after).named("h_b")
        return self.affine([self.drop(left), self.drop(right)], [self.W_f, self.W_b])

    def read(self, layers: list[Any], ids: np.ndarray) -> mg.Tensor:
        """The top states (batch, time, H) of one direction."""
        h = self.embed(ids)
        for depth, layer in enumerate(layers):
            h, _ = layer(self.drop(h) if depth else h)
        return h

    def size(self) -> int:
        direction = stack_size(self.options.cell, self.options)
        direction += self.options.hidden[-1] * self.outputs
        return self.V * (self.options.dim + 1) + 2 * direction

    # From a text to rows

    @property
    def piece(self) -> int:
        """The most tokens that are scored in one row."""
        return 4 * self.options.span

    def pieces(self, text: Text, starts: np.ndarray, stops: np.ndarray) -> Batch:
        """Row i predicts from starts[i] up to stops[i], and reads a margin round those tokens."""
        first, last = self._margin(text, starts - 1, -1), self._margin(text, stops - 1, +1)
        positions = first[:, None] + np.arange((last - first).max() + 1)
        ids = tokens_at(text, positions)
        scored = (starts[:, None] <= positions) & (positions < stops[:, None])
        return Batch(ids, ids, scored, last - first + 1)

    def _margin(self, text: Text, edges: np.ndarray, direction: int) -> np.ndarray:
        """The positions `span` away from the edges, or of the markers, if those come first."""
        positions = edges[:, None] + direction * np.arange(self.options.span + 1)
        stop = (positions < 0) | (positions >= len(text))
        if text.unit == "line":
            stop |= tokens_at(text, positions) == BOUNDARY
        stop[:, -1] = True
        return edges + direction * stop.argmax(axis=1)

    def logits(self, batch: Batch, state: State) -> tuple[Logits, State]:
        assert batch.scored is not None  # the first token of a row is never predicted
        return self(batch.inputs, batch.lengths, batch.scored.nonzero()), None

    def whole(self, text: Text) -> Batch:
        return self.pieces(text, *cut_up(*units(text), self.piece))

    def log_probs(self, text: Text) -> np.ndarray:
        result = np.empty(len(text))
        starts, stops = cut_up(*units(text), self.piece)
        with self.scoring():
            for rows in by_length(stops - starts, 2048):
                batch = self.pieces(text, starts[rows], stops[rows])
                positions = starts[rows, None] + np.arange(batch.inputs.shape[1])
                losses, _ = self.batch_loss(batch, None, "none")
                result[positions[positions < stops[rows, None]]] = -losses.numpy()
        return result

    def fill(self, ids: np.ndarray, position: int) -> np.ndarray:
        text = Text(np.asarray(ids), self.unit)
        starts, stops = cut_up(*units(text), self.piece)
        (row,) = np.nonzero((starts <= position) & (position < stops))
        batch = self.pieces(text, starts[row], stops[row])
        assert batch.scored is not None
        t = batch.scored[0].argmax() + position - starts[row]
        with self.scoring():
            return log_distribution(self(batch.inputs, batch.lengths, (np.zeros_like(t), t)))[0]
