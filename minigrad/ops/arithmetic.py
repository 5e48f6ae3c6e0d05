"""The ops behind + - * / ** @ and the comparisons.

Where an input was broadcast, the engine sums its gradient back to the input's shape.
"""

import math

import numpy as np

from minigrad.backend import Array
from minigrad.core.operands import unbroadcast
from minigrad.core.operation import primitive


@primitive
def add(a: Array, b: Array) -> Array:
    """y = a + b

    ∂y/∂a = 1
    ∂y/∂b = 1
    """
    return a + b


@add.backward_for("a", "b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad


@primitive
def subtract(a: Array, b: Array) -> Array:
    """y = a − b

    ∂y/∂a = 1
    ∂y/∂b = −1
    """
    return a - b


@subtract.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad


@subtract.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return -grad


@primitive
def negative(x: Array) -> Array:
    """y = −x

    ∂y/∂x = −1
    """
    return -x


@negative.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return -grad


@primitive
def multiply(a: Array, b: Array) -> Array:
    """y = a · b

    ∂y/∂a = b
    ∂y/∂b = a
    """
    return a * b


@multiply.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * b


@multiply.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * a


@primitive
def divide(a: Array, b: Array) -> Array:
    """y = a / b

    ∂y/∂a = 1 / b
    ∂y/∂b = −a / b²
    """
    return a / b


@divide.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad / b


@divide.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return -grad * out / b


@primitive
def log(x: Array) -> Array:
    """y = log(x)

    ∂y/∂x = 1 / x
    """
    return np.log(x)


@log.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / x


@primitive
def power(a: Array, b: Array) -> Array:
    """y = a^(b)

    ∂y/∂a = b · a^(b − 1)
    ∂y/∂b = y · log(a)
    """
    return a**b


@power.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    # a**0 is flat even at 0, where b * a**(b - 1) would be 0 * inf.
    flat = b == 0 if isinstance(b, int | float) else (b == 0) & (a == 0)
    return grad * b * a ** (b - 1 + flat)


@power.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * out * log(a + (a == 0))  # 0**b is flat, and log(1) is 0


@primitive
def matmul(a: Array, b: Array) -> Array:
    """y = a @ b

    ∂L/∂a = g @ bᵀ
    ∂L/∂b = aᵀ @ g

    By NumPy's rules: (..., n, k) @ (..., k, m) -> (..., n, m), and either may be a vector.
    """
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a single number has no axis to multiply along; use *")
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError("the inner sizes differ")
    return a @ b


@matmul.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return grad[..., None] * b
    if a.ndim == 1:
        return unbroadcast((b @ grad[..., None])[..., 0], a.shape)
    return unbroadcast(grad @ b.swapaxes(-1, -2), a.shape)


@matmul.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return grad.reshape(-1) @ as_rows(a)
    if b.ndim == 2:
        return as_rows(a).T @ as_rows(grad)
    if a.ndim == 1:
        return a[:, None] * grad[..., None, :]
    return unbroadcast(a.swapaxes(-1, -2) @ grad, b.shape)


def as_rows(x: Array) -> Array:
    """(..., n) -> (everything else, n)"""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


# Comparisons give booleans, so they have no derivative and are never recorded.


@primitive
def less(a: Array, b: Array) -> Array:
    return a < b


@primitive
def less_equal(a: Array, b: Array) -> Array:
    return a <= b


@primitive
def equal(a: Array, b: Array) -> Array:
    return a == b


@primitive
def not_equal(a: Array, b: Array) -> Array:
    return a != b


@primitive
def bitwise_and(a: Array, b: Array) -> Array:
    return a & b


@primitive
def bitwise_or(a: Array, b: Array) -> Array:
    return a | b


@primitive
def invert(x: Array) -> Array:
    return ~x
