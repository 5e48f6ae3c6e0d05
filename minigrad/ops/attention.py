"""Attention: each query takes a mean of the values, weighted by how well it matches their keys."""

import math
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, raw
from minigrad.core.fusion import composite
from minigrad.core.tensors import Tensor
from minigrad.ops.activations import softmax
from minigrad.ops.elementwise import where


def attention(q: Array, k: Array, v: Array, mask: Any = None, causal: bool = False) -> Array:
    """q (..., queries, d), k (..., keys, d), v (..., keys, n) -> (..., queries, n)

    The mask broadcasts to (..., queries, keys). It is True where a query may attend, or it holds
    floats to add to the scores. With `causal`, the queries are the last positions of the keys, and
    none attends to a later one. A query with nothing to attend to gives zeros.
    """
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention needs q (..., queries, d), k (..., keys, d) and v (..., keys, n), "
            f"not {q.shape}, {k.shape} and {v.shape}"
        )
    B = None if mask is None else _as_scores(mask, q, k)
    if causal:
        xp, queries, keys = backend.xp(raw(q)), q.shape[-2], k.shape[-2]
        is_past = xp.arange(keys) <= xp.arange(keys - queries, keys)[:, None]
        B = _as_scores(is_past, q, k) if B is None else where(is_past, B, -math.inf)
    return _attention(q, k, v, B)


def _as_scores(mask: Any, q: Array, k: Array) -> Array:
    """What a mask adds to the scores: 0 for True, and -inf for False."""
    if not (isinstance(mask, Tensor) and mask.requires_grad):
        mask = backend.copy_to(raw(mask), backend.device_of(raw(q)))
    scores = (*np.broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
    if mask.ndim > len(scores) or any(n not in (1, size) for n, size in pairs):
        raise ValueError(f"attention: a mask {mask.shape} doesn't broadcast to the scores {scores}")
    if mask.dtype.kind not in "bf":
        raise TypeError(f"attention: the mask must hold booleans or floats, not {mask.dtype}")
    return (where(mask, 0, -math.inf) if mask.dtype.kind == "b" else mask).astype(q.dtype)


@composite
def _attention(q: Array, k: Array, v: Array, B: Array) -> Array:
    """y = A @ v, where A = softmax(q @ kᵀ / sqrt(d) + B)

    ∂L/∂q = s @ k / sqrt(d), where s = A · (g @ vᵀ − Σ(g · y))
    ∂L/∂k = sᵀ @ q / sqrt(d), where s = A · (g @ vᵀ − Σ(g · y))
    ∂L/∂v = Aᵀ @ g
    ∂L/∂B = A · (g @ vᵀ − Σ(g · y))
    """
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    if B is None:
        return softmax(scores) @ v
    attends = (raw(B) != -math.inf).any(axis=-1, keepdims=True)  # or the softmax would be 0 / 0
    return where(attends, softmax(scores + where(attends, B, 0)) @ v, 0)
