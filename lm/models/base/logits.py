"""A model's scores for the next token, and the loss and probabilities that follow from them."""

from typing import NamedTuple

import numpy as np

import minigrad as mg


class Affine(NamedTuple):
    """The logits b + Σ_i x_i W_i, not yet multiplied out.

    They are V numbers a position, by far the largest array of a step. Handed over as parts, they
    are made a block at a time inside the loss, and only for the positions that count.
    """

    x: list[mg.Tensor]
    W: list[mg.Tensor]
    b: mg.Tensor | None


Logits = mg.Tensor | Affine  # (..., V)


def take(x: mg.Tensor, positions: np.ndarray) -> mg.Tensor:
    """The vectors (n, channels) of x (batch, time, channels) at positions `row × time + t`."""
    return x.reshape(-1, x.shape[-1])[positions]


def pick(logits: Logits, scored: np.ndarray) -> Logits:
    """The logits (n, V) of the positions that are True in `scored` (batch, time)."""
    positions = np.flatnonzero(scored)
    if isinstance(logits, Affine):
        return Affine([take(x, positions) for x in logits.x], logits.W, logits.b)
    return take(logits, positions)


def cross_entropy(logits: Logits, targets: np.ndarray, reduction: str) -> mg.Tensor:
    """-log softmax(logits)[target]: the "mean", the "sum", or with "none" each of them."""
    if isinstance(logits, Affine):
        return mg.affine_cross_entropy(*logits, targets, reduction=reduction)
    return mg.cross_entropy(logits, targets, reduction=reduction)


def log_distribution(logits: Logits) -> np.ndarray:
    """log softmax(logits), on the host."""
    if isinstance(logits, Affine):
        xs, Ws, b = logits
        logits = sum(map(mg.affine, xs[1:], Ws[1:]), start=mg.affine(xs[0], Ws[0], b))
    return mg.log_softmax(logits).numpy()
