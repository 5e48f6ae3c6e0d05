"""The nonlinearities of neural networks."""

import math

import numpy as np

from minigrad.backend import Array, routines, xp
from minigrad.core.operation import op
from minigrad.ops.elementwise import exp, where


def as_floats(x: Array) -> Array:
    """In a narrow integer type, such as an image's, -x and x * x would wrap round."""
    return x * 1.0 if hasattr(x, "dtype") and x.dtype.kind != "f" else x


@op
def tanh(x: Array) -> Array:
    """(eˣ - e⁻ˣ) / (eˣ + e⁻ˣ)"""
    return xp(x).tanh(x)


@tanh.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * (1 - out * out)


@op
def sigmoid(x: Array) -> Array:
    """1 / (1 + e⁻ˣ)"""
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + xp(x).exp(-as_floats(x)))


@sigmoid.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * out * (1 - out)


@op
def relu(x: Array) -> Array:
    """max(x, 0). At 0 the gradient is 0."""
    return routines(x).positive_part(x)


@relu.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return where(x > 0, grad, 0)


@op
def prelu(x: Array, slope: Array = 0.25) -> Array:
    """x where it is positive, slope * x elsewhere. The slope may be learnt."""
    return relu(x) - slope * relu(-as_floats(x))


@prelu.backward_for("x")
def _(grad: Array, out: Array, x: Array, slope: Array) -> Array:
    return grad * (x > 0) + grad * (x <= 0) * slope


@prelu.backward_for("slope")
def _(grad: Array, out: Array, x: Array, slope: Array) -> Array:
    return grad * -relu(-as_floats(x))


@op
def elu(x: Array, alpha: float = 1.0) -> Array:
    """x where it is positive, alpha (eˣ - 1) elsewhere."""
    return relu(x) + alpha * xp(x).expm1(-relu(-as_floats(x)))


@elu.backward
def _(grad: Array, out: Array, x: Array, alpha: float) -> Array:
    return where(x > 0, grad, 0) + where(x <= 0, grad * (out + alpha), 0)


@op
def step(x: Array) -> Array:
    """1 where x is positive, 0 elsewhere. It is flat, so nothing before it can learn."""
    return xp(x).where(x > 0, xp(x).ones_like(x), 0)


@step.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * 0


GELU_LINEAR, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)


@op
def gelu(x: Array) -> Array:
    """x Φ(x), with the usual approximation Φ(x) = (1 + tanh(a x + b x³)) / 2."""
    x = as_floats(x)
    return (tanh((x * x * GELU_CUBIC + GELU_LINEAR) * x) + 1) * x * 0.5


@gelu.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    square = x * x
    t = tanh((square * GELU_CUBIC + GELU_LINEAR) * x)
    return ((square * (3 * GELU_CUBIC) + GELU_LINEAR) * x * (1 - t) + 1) * (1 + t) * grad * 0.5


def maxout(x: Array, pieces: int = 2) -> Array:
    """(..., n * pieces) -> (..., n): the largest of each group of neighbouring units."""
    if pieces < 1 or not x.shape or x.shape[-1] % pieces:
        raise ValueError(f"maxout: the last axis of {x.shape} has no groups of {pieces}")
    return x.reshape(*x.shape[:-1], x.shape[-1] // pieces, pieces).max(axis=-1)


@op
def softmax(x: Array, axis: int = -1) -> Array:
    """eˣ / Σ eˣ. Subtracting the maximum first changes nothing, but prevents overflow."""
    e = xp(x).exp(as_floats(x) - x.max(axis=axis, keepdims=True))
    e /= e.sum(axis=axis, keepdims=True)
    return e


@softmax.backward
def _(grad: Array, out: Array, x: Array, axis: int) -> Array:
    return (grad - (grad * out).sum(axis=axis, keepdims=True)) * out


@op
def log_softmax(x: Array, axis: int = -1) -> Array:
    """x - log Σ eˣ"""
    x = as_floats(x) - x.max(axis=axis, keepdims=True)
    return x - xp(x).log(xp(x).exp(x).sum(axis=axis, keepdims=True))


@log_softmax.backward
def _(grad: Array, out: Array, x: Array, axis: int) -> Array:
    return grad - exp(out) * grad.sum(axis=axis, keepdims=True)
