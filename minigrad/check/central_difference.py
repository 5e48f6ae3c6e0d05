"""The gradient check at its plainest. A derivative is the limit of a difference:

    ∂f / ∂x[i] ≈ (f(x + h eᵢ) - f(x - h eᵢ)) / 2h        where eᵢ is 1 at i, and 0 elsewhere

So to check that the gradient of Σ x³ is 3x², nudge each element in turn:

>>> f, x = lambda x: (x**3).sum(), np.array([1.0, -2.0])
>>> numerical = [central_difference(along(f, x, i)) for i in range(x.size)]
>>> all(relative_error(a, n) < TOLERANCE for a, n in zip(3 * x**2, numerical))
True
"""

from collections.abc import Callable
from typing import Any

import numpy as np

STEP = 6e-6  # curvature costs about h² and rounding ε / h, so the best h is near ∛ε, in float64
TOLERANCE = 1e-6  # two derivatives agree if their relative error is below this


def along(f: Callable, x: np.ndarray, i: Any, v: Any = 1.0) -> Callable[[float], Any]:
    """f as a function of one number: t ↦ f(x, with t v added at the flat index or indices i)."""

    def moved(t: float) -> Any:
        y = x.copy()
        y.reshape(-1)[i] += t * v
        return f(y)

    return moved


def central_difference(g: Callable[[float], Any], h: float = STEP) -> Any:
    """The numerical derivative of g at 0."""
    return (g(h) - g(-h)) / (2 * h)


def relative_error(analytic: float, numerical: float, scale: float = 0) -> float:
    """Their difference, as a fraction of the larger of them, or of `scale` if that is larger."""
    return abs(analytic - numerical) / (max(abs(analytic), abs(numerical), scale) or 1)
