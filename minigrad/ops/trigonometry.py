"""The inverse trigonometric and hyperbolic functions, and the length of a vector (a, b)."""

import numpy as np

from minigrad.backend import Array
from minigrad.core.operation import primitive
from minigrad.ops.elementwise import sqrt


@primitive
def arcsin(x: Array) -> Array:
    """y = arcsin(x)

    ∂y/∂x = 1 / sqrt(1 − x²)
    """
    return np.arcsin(x)


@arcsin.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / sqrt((1 - x) * (1 + x))


@primitive
def arccos(x: Array) -> Array:
    """y = arccos(x)

    ∂y/∂x = −1 / sqrt(1 − x²)
    """
    return np.arccos(x)


@arccos.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return -grad / sqrt((1 - x) * (1 + x))


@primitive
def arctan(x: Array) -> Array:
    """y = arctan(x)

    ∂y/∂x = 1 / (1 + x²)
    """
    return np.arctan(x)


@arctan.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / (1 + x * x)


@primitive
def arcsinh(x: Array) -> Array:
    """y = arcsinh(x)

    ∂y/∂x = 1 / sqrt(x² + 1)
    """
    return np.arcsinh(x)


@arcsinh.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / hypot(x, 1)


@primitive
def arccosh(x: Array) -> Array:
    """y = arccosh(x)

    ∂y/∂x = 1 / sqrt(x² − 1)
    """
    return np.arccosh(x)


@arccosh.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / (sqrt(x - 1) * sqrt(x + 1))


@primitive
def arctan2(a: Array, b: Array) -> Array:
    """y = arctan2(a, b)

    ∂y/∂a = b / (a² + b²)
    ∂y/∂b = −a / (a² + b²)

    The angle of the point (b, a).
    """
    return np.arctan2(a, b)


@arctan2.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * b / (a * a + b * b)


@arctan2.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return -grad * a / (a * a + b * b)


@primitive
def hypot(a: Array, b: Array) -> Array:
    """y = sqrt(a² + b²)

    ∂y/∂a = a / y
    ∂y/∂b = b / y

    At the origin the gradient is 0.
    """
    return np.hypot(a, b)


@hypot.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * a / (out + (out == 0))


@hypot.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return grad * b / (out + (out == 0))
