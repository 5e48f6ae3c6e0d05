"""Sums inside logarithms and exponentials, which lose no digits and don't overflow."""

import math

import numpy as np

from minigrad.backend import Array
from minigrad.core.operation import primitive
from minigrad.ops.activations import sigmoid
from minigrad.ops.elementwise import exp, where
from minigrad.ops.reductions import as_floats


@primitive
def log1p(x: Array) -> Array:
    """y = log(1 + x)

    ∂y/∂x = 1 / (1 + x)
    """
    return np.log1p(x)


@log1p.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / (1 + x)


@primitive
def expm1(x: Array) -> Array:
    """y = exp(x) − 1

    ∂y/∂x = exp(x)
    """
    return np.expm1(x)


@expm1.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * exp(x)


@primitive
def logaddexp(a: Array, b: Array) -> Array:
    """y = log(exp(a) + exp(b))

    ∂y/∂a = σ(a − b)
    ∂y/∂b = σ(b − a)
    """
    return np.logaddexp(a, b)


@logaddexp.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * sigmoid(_difference(a, b))


@logaddexp.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * sigmoid(_difference(b, a))


def _difference(a: Array, b: Array) -> Array:
    """a - b, but 0 between equal infinities: the log-probabilities of two impossible events."""
    with np.errstate(invalid="ignore"):
        return where((a == b) & (abs(a) == math.inf), 0, a - b)


@primitive
def softplus(x: Array) -> Array:
    """y = log(1 + exp(x))

    ∂y/∂x = σ(x)

    A smooth relu. With max(x, 0) taken out first, the exponential can't overflow.
    """
    x = as_floats(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@softplus.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * sigmoid(x)


@primitive
def logsigmoid(x: Array) -> Array:
    """y = log(σ(x))

    ∂y/∂x = σ(−x)
    """
    return -softplus(-as_floats(x))


@logsigmoid.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * sigmoid(-x)
