"""A small causal pre-norm transformer.

Positions enter as a penalty on distance (ALiBi; Press et al., 2022), and each layer attends to the
last `span` positions. So a position's keys and values never change once made: they are the state,
and a stream of any length is read once, with no window to slide and recompute.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import EmbeddingOptions, Logits, SequenceModel, State, extend, weights
from lm.models.base.options import MAX_HISTORY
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


@functools.lru_cache(maxsize=16)
def position_bias(
    heads: int, span: int, time: int, keys: int, dtype: Any, device: str
) -> mg.Tensor:
    """B (heads, time, keys): -slope × distance, and -inf for the future and beyond the span."""
    distance = np.arange(keys - time, keys)[:, None] - np.arange(keys)
    slopes = 256.0 ** (-np.arange(heads) / heads)[:, None, None]
    bias = np.where((distance >= 0) & (distance < span), -slopes * distance, -np.inf)
    return mg.tensor(bias.astype(dtype)).to(device)


class Attention(mg.nn.Module):
    """softmax(Q Kᵀ / √k + B) V in each head of size k; the heads are joined, then projected."""

    def __init__(self, dim: int, heads: int, span: int) -> None:
        self.heads, self.span = heads, span
        self.W_q, self.W_k, self.W_v, self.W_a = (weights(dim, dim) for _ in range(4))

    def forward(self, x: mg.Tensor, past: State) -> tuple[mg.Tensor, State]:
        past_keys, past_values = past or (None, None)
        keys, past_keys = extend(past_keys, mg.affine(x, self.W_k), keep=self.span - 1)
        values, past_values = extend(past_values, mg.affine(x, self.W_v), keep=self.span - 1)
        queries = mg.affine(x, self.W_q) / math.sqrt(x.shape[-1] // self.heads)
        Q, K, V = self.split(queries, "Q"), self.split(keys, "K"), self.split(values, "V")
        B = position_bias(self.heads, self.span, x.shape[1], keys.shape[1], x.dtype, x.device)
        attended = mg.softmax(Q @ mg.transpose(K, (0, 1, 3, 2)) + B) @ V
        joined = mg.transpose(attended, (0, 2, 1, 3)).reshape(x.shape)
        return mg.affine(joined, self.W_a), (past_keys, past_values)

    def split(self, x: mg.Tensor, name: str) -> mg.Tensor:
        """From (batch, time, d) to (batch, heads, time, k)."""
        return mg.transpose(x.reshape(*x.shape[:2], self.heads, -1), (0, 2, 1, 3)).named(name)


class Norm(mg.nn.Module):
    def __init__(self, dim: int, bias: bool) -> None:
        self.gain = mg.nn.Parameter(mg.ones(dim))
        self.u = mg.nn.Parameter(mg.zeros(dim)) if bias else None

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        return mg.layer_norm(x, self.gain, self.u)


class Block(mg.nn.Module):
    """x ← x + attend(norm(x)), then x ← x + down(relu(up(norm(x))))."""

    def __init__(self, options: Any) -> None:
        dim, bias = options.dim, options.bias
        self.norms = [Norm(dim, bias), Norm(dim, bias)]
        self.attend = Attention(dim, options.heads, options.span)
        self.up = mg.nn.Linear(dim, options.hidden, bias=bias)
        self.down = mg.nn.Linear(options.hidden, dim, bias=bias)
        self.drop = mg.nn.Dropout(options.dropout)

    def forward(self, x: mg.Tensor, past: State) -> tuple[mg.Tensor, State]:
        attended, past = self.attend(self.norms[0](x), past)
        x = x + self.drop(attended)
        return x + self.drop(self.down(mg.relu(self.up(self.norms[1](x))))), past


class Transformer(SequenceModel):
    name = "transformer"
    equation = "x ← x + attend(norm(x)), x ← x + feedforward(norm(x)), softmax(b + norm(x) W_o)"
    Options = TransformerOptions
    longest_piece = 128  # attention within a piece costs its length squared

    def build(self) -> None:
        self.add_embeddings()
        self.layers = [Block(self.options) for _ in range(self.options.layers)]
        self.norm = Norm(self.options.dim, self.options.bias)
        self.add_output(self.options.dim)

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[Logits, State]:
        state = list(state or [None] * len(self.layers))
        x = self.embed(ids)
        for depth, block in enumerate(self.layers):
            x, state[depth] = block(x, state[depth])
        return self.output(self.norm(x).named("h")), state

    def step_memory(self, rows: int, length: int) -> int:
        options = self.options
        scores = options.layers * options.heads * rows * length * (length + options.span)
        return super().step_memory(rows, length) + 16 * scores

    def size(self) -> int:
        d, options = self.options.dim, self.options
        block = 4 * d * d + (2 * d + 1) * options.hidden + 5 * d
        return self.V * (d + 1) + options.layers * block + d * self.outputs
