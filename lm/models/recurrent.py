"""Recurrent language models. The cells' equations are in minigrad.nn; here they are stacked."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

import minigrad as mg
from lm.models.base import LayerOptions, Logits, SequenceModel, State
from lm.options import option

# Each cell's layer, and how many blocks of weights it has.
CELLS: dict[str, tuple[Any, int]] = {
    "rnn": (mg.nn.RNN, 1),
    "gru": (mg.nn.GRU, 3),
    "lstm": (mg.nn.LSTM, 4),
}


@dataclass(frozen=True)
class RecurrentOptions(LayerOptions):
    locked_dropout: bool = option(False, "drop the same units at every time in a piece of text")


def stack(cell: str, options: LayerOptions) -> list[Any]:
    """Layers of one cell, of which the first reads embeddings and each other the one below."""
    layer, _ = CELLS[cell]
    sizes = pairwise([options.dim, *options.each("hidden")])
    return [layer(n_in, hidden, bias=options.bias) for n_in, hidden in sizes]


def stack_size(cell: str, options: LayerOptions) -> int:
    _, blocks = CELLS[cell]
    sizes = pairwise([options.dim, *options.each("hidden")])
    return sum(blocks * (n_in + hidden + 1) * hidden for n_in, hidden in sizes)


class Recurrent(SequenceModel):
    """y_t = softmax(b + h_t W_o). Layer l reads layer l - 1 at t and itself at t - 1; h_0 = 0."""

    cell: ClassVar[str]
    Options = RecurrentOptions

    def build(self) -> None:
        self.add_embeddings()
        self.stack = stack(self.cell, self.options)
        self.add_output(self.options.hidden[-1])

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[Logits, State]:
        state = list(state or [None] * len(self.stack))
        h = self.embed(ids)
        for depth, layer in enumerate(self.stack):
            h, state[depth] = layer(self.drop(h) if depth else h, state[depth])
        return self.output(h), state

    def size(self) -> int:
        ends = self.V * (self.options.dim + 1) + self.options.hidden[-1] * self.outputs
        return ends + stack_size(self.cell, self.options)


class RNN(Recurrent):
    name = cell = "rnn"
    equation = "h_t = tanh(W x_t + U h_{t-1}), y_t = softmax(W_o h_t)"


class GRU(Recurrent):
    name = cell = "gru"
    equation = (
        "z = σ(W_z x + U_z h), r = σ(W_r x + U_r h), h̃ = tanh(W x + r ∘ U h), "
        "h ← z ∘ h + (1 - z) ∘ h̃"
    )


class LSTM(Recurrent):
    name = cell = "lstm"
    equation = "i, f, o = σ(W x + U h), g = tanh(W_g x + U_g h), c ← f ∘ c + i ∘ g, h = o ∘ tanh(c)"
