"""A causal pre-norm transformer. Keys and values are made once, and kept in a KV cache.

By default, positions enter as a penalty on distance (ALiBi; Press et al., 2022), and each layer
attends to the last `span` positions. A stream of any length is then read once.

With learned positions, as in GPT-2 (Radford et al., 2019), row t of P is added to the t-th
embedding. P has `span` rows, so a longer text is read in overlapping windows: see base/sliding.py.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import EmbeddingOptions, Settings, State, Task
from lm.models.base.hyperparameters import MAX_HISTORY
from lm.models.base.layers import (
    ACTIVATIONS,
    activation,
    cache_mask,
    preactivations,
    weights,
    with_cache,
)
from lm.models.base.sliding import SlidingModel, read_in_windows
from lm.options import option


@dataclass(frozen=True)
class TransformerOptions(EmbeddingOptions):
    layers: int = option(2, "number of layers", minimum=1, maximum=100)
    heads: int | None = option(
        None, "attention heads (default: 4, or fewer to divide --dim)", minimum=1
    )
    hidden: int | None = option(None, "units in a feed-forward part (default: 4 d)", minimum=1)
    span: int = option(64, "positions that a layer attends to", minimum=1, maximum=MAX_HISTORY)
    positions: str = option(
        "alibi", "a penalty on distance, or an embedding of each", choices=("alibi", "learned")
    )
    activation: str = option("relu", "f, in a feed-forward part", choices=ACTIVATIONS)
    attention_bias: bool = option(False, "give attention's projections biases, as GPT-2 does")

    def __post_init__(self) -> None:
        super().__post_init__()
        heads = self.heads or math.gcd(self.dim, 4)
        if self.dim % heads:
            raise UserError(f"--dim {self.dim} must be a multiple of --heads {heads}")
        if self.positions == "learned" and self.span < 2:
            raise UserError("--positions learned needs a --span of at least 2")
        object.__setattr__(self, "heads", heads)
        object.__setattr__(self, "hidden", self.hidden or 4 * self.dim)


def alibi(heads: int, span: int, time: int, keys: int, dtype: Any, device: str) -> mg.Tensor:
    """B (heads, time, keys): -slope × distance, and -inf for the future and beyond the span."""
    distance = np.arange(keys - time, keys)[:, None] - np.arange(keys)
    slopes = 256.0 ** (-np.arange(heads) / heads)[:, None, None]
    B = np.where((distance >= 0) & (distance < span), -slopes * distance, -np.inf)
    return mg.tensor(B, dtype=dtype, device=device)


def causal_mask(time: int, keys: int, dtype: Any, device: str) -> mg.Tensor:
    """B (time, keys): 0, and -inf for the future."""
    distance = np.arange(keys - time, keys)[:, None] - np.arange(keys)
    return mg.tensor(np.where(distance >= 0, 0, -np.inf), dtype=dtype, device=device)


def project(x: mg.Tensor, W: mg.Tensor, b: mg.Tensor | None) -> mg.Tensor:
    return x @ W if b is None else mg.affine(x, W, b)


class Attention(mg.nn.Module):
    """softmax(Q Kᵀ / √k + B) V in each head of size k; the heads are concatenated and projected."""

    def __init__(self, dim: int, heads: int, cached: int | None, bias: bool) -> None:
        self.heads, self.cached = heads, cached  # how many positions the cache keeps; None for all
        self.W_q, self.W_k, self.W_v, self.W_a = (weights(dim, dim) for _ in range(4))
        # The keys need no bias: it would add the same to all of a query's scores.
        biases = (mg.nn.Parameter(mg.zeros(dim)) if bias else None for _ in range(3))
        self.b_q, self.b_v, self.b_a = biases

    def forward(self, x: mg.Tensor, B: mg.Tensor, cache: State) -> tuple[mg.Tensor, State]:
        cached_keys, cached_values = cache or (None, None)
        keys, cached_keys = with_cache(cached_keys, x @ self.W_k, self.cached)
        values, cached_values = with_cache(
            cached_values, project(x, self.W_v, self.b_v), self.cached
        )
        queries = project(x, self.W_q, self.b_q)
        Q, K, V = self.split(queries, "Q"), self.split(keys, "K"), self.split(values, "V")
        attended = mg.softmax(Q / math.sqrt(Q.shape[-1]) @ K.swapaxes(2, 3) + B) @ V
        concatenated = attended.swapaxes(1, 2).reshape(x.shape)
        return project(concatenated, self.W_a, self.b_a), (cached_keys, cached_values)

    def split(self, x: mg.Tensor, name: str) -> mg.Tensor:
        """From (batch, time, d) to (batch, heads, time, k)."""
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2).named(name)


class Block(mg.nn.Module):
    """x ← x + attend(norm(x)), then x ← x + down(f(up(norm(x))))."""

    def __init__(self, options: Any) -> None:
        dim, bias = options.dim, options.bias
        self.norms = [mg.nn.LayerNorm(dim, bias=bias) for _ in range(2)]
        cached = options.span - 1 if options.positions == "alibi" else None
        self.attend = Attention(dim, options.heads, cached, bias and options.attention_bias)
        self.up = mg.nn.Linear(dim, preactivations(options.hidden, options.activation), bias=bias)
        self.f = activation(options.activation)
        self.down = mg.nn.Linear(options.hidden, dim, bias=bias)
        self.drop = mg.nn.Dropout(options.dropout)

    def forward(self, x: mg.Tensor, B: mg.Tensor, cache: State) -> tuple[mg.Tensor, State]:
        attended, cache = self.attend(self.norms[0](x), B, cache)
        x = x + self.drop(attended)
        return x + self.drop(self.down(self.f(self.up(self.norms[1](x))))), cache


class Transformer(SlidingModel):
    name = "transformer"
    equation = "x ← x + attend(norm(x)), x ← x + feedforward(norm(x)), softmax(b + norm(x) W_o)"
    Options = TransformerOptions

    def build(self) -> None:
        options = self.options
        self.add_embeddings()
        if options.positions == "learned":
            self.P = mg.nn.Parameter(options.init_scale * mg.randn(options.span, options.dim))
        self.layers = [Block(options) for _ in range(options.layers)]
        self.norm = mg.nn.LayerNorm(options.dim, bias=options.bias)
        self.add_output(options.dim)

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[mg.Tensor, State]:
        x = self.embed(ids)  # (batch, time, d)
        if self.options.positions == "alibi":
            x, state = self.with_alibi(x, state)
        else:
            x, state = read_in_windows(self.with_positions, x, state, self.options.span)
        return self.output(self.norm(x).named("h")), state

    def with_alibi(self, x: mg.Tensor, state: State) -> tuple[mg.Tensor, State]:
        """The state is each layer's KV cache, and then the mask that they share."""
        *caches, cached_mask = state or [None] * (len(self.layers) + 1)
        heads, span = self.options.heads, self.options.span
        mask, cached_mask = cache_mask(cached_mask, x, span - 1)
        B = alibi(heads, span, x.shape[1], mask.shape[1], x.dtype, x.device)
        if state:  # nothing attends to the padding in a cache
            B = mg.where(mask.reshape(len(x), 1, 1, -1) > 0, B, -np.inf)
        x, caches = self.through_layers(x, B, caches)
        return x, [*caches, cached_mask]

    def with_positions(self, x: mg.Tensor, caches: State) -> tuple[mg.Tensor, State]:
        """Read on within one window. The caches hold all of its earlier positions."""
        first, time = caches[0][0].shape[1] if caches else 0, x.shape[1]
        B = causal_mask(time, first + time, x.dtype, x.device)
        return self.through_layers(x + self.P[first : first + time], B, caches)

    def through_layers(self, x: mg.Tensor, B: mg.Tensor, caches: State) -> tuple[mg.Tensor, State]:
        caches = list(caches or [None] * len(self.layers))
        for depth, block in enumerate(self.layers):
            x, caches[depth] = block(x, B, caches[depth])
        return x, caches

    def context_limit(self) -> int | None:
        return self.options.span if self.options.positions == "learned" else None

    def receptive_field(self) -> int | None:
        """With learned positions, even the first token matters: windows are counted from it."""
        return None if self.context_limit() else 1 + self.options.layers * (self.options.span - 1)

    def step_memory(self, rows: int, length: int) -> int:
        options = self.options
        scores = options.layers * options.heads * rows * length * (length + options.span)
        return super().step_memory(rows, length) + 16 * scores

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        if task.words:
            return {"dim": min(task.width, 128), "layers": 2, "tie": True, "span": 32}
        return task.embeddings | {"dim": 32 + task.width // 2, "layers": 3, "span": 48}
