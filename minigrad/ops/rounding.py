"""Functions that go up in steps, and so are flat nearly everywhere; and the remainder."""

import numpy as np

from minigrad.backend import Array
from minigrad.core.operation import primitive


@primitive
def sign(x: Array) -> Array:
    """y = sign(x)

    ∂y/∂x = 0
    """
    return np.sign(x)


@primitive
def floor(x: Array) -> Array:
    """y = floor(x)

    ∂y/∂x = 0
    """
    return np.floor(x)


@primitive
def rint(x: Array) -> Array:
    """y = rint(x)

    ∂y/∂x = 0

    The nearest integer, or in a tie the even one.
    """
    return np.rint(x)


@sign.backward
@floor.backward
@rint.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * 0


@primitive
def floor_divide(a: Array, b: Array) -> Array:
    """y = floor(a / b)

    ∂y/∂a = 0
    ∂y/∂b = 0
    """
    return a // b


@floor_divide.backward_for("a", "b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * 0


@primitive
def remainder(a: Array, b: Array) -> Array:
    """y = a − b · floor(a / b)

    ∂y/∂a = 1
    ∂y/∂b = −floor(a / b)
    """
    return a % b


@remainder.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad


@remainder.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return -grad * floor_divide(a, b)
