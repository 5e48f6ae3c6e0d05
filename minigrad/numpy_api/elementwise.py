"""NumPy's functions of each element on its own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.core.tensors import OPS, Tensor
from minigrad.numpy_api.table import Unsupported, as_tensors, implements
from minigrad.ops import elementwise, trigonometry  # noqa: F401 (which enters its ops in OPS)
from minigrad.ops.arithmetic import less, less_equal, log
from minigrad.ops.elementwise import cos, exp, sin
from minigrad.ops.logarithms import expm1, log1p, logaddexp
from minigrad.ops.reductions import as_floats
from minigrad.ops.rounding import floor, rint, sign

LOG_2, LOG_10 = math.log(2), math.log(10)

# An op that has the name of one of NumPy's ufuncs is that ufunc: add, tanh, maximum, arcsin ...
for name, op in OPS.items():
    if isinstance(vars(np).get(name), np.ufunc):
        implements(vars(np)[name])(op)

COMPOSED: dict[Callable, Callable] = {
    np.greater: lambda a, b: less(b, a),
    np.greater_equal: lambda a, b: less_equal(b, a),
    np.positive: lambda x: x * 1,
    np.conjugate: lambda x: x * 1,
    np.real: lambda val: val,
    np.fabs: lambda x: abs(as_floats(x)),
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / _floats(x),
    np.exp2: lambda x: 2.0**x,
    np.log2: lambda x: _in_float64(lambda x: log(x) / LOG_2, x),
    np.log10: lambda x: _in_float64(lambda x: log(x) / LOG_10, x),
    np.logaddexp2: lambda a, b: logaddexp(*[x * LOG_2 for x in as_tensors(a, b)]) / LOG_2,
    np.tan: lambda x: sin(x) / cos(x),
    np.sinh: lambda x: (expm1(x) - expm1(-as_floats(x))) / 2,
    np.cosh: lambda x: (exp(x) + exp(-as_floats(x))) / 2,
    np.arctanh: lambda x: (log1p(x) - log1p(-as_floats(x))) / 2,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.ceil: lambda x: -floor(-_floats(x)),
    np.trunc: lambda x: sign(_floats(x)) * floor(abs(x)),
    np.divmod: lambda a, b: (a // b, a % b),
}
for function, ours in COMPOSED.items():
    implements(function)(ours)


def _floats(x: Tensor) -> Tensor:
    """Integers have no gradient, and rules of their own, so they are left to NumPy."""
    if x.dtype.kind != "f":
        raise Unsupported("integers")
    return x


def _in_float64(function: Callable, x: Tensor) -> Tensor:
    """Rounded just once, so that a float32 log10(1000) is 3, and not a little under."""
    return function(x.astype(np.float64)).astype(as_floats(x).dtype)


@implements(np.round, np.around)
def round(a: Tensor, decimals: int = 0) -> Tensor:
    a, scale = _floats(a), 10.0 ** abs(decimals)
    return rint(a * scale) / scale if decimals >= 0 else rint(a / scale) * scale


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if any(x is None or isinstance(x, str) for x in choices):
        raise Unsupported("choices that are not numbers")
    is_floats = isinstance(condition, Tensor) and condition.dtype.kind == "f"
    return elementwise.where(condition != 0 if is_floats else condition, *choices)


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@implements(np.nan_to_num)
def nan_to_num(x: Tensor, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    largest = float(np.finfo(_floats(x).dtype).max)
    x = elementwise.where(x == math.inf, largest if posinf is None else posinf, x)
    x = elementwise.where(x == -math.inf, -largest if neginf is None else neginf, x)
    return elementwise.where(x != x, nan, x)


implements(np.astype)(lambda x, dtype: x.astype(dtype))
implements(np.copy)(lambda a: a.astype(a.dtype))
