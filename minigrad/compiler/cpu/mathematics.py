"""The elementwise ops, on vectors. Processors have no exp or log, so those are polynomials.

They are within a few units in the last place, and treat NaN, ±inf and tiny numbers as NumPy does.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.compiler.cpu.llvm import Term

# log 2, as a part with few enough digits that n times it is exact, and the rest.
LOG2_HIGH = 0.693145751953125
LOG2_LOW = 1.42860682030941723212e-6


def _polynomial(x: Term, coefficients: list[float]) -> Term:
    """Σ c_k xᵏ, by Horner's rule."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x.code.intrinsic("fmuladd", x, total, coefficient)
    return total


def _integers(x: Term) -> np.dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def _power_of_two(n: Term, dtype: np.dtype) -> Term:
    info = np.finfo(dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).bits_as(dtype)


def _reduced(x: Term) -> tuple[Term, Term]:
    """n and eʳ - 1, where x = n log 2 + r and |r| ≤ log 2 / 2. So eˣ = 2ⁿ eʳ."""
    fma, magic = x.code.intrinsic, 1.5 * 2 ** np.finfo(x.dtype).nmant
    shifted = fma("fmuladd", x, 1 / math.log(2), magic)  # the sum has no room for a fraction
    n = shifted - magic
    r = fma("fmuladd", n, -LOG2_LOW, fma("fmuladd", n, -LOG2_HIGH, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.dtype.itemsize == 4 else 14)]
    whole = shifted.bits_as(_integers(x)) - np.array(magic, x.dtype).view(_integers(x))
    return whole, fma("fmuladd", r * r, _polynomial(r, series), r)


def _at_most(x: Term, limit: float) -> Term:
    return x.code.where(x > limit, limit, x)  # which lets a NaN through


def exp(x: Term) -> Term:
    info = np.finfo(x.dtype)
    vanishes = x < (info.minexp - info.nmant - 1) * math.log(2)
    n, fraction = _reduced(_at_most(x.code.where(vanishes, 0, x), (info.maxexp + 1) * math.log(2)))
    half = n >> 1  # 2ⁿ itself may be out of range
    first = _power_of_two(half, x.dtype)
    result = x.code.intrinsic("fmuladd", fraction, first, first) * _power_of_two(n - half, x.dtype)
    return x.code.where(vanishes, 0, result)


def _small_expm1(x: Term) -> Term:
    """eˣ - 1 = 2ⁿ (eʳ - 1) + (2ⁿ - 1), for |x| ≤ 40. Near 0, it keeps every digit."""
    n, fraction = _reduced(x)
    scale = _power_of_two(n, x.dtype)
    return x.code.intrinsic("fmuladd", scale, fraction, scale - 1)


def expm1(x: Term) -> Term:
    return x.code.where(absolute(x) < 1, _small_expm1(x), exp(x) - 1)


def tanh(x: Term) -> Term:
    """(e²ˣ - 1) / (e²ˣ + 1), which is 1 in any float from x = 20."""
    e = _small_expm1(_at_most(absolute(x), 20) * 2)
    return x.code.intrinsic("copysign", e / (e + 2), x)


def log(x: Term) -> Term:
    """With x = 2ⁿ m for m near 1: n log 2 + 2 atanh(s), where s = (m - 1) / (m + 1)."""
    code, info, integers = x.code, np.finfo(x.dtype), _integers(x)
    is_tiny = x < info.smallest_normal
    bits = code.where(is_tiny, x * 2.0**64, x).bits_as(integers)
    n = (bits - np.array(0.5**0.5, x.dtype).view(integers)) >> info.nmant
    m = (bits - (n << info.nmant)).bits_as(x.dtype)
    n = (n - (is_tiny.astype(integers) << 6)).astype(np.int32).astype(x.dtype)
    s = (m - 1) / (m + 1)
    series = _polynomial(
        s * s, [2 / (2 * k + 1) for k in range(5 if x.dtype.itemsize == 4 else 11)]
    )
    result = code.intrinsic("fmuladd", n, math.log(2), s * series)
    special = code.where(x.equals(0), -math.inf, code.where(x > 0, x, math.nan))
    return code.where((x > 0) & (x < math.inf), result, special)


def log1p(x: Term) -> Term:
    """log(u) for u = 1 + x, times x / (u - 1), which makes up for the rounding of u."""
    u = x + 1
    return x.code.where(u.equals(1) | u.equals(math.inf), x, log(u) * (x / (u - 1)))


def absolute(x: Term) -> Term:
    return x.code.intrinsic("fabs", x) if x.dtype.kind == "f" else x.code.where(x < 0, -x, x)


OPS: dict[str, Callable[..., Term]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Term.equals,
    "not_equal": Term.differs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "right_shift": operator.rshift,
    "maximum": lambda a, b: a.code.where((a > b) | a.differs(a), a, b),  # a NaN wins
    "minimum": lambda a, b: a.code.where((a < b) | a.differs(a), a, b),
    "where": lambda condition, a, b: a.code.where(condition, a, b),
    "isnan": lambda x: x.differs(x),
    "isfinite": lambda x: absolute(x) < math.inf,
    "sqrt": lambda x: x.code.intrinsic("sqrt", x),
    "copy": lambda x: x,
    **{function.__name__: function for function in (absolute, exp, expm1, log, log1p, tanh)},
}
