"""The log-bilinear model: logistic regression on the embeddings of the history."""

import numpy as np

import minigrad as mg
from lm.models.base import Settings, Task, WindowModel
from lm.models.base.layers import weights


class LogBilinear(WindowModel):
    """With x the concatenated embeddings, and the A_j stacked in A, Σ_j m_{h_j} A_j is x A."""

    name = "logbilinear"
    equation = "softmax(b + Σ_j m_{h_j} A_j)"

    def build(self) -> None:
        self.add_embeddings()
        self.A = weights(self.window * self.options.dim, self.outputs)
        self.b = self.new_bias(self.V)

    def forward(self, history: np.ndarray) -> mg.Tensor:
        x = self.embed(history).reshape(len(history), -1).named("x")  # (batch, (n - 1) d)
        return self.to_logits(x @ self.A)  # adds b

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        if not task.words:
            return task.embeddings | {"order": 8, "dim": 32}
        return task.embeddings | {"order": 5 if task.size < 300_000 else 8, "dim": task.width // 2}
