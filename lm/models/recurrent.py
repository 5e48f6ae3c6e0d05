"""Recurrent language models. The cells and their stacking are minigrad's: see mg.nn.RNN."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import minigrad as mg
from lm.models.base import LayerOptions, SequenceModel, Settings, State, Task
from lm.options import option


@dataclass(frozen=True)
class RecurrentOptions(LayerOptions):
    locked_dropout: bool = option(False, "drop the same units at every time in a piece of text")
    weight_dropout: float = option(
        0.0, "share of the recurrent weights U dropped in a step (DropConnect)", minimum=0, below=1
    )


class RNN(SequenceModel):
    """Layer l reads layer l - 1 at time t and itself at t - 1, from h_0 = 0."""

    name = "rnn"
    equation = "h_t = tanh(W x_t + U h_{t-1}), y_t = softmax(W_o h_t)"
    Options = RecurrentOptions
    Layers: ClassVar[Any] = mg.nn.RNN

    def build(self) -> None:
        options = self.options
        self.add_embeddings()
        self.rnn = self.Layers(
            options.dim,
            options.each("hidden"),
            bias=options.bias,
            dropout=options.dropout,
            locked_dropout=options.locked_dropout,
            weight_dropout=options.weight_dropout,
        )
        self.add_output(options.hidden[-1])

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[mg.Tensor, State]:
        h, state = self.rnn(self.embed(ids), state)  # the top layer's h at each time
        return self.output(h), state

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        d = task.width
        if task.words:
            return task.embeddings | {"dim": d, "hidden": d, "layers": 1}
        hidden = d if task.size < 500_000 else 192
        return task.embeddings | {"dim": 64, "hidden": hidden, "layers": 2}


class GRU(RNN):
    name = "gru"
    equation = (
        "z = σ(W_z x + U_z h), r = σ(W_r x + U_r h), h̃ = tanh(W x + r ∘ U h), "
        "h ← z ∘ h + (1 - z) ∘ h̃"
    )
    Layers = mg.nn.GRU

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        """Most of the work is the output's d × V. A smaller d pays for a wider layer, which helps
        a cell with gates if there is the text to train it."""
        large = task.words and task.size >= 300_000
        return RNN.default_options(task) | ({"dim": 192, "hidden": 384} if large else {})

    @classmethod
    def default_training(cls, task: Task, usual: Settings) -> Settings:
        """A cell with gates stays stable at a higher rate."""
        if task.words:
            return usual | {"lr": 0.004}
        return usual | {"lr": 0.008, "weight_decay": 0.1 if task.size < 500_000 else 0.2}


class LSTM(RNN):
    name = "lstm"
    equation = "i, f, o = σ(W x + U h), g = tanh(W_g x + U_g h), c ← f ∘ c + i ∘ g, h = o ∘ tanh(c)"
    Layers = mg.nn.LSTM
    default_options = GRU.default_options

    @classmethod
    def default_training(cls, task: Task, usual: Settings) -> Settings:
        """On words, it does best at a higher rate still."""
        return GRU.default_training(task, usual) | ({"lr": 0.006} if task.words else {})
