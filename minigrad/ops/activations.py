"""The nonlinearities of neural networks."""

import math

import numpy as np

from minigrad.backend import Array
from minigrad.core.operands import accurate_sum
from minigrad.core.operation import primitive
from minigrad.core.traits import Traits
from minigrad.ops.elementwise import where
from minigrad.ops.reductions import as_floats, sum


@primitive
def tanh(x: Array) -> Array:
    """y = tanh(x)

    ∂y/∂x = 1 − y²
    """
    return np.tanh(x)


@tanh.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * (1 - out * out)


@primitive
def sigmoid(x: Array) -> Array:
    """y = σ(x)

    ∂y/∂x = y · (1 − y)
    """
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-as_floats(x)))


@sigmoid.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * out * (1 - out)


@primitive
def relu(x: Array) -> Array:
    """y = max(x, 0)

    ∂y/∂x = [x > 0]
    """
    return np.maximum(x, 0)


@relu.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return where(out > 0, grad, 0)


@primitive
def prelu(x: Array, slope: Array = 0.25) -> Array:
    """y = max(x, 0) + slope · min(x, 0)

    ∂y/∂x = [x > 0] + slope · [x ≤ 0]
    ∂y/∂slope = min(x, 0)

    The slope may be a tensor, and learnt.
    """
    return np.maximum(x, 0) + slope * np.minimum(as_floats(x), 0)


@prelu.backward_for("x")
def _(grad: Array, out: Array, x: Array, slope: Array) -> Array:
    return where(x > 0, grad, grad * slope)


@prelu.backward_for("slope")
def _(grad: Array, out: Array, x: Array, slope: Array) -> Array:
    return where(x > 0, 0, grad * x)


@primitive
def elu(x: Array, alpha: float = 1.0) -> Array:
    """y = where(x > 0, x, alpha · (exp(x) − 1))

    ∂y/∂x = where(x > 0, 1, y + alpha)
    """
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(as_floats(x), 0))


@elu.backward
def _(grad: Array, out: Array, x: Array, alpha: float) -> Array:
    return where(x > 0, grad, grad * (out + alpha))


@primitive
def step(x: Array) -> Array:
    """y = [x > 0]

    ∂y/∂x = 0

    It is flat, so nothing before it can learn.
    """
    return np.where(x > 0, np.ones_like(x), 0)


@step.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * 0


GELU_LINEAR, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)


@primitive
def gelu(x: Array) -> Array:
    """y = x · (1 + t) / 2, where t = tanh(0.7978846 · (x + 0.044715 · x^(3)))

    ∂y/∂x = (1 + t) / 2 + x · (1 − t²) · 0.3989423 · (1 + 0.134145 · x²)

    This is x Φ(x), with the usual approximation to the normal distribution function Φ.
    """
    x = as_floats(x)
    t = tanh(x * (GELU_LINEAR + GELU_CUBIC * x * x))
    return 0.5 * x * (1 + t)


@gelu.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    t = tanh(x * (GELU_LINEAR + GELU_CUBIC * x * x))
    return grad * 0.5 * (1 + t + x * (1 - t * t) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x))


def maxout(x: Array, pieces: int = 2) -> Array:
    """(..., n * pieces) -> (..., n): the largest of each group of neighbouring units."""
    if pieces < 1 or not x.shape or x.shape[-1] % pieces:
        raise ValueError(f"maxout: the last axis of {x.shape} has no groups of {pieces}")
    return x.reshape(*x.shape[:-1], x.shape[-1] // pieces, pieces).max(axis=-1)


@Traits(stepwise=["x"])
@primitive
def softmax(x: Array, axis: int = -1) -> Array:
    """y = softmax(x)

    ∂L/∂x = y · (g − Σ(g · y))

    That is eˣ / Σ eˣ. Subtracting the maximum first changes nothing, but prevents overflow.
    """
    e = np.exp(as_floats(x) - x.max(axis=axis, keepdims=True))
    return e / accurate_sum(e, axis, keepdims=True)


@softmax.backward
def _(grad: Array, out: Array, x: Array, axis: int) -> Array:
    return out * (grad - sum(grad * out, axis, keepdims=True))


@primitive
def log_softmax(x: Array, axis: int = -1) -> Array:
    """y = x − log(Σ exp(x))

    ∂L/∂x = g − softmax(x) · Σ g
    """
    shifted = as_floats(x) - x.max(axis=axis, keepdims=True)
    return shifted - np.log(accurate_sum(np.exp(shifted), axis, keepdims=True))


@log_softmax.backward
def _(grad: Array, out: Array, x: Array, axis: int) -> Array:
    return grad - softmax(x, axis) * sum(grad, axis, keepdims=True)
