"""The network of Bengio et al. (2003): the log-bilinear model and the feed-forward one, added.

    logits = b + x A + tanh(u + x T) W

x is the concatenated embeddings of the history, so a sum over it, Σ_j m_{h_j} T_j, is the one
product x T. There are Vd + V + (n-1)dV + VH + H + (n-1)dH parameters, in M, b, A, W, u and T.
"""

from dataclasses import dataclass

import numpy as np

import minigrad as mg
from lm.models.base import Settings, Task, WindowModel
from lm.models.base.layers import activation, preactivations, weights, with_activation
from lm.models.feedforward import FeedForward, FeedForwardOptions
from lm.options import option


@dataclass(frozen=True)
class BengioOptions(FeedForwardOptions):
    direct: bool = option(True, "connect the embeddings straight to the output, through A")


class Bengio(WindowModel):
    name = "bengio"
    equation = "softmax(b + Σ_j m_{h_j} A_j + tanh(u + Σ_j m_{h_j} T_j) W)"
    Options = BengioOptions

    def build(self) -> None:
        options = self.options
        (n_in, H, f), *deeper = options.each_layer()
        self.add_embeddings()
        self.T = weights(n_in, preactivations(H, f))
        self.u = self.new_bias(preactivations(H, f))
        self.f = activation(f)  # mg.tanh, unless --activation names another
        self.deeper = [with_activation(mg.nn.Linear, *each, bias=options.bias) for each in deeper]
        self.A = weights(n_in, self.outputs) if options.direct else None
        self.W = weights(options.hidden[-1], self.outputs)
        self.b = self.new_bias(self.V)

    def forward(self, history: np.ndarray) -> mg.Tensor:
        x = self.embed(history).reshape(len(history), -1).named("x")  # (batch, (n - 1) d)
        h = self.f(mg.affine(x, self.T, self.u)).named("h")  # tanh(u + x T)
        for linear, f in self.deeper:  # the paper has none; --layers adds them
            h = f(linear(self.drop(h))).named("h")
        y = self.drop(h) @ self.W
        return self.to_logits(y if self.A is None else x @ self.A + y)  # b + x A + h W

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        if not task.words:
            return FeedForward.default_options(task)
        d = min(task.width, 128) // 2
        return {"order": 5, "dim": d, "hidden": d}
