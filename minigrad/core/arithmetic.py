"""The ops behind + - * / ** @ and the comparisons.

Each rule returns grad * d out / d input. Where an input was broadcast, the engine sums it back.
"""

import math

from minigrad.backend import Array, routines, xp
from minigrad.core.operation import op, sum_to


@op
def add(a: Array, b: Array) -> Array:
    """a + b"""
    return a + b


@add.backward_for("a", "b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad


@op
def subtract(a: Array, b: Array) -> Array:
    """a - b"""
    return a - b


@subtract.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad


@subtract.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return -grad


@op
def negative(x: Array) -> Array:
    """-x"""
    return -x


@negative.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return -grad


@op
def multiply(a: Array, b: Array) -> Array:
    """a * b"""
    return a * b


@multiply.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * b


@multiply.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * a


@op
def divide(a: Array, b: Array) -> Array:
    """a / b"""
    return a / b


@divide.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad / b


@divide.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return -grad * out / b


@op
def log(x: Array) -> Array:
    """The natural logarithm."""
    return xp(x).log(x)


@log.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / x


@op
def power(a: Array, b: Array) -> Array:
    """a ** b"""
    if type(b) in (int, float) and b in (3, 4):  # NumPy's general power is slow for a < 0
        return a**2 * a ** (b - 2)
    return a**b


@power.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    # a**0 is flat even at 0, where b * a**(b - 1) would be 0 * inf.
    flat = b == 0 if isinstance(b, int | float) else (b == 0) & (a == 0)
    return grad * b * a ** (b - 1 + flat)


@power.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * out * log(a + (a == 0))  # 0**b is flat, and log(1) is 0


@op
def matmul(a: Array, b: Array) -> Array:
    """a @ b, by NumPy's rules: (..., n, k) @ (..., k, m) -> (..., n, m); either may be a vector."""
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a single number has no axis to multiply along; use *")
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError("the inner sizes differ")
    if a.ndim == 1 or b.ndim == 1:
        return a @ b
    if b.ndim == 2 and a.ndim > 2:  # one large product is faster than many small ones
        return routines(a).matmul(as_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
    return routines(a).matmul(a, b)


@matmul.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return grad[..., None] * b
    if a.ndim == 1:
        return sum_to(matmul(b, grad[..., None])[..., 0], a.shape)
    return sum_to(matmul(grad, b.swapaxes(-1, -2)), a.shape)


@matmul.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return matmul(grad.reshape(-1), as_rows(a))
    if b.ndim == 2:
        return matmul(as_rows(a).T, as_rows(grad))
    if a.ndim == 1:
        return a[:, None] * grad[..., None, :]
    return sum_to(matmul(a.swapaxes(-1, -2), grad), b.shape)


def as_rows(x: Array) -> Array:
    """(..., n) -> (everything else, n)"""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


# Comparisons give booleans, so they have no derivative and are never recorded.


@op
def less(a: Array, b: Array) -> Array:
    return a < b


@op
def less_equal(a: Array, b: Array) -> Array:
    return a <= b


@op
def equal(a: Array, b: Array) -> Array:
    return a == b


@op
def not_equal(a: Array, b: Array) -> Array:
    return a != b


@op
def bitwise_and(a: Array, b: Array) -> Array:
    return a & b


@op
def bitwise_or(a: Array, b: Array) -> Array:
    return a | b


@op
def invert(x: Array) -> Array:
    return ~x
