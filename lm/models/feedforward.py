"""The feed-forward network: hidden layers between the embeddings of the history and the output."""

from dataclasses import dataclass

import numpy as np

import minigrad as mg
from lm.models.base import LayerOptions, Settings, Task, WindowModel, WindowOptions
from lm.models.base.layers import ACTIVATIONS, with_activation
from lm.options import option


@dataclass(frozen=True)
class FeedForwardOptions(LayerOptions, WindowOptions):
    activation: tuple[str, ...] = option(("tanh",), "f; or one a layer", choices=ACTIVATIONS)

    def each_layer(self) -> list[tuple[int, int, str]]:
        """Each hidden layer's inputs, units and activation."""
        units = self.each("hidden")
        inputs = [(self.order - 1) * self.dim, *units[:-1]]
        return list(zip(inputs, units, self.each("activation"), strict=True))


class FeedForward(WindowModel):
    """Order 2 is the bigram network; with several layers, it is the deep one."""

    name = "feedforward"
    equation = "softmax(b + f(b₁ + x W₁) W_o), x the concatenated embeddings of the history"
    Options = FeedForwardOptions

    def build(self) -> None:
        self.add_embeddings()
        self.layers = [
            with_activation(mg.nn.Linear, n_in, units, f, bias=self.options.bias)
            for n_in, units, f in self.options.each_layer()
        ]
        self.add_output(self.options.hidden[-1])

    def forward(self, history: np.ndarray) -> mg.Tensor:
        h = self.embed(history).reshape(len(history), -1).named("x")  # (batch, (n - 1) d)
        for depth, (linear, f) in enumerate(self.layers):
            h = f(linear(self.drop(h) if depth else h)).named("h")  # `embed` has its own dropout
        return self.output(h)

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        d = task.width
        if not task.words:
            return task.embeddings | {"order": 10, "dim": 24, "hidden": 4 * d}
        window = {"order": 5 if task.size < 300_000 else 8, "dim": min(d, 128)}
        return task.embeddings | window | {"hidden": 3 * d // 2, "activation": "relu"}
