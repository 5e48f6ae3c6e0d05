"""Measure one slope of a function, with a bound on the error, and judge a claimed value by it.

A central difference (f(x + h) - f(x - h)) / 2h settles nearly every case. When it disagrees, the
fault may be the step's: too long for a curve or a kink, or too short to rise above rounding. So
we then fit cubics to f at steps of every size. How badly one fits bounds the error of its slope.
"""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from minigrad.check.problem import Problem, magnitude

TOLERANCE = 1e-6  # slopes that differ by less than this fraction agree
PRECISE = 1e-3  # a measurement confirms a slope only if its error is below this fraction
STEP = 6e-6  # ∛ε, which balances a central difference's two errors
LADDER = 0.03 * 0.1 ** np.arange(9)
SAFETY = 30  # a fit's slope is off by less than this many residuals a step

# Unevenly spaced, so that neither a wave nor the stairs that rounding makes can look smooth.
POINTS = np.array([-1, -0.83, -0.52, -0.29, 0, 0.23, 0.59, 0.77, 1])
POWERS = np.vander(POINTS, 4, increasing=True)
FIT = np.linalg.pinv(POWERS)  # from the values at POINTS to a cubic's coefficients
MISFIT = np.eye(len(POINTS)) - POWERS @ FIT


class Verdict(Enum):
    RIGHT = "right"
    NEAR_KINK = "right, by a step too short to reach the kink beside it"
    KINK = "there is no slope here"
    NOISE = "the slope is too small to show through rounding"
    NOT_FINITE = "f is not finite on one side"
    WRONG = "wrong"


class Slope(NamedTuple):
    value: float
    error: float
    step: float

    def allows(self, claimed: float, slack: float) -> bool:
        return abs(claimed - self.value) <= self.error + slack


def norm(vector: np.ndarray) -> float:
    """The Euclidean length, even where the squares would underflow or overflow."""
    largest = float(np.abs(vector).max(initial=0))
    if not 0 < largest < np.inf:
        return largest
    scaled = vector / largest
    return largest * float(scaled @ scaled) ** 0.5


