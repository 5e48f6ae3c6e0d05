"""The affine map, dropout and layer normalisation."""

import numpy as np

from minigrad.backend import Array, raw
from minigrad.core.acceleration import accelerated
from minigrad.core.fusion import composite
from minigrad.core.operation import primitive
from minigrad.core.random import random_bits
from minigrad.core.tensors import Tensor
from minigrad.core.traits import Traits
from minigrad.ops.arithmetic import as_rows, matmul
from minigrad.ops.elementwise import sqrt
from minigrad.ops.reductions import mean


@Traits(stepwise=["x"])
@primitive
def affine(x: Array, W: Array, b: Array = None) -> Array:
    """y = x @ W + b

    ∂L/∂x = g @ Wᵀ
    ∂L/∂W = xᵀ @ g
    ∂y/∂b = 1

    (..., n) @ (n, m) + (m,) -> (..., m)
    """
    if W.ndim != 2:
        raise ValueError("W must be a matrix")
    product = matmul.forward(x, W)
    if b is None:
        return product
    return product + (np.broadcast_to(b, product.shape) if hasattr(b, "shape") else b)


@affine.backward_for("x")
def _(grad: Array, out: Array, x: Array, W: Array, b: Array) -> Array:
    return grad @ W.T


@affine.backward_for("W")
def _(grad: Array, out: Array, x: Array, W: Array, b: Array) -> Array:
    return as_rows(x).T @ as_rows(grad)


@affine.backward_for("b")
def _(grad: Array, out: Array, x: Array, W: Array, b: Array) -> Array:
    return grad


def dropout(
    x: Array, p: float = 0.5, training: bool = True, shared_axis: int | None = None
) -> Array:
    """Zero each element with probability p, and scale the rest up to keep the mean.

    With `shared_axis=1`, a sequence (batch, time, channels) loses the same channels at every step.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must lie between 0 and 1, not {p}")
    if not training or p == 0:
        return x
    if p == 1:
        return x * 0
    if x.dtype.kind != "f":
        raise TypeError(f"dropout: x must hold floats, not {x.dtype}")
    shape = list(x.shape)
    if shared_axis is not None:
        shape[shared_axis] = 1
    mask = accelerated(_dropout_mask, [x])(raw(x), tuple(shape), p)
    return _dropout(x, Tensor(mask) if isinstance(x, Tensor) else mask)


def _dropout_mask(x: Array, shape: tuple[int, ...], p: float) -> Array:
    """0 with probability p, and otherwise 1 / (1 - p)."""
    uniform = (random_bits(shape, x) >> 8).astype(np.int32).astype(x.dtype) / 2**24
    return (uniform >= p).astype(x.dtype) * (1 / (1 - p))


@Traits(stepwise=["x", "mask"])
@primitive
def _dropout(x: Array, mask: Array) -> Array:
    """y = x · mask

    ∂y/∂x = mask
    """
    return x * mask


@_dropout.backward
def _(grad: Array, out: Array, x: Array, mask: Array) -> Array:
    return grad * mask


@Traits(stepwise=["x"])
@composite
def layer_norm(x: Array, gain: Array = None, bias: Array = None, eps: float = 1e-5) -> Array:
    """y = gain · u + bias, where u = (x − mean(x)) / s, s = sqrt(var(x) + eps)

    ∂L/∂x = (d − mean(d) − u · mean(d · u)) / s, where d = g · gain
    ∂L/∂gain = Σ(g · u)
    ∂L/∂bias = Σ g

    The mean and the variance are along the last axis.
    """
    if any(given is not None and given.shape != x.shape[-1:] for given in (gain, bias)):
        raise ValueError("the gain and the bias must be vectors as long as x's last axis")
    centred = x - mean(x, axis=-1, keepdims=True)
    out = centred / sqrt(mean(centred * centred, axis=-1, keepdims=True) + eps)
    out = out if gain is None else out * gain
    return out if bias is None else out + bias
