"""Cross-entropy: the negative log-probability that a softmax gives to the right class."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, raw
from minigrad.core.fusion import composite
from minigrad.core.indexing import checked_ids
from minigrad.core.traits import Traits
from minigrad.ops.activations import log_softmax
from minigrad.ops.elementwise import where
from minigrad.ops.layers import affine
from minigrad.ops.reductions import mean, sum


def cross_entropy(logits: Array, targets: Any, reduction: str = "mean") -> Array:
    """-log softmax(logits)[target], for logits (..., V) and integer targets (...).

    The reduction is "mean", "sum", or "none" for a loss in the shape of the targets.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(
            f'cross_entropy: the reduction is "mean", "sum" or "none", not {reduction!r}'
        )
    if not logits.shape:
        raise ValueError("cross_entropy: the logits are a single number, with no axis of classes")
    targets = checked_ids(targets, logits.shape[-1], "cross_entropy: the targets")
    if targets.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy: logits {logits.shape} need targets {logits.shape[:-1]}, "
            f"not {targets.shape}"
        )
    if reduction == "mean" and not targets.size:
        raise ValueError("cross_entropy: there are no targets to take the mean over")
    return _cross_entropy(logits, targets, reduction)


@Traits(title="cross-entropy", stepwise=["logits", "targets"], ids="targets")
@composite
def _cross_entropy(logits: Array, targets: Array, reduction: str) -> Array:
    """y = −Σ log(softmax(logits))[targets] / n

    ∂L/∂logits = g · (softmax(logits) − onehot(targets)) / n
    """
    targets = backend.copy_to(raw(targets), backend.device_of(raw(logits)), np.int32)
    one_hot = targets[..., None] == backend.xp(targets).arange(logits.shape[-1], dtype=np.int32)
    losses = -sum(where(one_hot, log_softmax(logits), 0), axis=-1)
    return losses if reduction == "none" else mean(losses) if reduction == "mean" else sum(losses)


def affine_cross_entropy(
    x: Array, W: Array, b: Array, targets: Any, reduction: str = "mean"
) -> Array:
    """cross_entropy(x @ W + b, targets). Lists `[x, h], [A, W]` mean x @ A + h @ W + b."""
    (x, W), *others = zip(x, W, strict=True) if isinstance(x, list | tuple) else [(x, W)]
    logits = affine(x, W, b)
    for x, W in others:
        logits = logits + x @ W
    return cross_entropy(logits, targets, reduction)