class Line:
    """f along a line: t ↦ f(x + t v) - f(x), where v is zero but at some places of input i."""

    def __init__(self, problem: Problem, i: int, places: Any, v: Any = None) -> None:
        self.problem, self.i, self.places = problem, i, places
        self.v = 1.0 if v is None else v
        # A value may be small by chance, or because f works at that scale, so we try both sizes.
        size = abs(float(problem.arrays[i].flat[places])) if v is None else 1.0
        self.large, self.small = max(size, 1.0), min(size or 1.0, 1.0)
        self.shortest = 1e-13 * size  # a shorter step is lost in rounding x itself
        self._ends: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def at(self, t: float) -> np.ndarray:
        return self.problem.change(self.i, self.places, t * self.v)

    def ends(self, h: float) -> tuple[np.ndarray, np.ndarray]:
        if h not in self._ends:
            self._ends[h] = self.at(-h), self.at(h)
        return self._ends[h]

    def central(self, h: float | None = None) -> np.ndarray:
        """The slope of each output."""
        h = h or STEP * self.large
        before, after = self.ends(h)
        return (after - before) / (2 * h)

    def judge(self, claimed: float, u: np.ndarray, size: float = 0) -> tuple[Verdict, Slope]:
        """Is `claimed` the slope of u · f? `size` is what a slope here is typically worth."""
        size = size or abs(claimed)
        first = STEP * self.large
        for h in dict.fromkeys([first, STEP * self.small, 30 * first]):
            before, after = self.ends(h)
            if not (before.any() or after.any()):
                break  # flat, or is the step just too short to show?
            slope = Slope(float(u @ self.central(h)), 0.0, h)
            if slope.allows(claimed, TOLERANCE * size) and self._is_straight(h, u):
                return self._right(u), slope
        return self._judge_by_fits(claimed, u, size)

    def _judge_by_fits(self, claimed: float, u: np.ndarray, size: float) -> tuple[Verdict, Slope]:
        slopes = self._measure(claimed, u)
        if not slopes:
            return Verdict.NOT_FINITE, Slope(np.nan, np.nan, STEP)
        best = min(slopes, key=lambda slope: slope.error)
        gap = abs(claimed - best.value)
        allowing = [slope for slope in slopes if slope.allows(claimed, TOLERANCE * size)]

        # The best measurement speaks against the claim only if no clear one speaks for it.
        if best not in allowing and all(slope.error > gap / 2 for slope in allowing):
            if best.step > self.small and gap * self.small * LADDER[1] < self._rounding(u):
                return Verdict.NOISE, best  # only steps longer than x itself could object
            broken = all(self._is_broken(h, u) for h in (STEP * self.large, self._steps()[-1]))
            return Verdict.KINK if broken else Verdict.WRONG, best
        best = min(allowing, key=lambda slope: slope.error)
        if best.error <= PRECISE * max(size, abs(claimed)) or best.value == claimed == 0:
            return self._right(u), best
        return Verdict.KINK if self._is_broken(STEP * self.large, u) else Verdict.NOISE, best

    def _measure(self, claimed: float, u: np.ndarray) -> list[Slope]:
        """The slope at shorter and shorter steps, until they can tell us no more."""
        slopes, rounding, stair = [], self._rounding(u), 0.0
        for rung, h in enumerate(self._steps()):
            value, misfit, rise = self._fit(h, u)
            if rung == 0 and not misfit < PRECISE * rise:
                # A tiny f that isn't smooth may be what is left of larger numbers, as in 1 + tanh.
                rounding += 8 * self.problem.epsilon * magnitude(self.problem.arrays[self.i])
            if not np.isfinite(value + misfit):
                continue
            if claimed and all(end.any() for end in self.ends(h)):
                stair = misfit  # if f now goes flat on both sides, it may be rounded this coarsely
            slopes.append(Slope(value, (SAFETY * (misfit if rise else stair) + rounding) / h, h))
            best = min(slopes, key=lambda slope: slope.error)
            if rise == claimed == 0 and best.allows(0, 0):
                return slopes[-1:]
            if 10 * rounding / h > max(best.error, abs(claimed - best.value)):
                break
        return slopes

    def _rounding(self, u: np.ndarray) -> float:
        return 8 * self.problem.epsilon * norm(u * self.problem.values) + 1e-300

    def _steps(self) -> list[float]:
        long = self.large * LADDER
        short = [h for h in self.small * LADDER if self.shortest < h < long[-1] / 2]
        return [*long.tolist(), *short]

    def _fit(self, h: float, u: np.ndarray) -> tuple[float, float, float]:
        """The slope of a cubic through f on [-h, h], its largest residual, and how far f moves."""
        before, after = self.ends(h)
        if not (before.any() or after.any()):
            return 0.0, 0.0, 0.0
        inner = [self.at(t * h) if t else np.zeros_like(u) for t in POINTS[1:-1]]
        changes = np.stack([before, *inner, after]) * u  # (points, outputs)
        misfit = np.abs(MISFIT @ changes).max(axis=0)
        return (
            float((FIT[1] @ changes).sum() / h),
            norm(misfit),
            norm(changes[0]) + norm(changes[-1]),
        )

    def _right(self, u: np.ndarray) -> Verdict:
        h = STEP * self.large
        near = not self._is_straight(h, u) and self._is_broken(h, u, jumps=False)
        return Verdict.NEAR_KINK if near else Verdict.RIGHT

    def _is_straight(self, h: float, u: np.ndarray) -> bool:
        """In a tie the central difference is often just as claimed, but the two sides differ."""
        before, after = self.ends(h)
        return norm(u * (after + before)) <= PRECISE * norm(u * (after - before))

    def _is_broken(self, h: float, u: np.ndarray, jumps: bool = True) -> bool:
        """Whether f turns a corner within h of here, or jumps, from its rise over four steps."""
        (a, e), (b, d) = self.ends(2 * h), self.ends(h)
        far_left, left, right, far_right = u * (b - a), u * -b, u * d, u * (e - d)
        rounding = 1e3 * self.problem.epsilon * norm(u * self.problem.values * (d != b))
        corner = norm(far_right - far_left)
        if corner > 5 * (norm(left - far_left) + norm(far_right - right)) + rounding:
            return True
        return jumps and norm(left + right - far_left - far_right) > 5 * corner + 1e3 * rounding
