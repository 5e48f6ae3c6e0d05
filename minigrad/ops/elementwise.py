"""Functions of each element on its own."""

from minigrad.backend import Array, routines, xp
from minigrad.core.operation import op


@op
def exp(x: Array) -> Array:
    """eˣ"""
    return xp(x).exp(x)


@exp.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * out


@op
def sqrt(x: Array) -> Array:
    """√x"""
    return xp(x).sqrt(x)


@sqrt.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad / (2 * out)


@op
def sin(x: Array) -> Array:
    """sin x"""
    return xp(x).sin(x)


@sin.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return grad * cos(x)


@op
def cos(x: Array) -> Array:
    """cos x"""
    return xp(x).cos(x)


@cos.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return -grad * sin(x)


@op
def abs(x: Array) -> Array:
    """|x|. At 0 the gradient is 0."""
    return xp(x).abs(x)


@abs.backward
def _(grad: Array, out: Array, x: Array) -> Array:
    return where(x > 0, grad, 0) - where(x < 0, grad, 0)


@op
def maximum(a: Array, b: Array) -> Array:
    """The larger of a and b. In a tie they share the gradient."""
    return xp(a, b).maximum(a, b)


@op
def minimum(a: Array, b: Array) -> Array:
    """The smaller of a and b. In a tie they share the gradient."""
    return xp(a, b).minimum(a, b)


@maximum.backward_for("a")
@minimum.backward_for("a")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return where(out == a, grad, 0) - where(a == b, grad, 0) / 2


@maximum.backward_for("b")
@minimum.backward_for("b")
def _(grad: Array, out: Array, a: Array, b: Array) -> Array:
    return where(out == b, grad, 0) - where(a == b, grad, 0) / 2


@op
def where(condition: Array, a: Array, b: Array) -> Array:
    """a where the condition holds, b elsewhere."""
    return routines(condition, a, b).where(condition, a, b)


@where.backward_for("a")
def _(grad: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return where(condition, grad, 0)


@where.backward_for("b")
def _(grad: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return where(condition == 0, grad, 0)


@op
def clip(x: Array, min: Array = None, max: Array = None) -> Array:
    """x, moved into [min, max]. Either bound may be left out. If min ≥ max, the result is max."""
    return xp(x, min, max).clip(x, min, max)


@clip.backward_for("x")
def _(grad: Array, out: Array, x: Array, min: Array, max: Array) -> Array:
    return where((out == x) & _has_room(min, max), grad, 0)


@clip.backward_for("min")
def _(grad: Array, out: Array, x: Array, min: Array, max: Array) -> Array:
    return where((out != x) & (max is None or out != max), grad, 0)


@clip.backward_for("max")
def _(grad: Array, out: Array, x: Array, min: Array, max: Array) -> Array:
    return where((out == max) & ((out != x) | (min is not None and min >= max)), grad, 0)


def _has_room(min: Array, max: Array) -> Array:
    return min is None or max is None or min < max
