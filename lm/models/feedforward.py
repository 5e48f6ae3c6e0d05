"""Three networks over x = [m_{h_1}, …, m_{h_{n-1}}], the joined embeddings of the history.

A sum over the history, Σ_j m_{h_j} A_j, is the one product x A, with the A_j stacked in A.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import minigrad as mg
from lm.models.base import (
    ACTIVATIONS,
    Activation,
    LayerOptions,
    Logits,
    WindowModel,
    WindowOptions,
    weights,
)
from lm.options import option


@dataclass(frozen=True)
class FeedForwardOptions(LayerOptions, WindowOptions):
    activation: tuple[str, ...] = option(("tanh",), "f; or one a layer", choices=ACTIVATIONS)


@dataclass(frozen=True)
class BengioOptions(FeedForwardOptions):
    direct: bool = option(True, "connect the embeddings straight to the output, through A")


class Joined(WindowModel):
    """What the three share."""

    @property
    def x_size(self) -> int:
        return self.window * self.options.dim

    def join(self, history: np.ndarray) -> mg.Tensor:
        """x (batch, (n - 1) d)."""
        return self.embed(history).reshape(len(history), self.x_size).named("x")

    def size(self) -> int:
        return self.V * (self.options.dim + 1)


class LogBilinear(Joined):
    """Logistic regression on embeddings. Tied, x A is a predicted embedding, scored against M."""

    name = "logbilinear"
    equation = "softmax(b + Σ_j m_{h_j} A_j)"

    def build(self) -> None:
        self.add_embeddings()
        self.A = weights(self.x_size, self.outputs)
        self.b = self.new_bias(self.V)

    def forward(self, history: np.ndarray) -> Logits:
        return self.affine([self.join(history)], [self.A])

    def size(self) -> int:
        return super().size() + self.x_size * self.outputs


class Hidden(mg.nn.Module):
    """f(u + x T)."""

    def __init__(self, n_in: int, units: int, activation: str, bias: bool) -> None:
        n_out = Activation.inputs(activation, units)
        self.T = weights(n_in, n_out)
        self.u = mg.nn.Parameter(mg.zeros(n_out)) if bias else None
        self.f = Activation(activation)

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        return self.f(mg.affine(x, self.T, self.u)).named("h")


class FeedForward(Joined):
    """Order 2 is the bigram network; with several layers, it is the deep one."""

    name = "feedforward"
    equation = "softmax(b + f(u + x T) W_o), x the joined embeddings of the history"
    Options = FeedForwardOptions

    def build(self) -> None:
        self.add_embeddings()
        self.add_layers()
        self.add_output(self.options.hidden[-1])

    def add_layers(self) -> None:
        sizes = pairwise([self.x_size, *self.options.each("hidden")])
        self.layers = [
            Hidden(n_in, units, activation, self.options.bias)
            for (n_in, units), activation in zip(
                sizes, self.options.each("activation"), strict=True
            )
        ]

    def hidden(self, x: mg.Tensor) -> mg.Tensor:
        h = self.layers[0](x)
        for layer in self.layers[1:]:
            h = layer(self.drop(h))
        return h

    def forward(self, history: np.ndarray) -> Logits:
        return self.output(self.hidden(self.join(history)))

    def size(self) -> int:
        hidden = self.options.each("hidden")
        layers = sum((n_in + 1) * units for n_in, units in pairwise([self.x_size, *hidden]))
        return super().size() + layers + hidden[-1] * self.outputs


class Bengio(FeedForward):
    """Bengio et al. (2003): the log-bilinear model and the feed-forward one, added.

    It has Vd + V + (n-1)dV + VH + H + (n-1)dH parameters, in M, b, A, W, u and T.
    """

    name = "bengio"
    equation = "softmax(b + Σ_j m_{h_j} A_j + tanh(u + Σ_j m_{h_j} T_j) W)"
    Options = BengioOptions

    def build(self) -> None:
        self.add_embeddings()
        self.add_layers()
        self.A = weights(self.x_size, self.outputs) if self.options.direct else None
        self.W = weights(self.options.hidden[-1], self.outputs)
        self.b = self.new_bias(self.V)

    def forward(self, history: np.ndarray) -> Logits:
        x = self.join(history)
        h = self.drop(self.hidden(x))
        return (
            self.affine([h], [self.W]) if self.A is None else self.affine([x, h], [self.A, self.W])
        )

    def size(self) -> int:
        return super().size() + self.options.direct * self.x_size * self.outputs
