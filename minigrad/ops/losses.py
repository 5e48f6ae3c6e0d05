"""Cross-entropy: the negative log-probability that a softmax or a sigmoid gives to the truth."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, raw
from minigrad.core.fusion import composite
from minigrad.core.indexing import checked_ids
from minigrad.core.tensors import Tensor
from minigrad.core.traits import Traits
from minigrad.ops.activations import log_softmax
from minigrad.ops.elementwise import where
from minigrad.ops.layers import affine
from minigrad.ops.logarithms import logsigmoid
from minigrad.ops.reductions import as_floats, mean, sum


def cross_entropy(
    logits: Array,
    targets: Any,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Array:
    """-log softmax(logits)[target], for logits (..., V) and integer targets (...).

    The reduction is "mean", "sum", or "none" for a loss in the shape of the targets. A target that
    equals `ignore_index` has no loss, and doesn't count in the mean. Label smoothing takes that
    share of the target's probability, and spreads it evenly over all V classes.
    """
    _check_reduction("cross_entropy", reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie between 0 and 1, not {label_smoothing}")
    counted = None
    if ignore_index is not None:
        targets = backend.copy_to(raw(targets), "cpu")
        counted = targets != ignore_index
        targets = targets * counted  # any class will do for the others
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
    if counted is None and not label_smoothing:
        return _cross_entropy(logits, targets, reduction)
    losses = _cross_entropy(logits, targets, "none")
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * mean(log_softmax(logits), -1)
    return _reduced(losses, reduction, counted)


def _check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'{name}: the reduction is "mean", "sum" or "none", not {reduction!r}')


def _reduced(losses: Array, reduction: str, counted: Array = None) -> Array:
    """If only some are counted, the others become 0. So does a mean over none."""
    if counted is not None:
        losses = where(counted, losses, 0)
        if reduction == "mean":
            count = np.maximum(counted.sum(keepdims=True), 1).astype(losses.dtype)
            return sum(losses) / count.reshape(())
    return losses if reduction == "none" else mean(losses) if reduction == "mean" else sum(losses)


@Traits(title="cross-entropy", stepwise=["logits", "targets"], ids="targets")
@composite
def _cross_entropy(logits: Array, targets: Array, reduction: str) -> Array:
    """y = −Σ log(softmax(logits))[targets] / n

    ∂L/∂logits = g · (softmax(logits) − onehot(targets)) / n
    """
    targets = backend.copy_to(raw(targets), backend.device_of(raw(logits)), np.int32)
    one_hot = targets[..., None] == backend.xp(targets).arange(logits.shape[-1], dtype=np.int32)
    return _reduced(-sum(where(one_hot, log_softmax(logits), 0), axis=-1), reduction)


def affine_cross_entropy(
    x: Array, W: Array, b: Array, targets: Any, reduction: str = "mean", **options: Any
) -> Array:
    """cross_entropy(x @ W + b, targets). Lists `[x, h], [A, W]` mean x @ A + h @ W + b."""
    (x, W), *others = zip(x, W, strict=True) if isinstance(x, list | tuple) else [(x, W)]
    logits = affine(x, W, b)
    for x, W in others:
        logits = logits + x @ W
    return cross_entropy(logits, targets, reduction, **options)


def binary_cross_entropy_with_logits(logits: Array, targets: Any, reduction: str = "mean") -> Array:
    """-t log σ(z) - (1 - t) log σ(-z), for logits z and targets t between 0 and 1."""
    _check_reduction("binary_cross_entropy_with_logits", reduction)
    if np.shape(targets) != logits.shape:
        raise ValueError(
            f"binary_cross_entropy_with_logits: logits {logits.shape} need targets of that shape, "
            f"not {np.shape(targets)}"
        )
    logits = as_floats(logits)
    if not isinstance(targets, Tensor):
        targets = backend.copy_to(targets, backend.device_of(raw(logits)))
    t = targets.astype(logits.dtype)
    if ((raw(t) < 0) | (raw(t) > 1)).any():
        raise ValueError("binary_cross_entropy_with_logits: the targets must lie between 0 and 1")
    return _reduced(-(logsigmoid(logits) * t + logsigmoid(-logits) * (1 - t)), reduction)
