"""Initialisers. Each fills a weight in place, and returns it.

A weight is (in, out), or (width, in, out) for a convolution. A gated cell stacks a matrix for each
gate, so give it those one at a time: `for W in cell.W: xavier_uniform(W)`.
"""

import math
from typing import Any

import numpy as np

from minigrad.core.creation import rand, randn
from minigrad.core.modes import no_grad
from minigrad.core.sizing import sizing
from minigrad.core.tensors import Tensor


def constant(w: Tensor, value: Any) -> Tensor:
    if not sizing.get():  # or it has no memory to fill
        with no_grad():
            w[...] = value
    return w


def uniform(w: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    return constant(w, low + (high - low) * rand(w.shape, dtype=w.dtype, device="cpu").array)


def normal(w: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return constant(w, mean + std * randn(w.shape, dtype=w.dtype, device="cpu").array)


def xavier_normal(w: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot and Bengio (2010): variance 2 / (fan_in + fan_out), to suit both passes."""
    return normal(w, std=gain * math.sqrt(2 / sum(_fans(w))))


def xavier_uniform(w: Tensor, gain: float = 1.0) -> Tensor:
    """The same variance. That of the uniform distribution within ±a is a² / 3."""
    bound = gain * math.sqrt(6 / sum(_fans(w)))
    return uniform(w, -bound, bound)


def kaiming_normal(w: Tensor, gain: float = math.sqrt(2)) -> Tensor:
    """He et al. (2015): variance 2 / fan_in, since a relu zeroes half of its inputs."""
    return normal(w, std=gain / math.sqrt(_fans(w)[0]))


def kaiming_uniform(w: Tensor, gain: float = math.sqrt(2)) -> Tensor:
    bound = gain * math.sqrt(3 / _fans(w)[0])
    return uniform(w, -bound, bound)


def orthogonal(w: Tensor, gain: float = 1.0) -> Tensor:
    """Saxe et al. (2014): orthonormal rows or columns, whichever are fewer, so norms are kept."""
    rows, columns = _fans(w)[0], w.shape[-1]
    if sizing.get():
        return w
    Q, R = np.linalg.qr(randn(max(rows, columns), min(rows, columns), dtype=float).numpy())
    Q = Q * np.sign(np.diag(R))  # which makes every such matrix equally likely
    return constant(w, gain * (Q if rows >= columns else Q.T).reshape(w.shape))


def _fans(w: Tensor) -> tuple[int, int]:
    """How many inputs each output has, and how many outputs each input."""
    if w.ndim < 2:
        raise ValueError(f"this initialiser needs a matrix (in, out), not the shape {w.shape}")
    width = math.prod(w.shape[:-2])
    return width * w.shape[-2], width * w.shape[-1]
