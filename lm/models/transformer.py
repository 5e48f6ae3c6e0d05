"""A small causal pre-norm transformer.

Positions enter as a penalty on distance (ALiBi; Press et al., 2022), and each layer attends to the
last `span` positions. So a position's keys and values never change once made: they are kept in
a KV cache, and a stream of any length is read once, with no window to slide and recompute.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import EmbeddingOptions, SequenceModel, Settings, State, Task
from lm.models.base.hyperparameters import MAX_HISTORY
from lm.models.base.layers import cache_mask, weights, with_cache
from lm.options import option


@dataclass(frozen=True)
class TransformerOptions(EmbeddingOptions):
    layers: int = option(2, "number of layers", minimum=1, maximum=100)
    heads: int | None = option(
        None, "attention heads (default: 4, or fewer to divide --dim)", minimum=1
    )
    hidden: int | None = option(None, "units in a feed-forward part (default: 4 d)", minimum=1)
    span: int = option(64, "positions that a layer attends to", minimum=1, maximum=MAX_HISTORY)

    def __post_init__(self) -> None:
        super().__post_init__()
        heads = self.heads or math.gcd(self.dim, 4)
        if self.dim % heads:
            raise UserError(f"--dim {self.dim} must be a multiple of --heads {heads}")
        object.__setattr__(self, "heads", heads)
        object.__setattr__(self, "hidden", self.hidden or 4 * self.dim)


def alibi(heads: int, span: int, time: int, keys: int, dtype: Any, device: str) -> mg.Tensor:
    """B (heads, time, keys): -slope × distance, and -inf for the future and beyond the span."""
    distance = np.arange(keys - time, keys)[:, None] - np.arange(keys)
    slopes = 256.0 ** (-np.arange(heads) / heads)[:, None, None]
    B = np.where((distance >= 0) & (distance < span), -slopes * distance, -np.inf)
    return mg.tensor(B, dtype=dtype, device=device)


class Attention(mg.nn.Module):
    """softmax(Q Kᵀ / √k + B) V in each head of size k; the heads are concatenated and projected."""

    def __init__(self, dim: int, heads: int, span: int) -> None:
        self.heads, self.span = heads, span
        self.W_q, self.W_k, self.W_v, self.W_a = (weights(dim, dim) for _ in range(4))

    def forward(self, x: mg.Tensor, B: mg.Tensor, cache: State) -> tuple[mg.Tensor, State]:
        cached_keys, cached_values = cache or (None, None)
        keys, cached_keys = with_cache(cached_keys, x @ self.W_k, self.span - 1)
        values, cached_values = with_cache(cached_values, x @ self.W_v, self.span - 1)
        Q, K, V = self.split(x @ self.W_q, "Q"), self.split(keys, "K"), self.split(values, "V")
        attended = mg.softmax(Q / math.sqrt(Q.shape[-1]) @ K.swapaxes(2, 3) + B) @ V
        return attended.swapaxes(1, 2).reshape(x.shape) @ self.W_a, (cached_keys, cached_values)

    def split(self, x: mg.Tensor, name: str) -> mg.Tensor:
        """From (batch, time, d) to (batch, heads, time, k)."""
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2).named(name)


class Block(mg.nn.Module):
    """x ← x + attend(norm(x)), then x ← x + down(relu(up(norm(x))))."""

    def __init__(self, options: Any) -> None:
        dim, bias = options.dim, options.bias
        self.norms = [mg.nn.LayerNorm(dim, bias=bias) for _ in range(2)]
        self.attend = Attention(dim, options.heads, options.span)
        self.up = mg.nn.Linear(dim, options.hidden, bias=bias)
        self.down = mg.nn.Linear(options.hidden, dim, bias=bias)
        self.drop = mg.nn.Dropout(options.dropout)

    def forward(self, x: mg.Tensor, B: mg.Tensor, cache: State) -> tuple[mg.Tensor, State]:
        attended, cache = self.attend(self.norms[0](x), B, cache)
        x = x + self.drop(attended)
        return x + self.drop(self.down(mg.relu(self.up(self.norms[1](x))))), cache


class Transformer(SequenceModel):
    name = "transformer"
    equation = "x ← x + attend(norm(x)), x ← x + feedforward(norm(x)), softmax(b + norm(x) W_o)"
    Options = TransformerOptions

    def build(self) -> None:
        self.add_embeddings()
        self.layers = [Block(self.options) for _ in range(self.options.layers)]
        self.norm = mg.nn.LayerNorm(self.options.dim, bias=self.options.bias)
        self.add_output(self.options.dim)

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[mg.Tensor, State]:
        """The state is each layer's KV cache, and then the mask that they share."""
        caches = list(state or [None] * (len(self.layers) + 1))
        heads, span = self.options.heads, self.options.span
        x = self.embed(ids)  # (batch, time, d)
        mask, caches[-1] = cache_mask(caches[-1], x, span - 1)
        B = alibi(heads, span, x.shape[1], mask.shape[1], x.dtype, x.device)
        if state:  # nothing attends to the padding in a cache
            B = mg.where(mask.reshape(len(x), 1, 1, -1) > 0, B, -np.inf)
        for depth, block in enumerate(self.layers):
            x, caches[depth] = block(x, B, caches[depth])
        return self.output(self.norm(x).named("h")), caches

    def receptive_field(self) -> int:
        return 1 + self.options.layers * (self.options.span - 1)

    def step_memory(self, rows: int, length: int) -> int:
        options = self.options
        scores = options.layers * options.heads * rows * length * (length + options.span)
        return super().step_memory(rows, length) + 16 * scores

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        if task.words:
            return {"dim": min(task.width, 128), "layers": 2, "tie": True, "span": 32}
        return task.embeddings | {"dim": 32 + task.width // 2, "layers": 3, "span": 48}
