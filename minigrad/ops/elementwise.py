"""Functions of each element on its own."""

import numpy as np

from minigrad.backend import Array
from minigrad.core.operation import primitive
from minigrad.core.traits import Traits


@primitive
def exp(x: Array) -> Array:
    """y = exp(x)

    ∂y/∂x = y
    """
    return np.exp(x)


@exp.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * out


@primitive
def sqrt(x: Array) -> Array:
    """y = sqrt(x)

    ∂y/∂x = 1 / (2 · y)
    """
    return np.sqrt(x)


@sqrt.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / (2 * out)


@primitive
def sin(x: Array) -> Array:
    """y = sin(x)

    ∂y/∂x = cos(x)
    """
    return np.sin(x)


@sin.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * cos(x)


@primitive
def cos(x: Array) -> Array:
    """y = cos(x)

    ∂y/∂x = −sin(x)
    """
    return np.cos(x)


@cos.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return -grad * sin(x)


@primitive
def abs(x: Array) -> Array:
    """y = abs(x)

    ∂y/∂x = sign(x)

    At 0 the gradient is 0.
    """
    return np.abs(x)


@abs.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return where(x > 0, grad, 0) - where(x < 0, grad, 0)


@primitive
def maximum(a: Array, b: Array) -> Array:
    """y = max(a, b)

    ∂y/∂a = [a > b] + [a = b] / 2
    ∂y/∂b = [b > a] + [a = b] / 2

    In a tie they share the gradient.
    """
    return np.maximum(a, b)


@primitive
def minimum(a: Array, b: Array) -> Array:
    """y = min(a, b)

    ∂y/∂a = [a < b] + [a = b] / 2
    ∂y/∂b = [b < a] + [a = b] / 2

    In a tie they share the gradient.
    """
    return np.minimum(a, b)


@maximum.backward_for("a")
@minimum.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return where(out == a, grad, 0) - where(a == b, grad, 0) / 2


@maximum.backward_for("b")
@minimum.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return where(out == b, grad, 0) - where(a == b, grad, 0) / 2


@Traits(selects=True)
@primitive
def where(condition: Array, a: Array, b: Array) -> Array:
    """y = where(condition, a, b)

    ∂y/∂a = [condition]
    ∂y/∂b = 1 − [condition]

    a where the condition holds, b elsewhere.
    """
    return np.where(condition, a, b)


@where.backward_for("a")
def _(grad: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return where(condition, grad, 0)


@where.backward_for("b")
def _(grad: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return where(condition, 0, grad)


@primitive
def clip(x: Array, min: Array = None, max: Array = None) -> Array:
    """y = clip(x, min, max)

    ∂y/∂x = [y = x]
    ∂y/∂min = [x < y] · (1 − [y = max])
    ∂y/∂max = [y = max] · (1 − [y = x])

    x, moved into [min, max]. Either bound may be left out. If min ≥ max, the result is max.
    """
    x = x * 1 if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@clip.backward_for("x")
def _(grad: Array, out: Array, x: Array, min: Array, max: Array) -> Array:
    has_room = min is None or max is None or min < max
    return where((out == x) & has_room, grad, 0)


@clip.backward_for("min")
def _(grad: Array, out: Array, x: Array, min: Array, max: Array) -> Array:
    return where((out != x) & (max is None or out != max), grad, 0)


@clip.backward_for("max")
def _(grad: Array, out: Array, x: Array, min: Array, max: Array) -> Array:
    return where((out == max) & ((out != x) | (min is not None and min >= max)), grad, 0)
