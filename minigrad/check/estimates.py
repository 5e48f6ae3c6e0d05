"""Estimate one derivative, with a bound on the error, and judge a claimed value by it.

A central difference settles nearly every case. When it disagrees, the fault may be the step's:
too long for a curve or a kink, or too short to rise above rounding. So we then fit cubics to f at
steps of every size. How badly one fits bounds the error of its derivative.
"""

from enum import Enum
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from minigrad.check.central_difference import STEP, TOLERANCE, along, central_difference
from minigrad.check.problem import Problem, magnitude

PRECISE = 1e-3  # an estimate confirms a derivative only if its error is below this fraction
LADDER = 0.03 * 0.1 ** np.arange(9)  # the steps to try, as fractions of the input's size
SAFETY = 30  # a fit's derivative is off by less than SAFETY × its largest residual / step

# Where f is sampled, in steps. Unevenly, so that no wave or staircase of rounding looks smooth.
POINTS = np.array([-1, -0.83, -0.52, -0.29, 0, 0.23, 0.59, 0.77, 1])
POWERS = np.vander(POINTS, 4, increasing=True)
FIT = np.linalg.pinv(POWERS)  # from the values at POINTS to a cubic's coefficients
MISFIT = np.eye(len(POINTS)) - POWERS @ FIT  # and to the residuals


class Verdict(Enum):
    RIGHT = "right"
    NEAR_KINK = "right, by a step too short to reach the kink beside it"
    KINK = "there is no derivative here"
    NOISE = "the derivative is too small to show through rounding"
    NOT_FINITE = "f is not finite on one side"
    WRONG = "wrong"


class Estimate(NamedTuple):
    """A numerical derivative, a bound on its error, and the step that gave it."""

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
    """f along a line: t ↦ f(x + t v) - f(x), where v moves only some elements of input i."""

    def __init__(self, problem: Problem, i: int, places: Any, v: Any = None) -> None:
        self.problem, self.i, self.places = problem, i, places
        self.at = along(
            partial(problem.change, i), problem.arrays[i], places, 1 if v is None else v
        )
        self.cached = cache(self.at)  # for t = ±h, which several of the tests below share
        # A value may be small by chance, or because f works at that scale, so we try both sizes.
        size = abs(float(problem.arrays[i].flat[places])) if v is None else 1.0
        self.large, self.small = max(size, 1.0), min(size or 1.0, 1.0)
        self.shortest = 1e-13 * size  # a shorter step is lost in rounding x itself

    def ends(self, h: float) -> tuple[np.ndarray, np.ndarray]:
        return self.cached(-h), self.cached(h)

    def central(self, h: float | None = None) -> np.ndarray:
        """The numerical derivative of each output."""
        return central_difference(self.cached, h or STEP * self.large)

    def judge(self, claimed: float, u: np.ndarray, size: float = 0) -> tuple[Verdict, Estimate]:
        """Is `claimed` the derivative of u · f? `size` is that of a typical derivative here."""
        size = size or abs(claimed)
        first = STEP * self.large
        for h in dict.fromkeys([first, STEP * self.small, 30 * first]):
            before, after = self.ends(h)
            if not (before.any() or after.any()):
                break  # flat, or is the step just too short to show?
            estimate = Estimate(float(u @ self.central(h)), 0.0, h)
            if estimate.allows(claimed, TOLERANCE * size) and self._is_straight(h, u):
                return self._right(u), estimate
        return self._judge_by_fits(claimed, u, size)

    def _judge_by_fits(
        self, claimed: float, u: np.ndarray, size: float
    ) -> tuple[Verdict, Estimate]:
        estimates = self._measure(claimed, u)
        if not estimates:
            return Verdict.NOT_FINITE, Estimate(np.nan, np.nan, STEP)
        best = min(estimates, key=lambda estimate: estimate.error)
        gap = abs(claimed - best.value)
        allowing = [
            estimate for estimate in estimates if estimate.allows(claimed, TOLERANCE * size)
        ]

        # Reject the claim only if no estimate agrees with it that is precise enough to tell.
        if best not in allowing and all(estimate.error > gap / 2 for estimate in allowing):
            if best.step > self.small and gap * self.small * LADDER[1] < self._rounding(u):
                return Verdict.NOISE, best  # only steps longer than x itself disagree
            kinked = all(self._has_kink(h, u) for h in (STEP * self.large, self._steps()[-1]))
            return Verdict.KINK if kinked else Verdict.WRONG, best
        best = min(allowing, key=lambda estimate: estimate.error)
        # f may look constant just because it is so large that rounding swallows any change.
        is_constant = best.value == claimed == 0 and best.error <= PRECISE
        if is_constant or best.error <= PRECISE * max(size, abs(claimed)):
            return self._right(u), best
        return Verdict.KINK if self._has_kink(STEP * self.large, u) else Verdict.NOISE, best

    def _measure(self, claimed: float, u: np.ndarray) -> list[Estimate]:
        """Estimates at shorter and shorter steps, until rounding outweighs what they could add."""
        estimates, rounding, stair = [], self._rounding(u), 0.0
        for rung, h in enumerate(self._steps()):
            value, misfit, rise = self._fit(h, u)
            if rung == 0 and not misfit < PRECISE * rise:
                # A tiny f that isn't smooth may be what is left of larger numbers, as in 1 + tanh.
                rounding += 8 * self.problem.epsilon * magnitude(self.problem.arrays[self.i])
            if not np.isfinite(value + misfit):
                continue
            if claimed and all(end.any() for end in self.ends(h)):
                stair = misfit  # if f now goes flat on both sides, it may be rounded this coarsely
            estimates.append(
                Estimate(value, (SAFETY * (misfit if rise else stair) + rounding) / h, h)
            )
            best = min(estimates, key=lambda estimate: estimate.error)
            if rise == claimed == 0 and best.allows(0, 0):
                return estimates[-1:]
            if 10 * rounding / h > max(best.error, abs(claimed - best.value)):
                break
        return estimates

    def _rounding(self, u: np.ndarray) -> float:
        """A bound on the rounding error in u · f."""
        return 8 * self.problem.epsilon * norm(u * self.problem.values) + 1e-300

    def _steps(self) -> list[float]:
        long = self.large * LADDER
        short = [h for h in self.small * LADDER if self.shortest < h < long[-1] / 2]
        return [*long.tolist(), *short]

    def _fit(self, h: float, u: np.ndarray) -> tuple[float, float, float]:
        """Fit a cubic on [-h, h]. Gives its derivative, its largest residual, and f's change."""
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
        """The verdict on a confirmed derivative, which says whether a kink lies close by."""
        h = STEP * self.large
        near = not self._is_straight(h, u) and self._has_kink(h, u, jumps=False)
        return Verdict.NEAR_KINK if near else Verdict.RIGHT

    def _is_straight(self, h: float, u: np.ndarray) -> bool:
        """Whether the left and right derivatives agree. A central difference averages them."""
        before, after = self.ends(h)
        return norm(u * (after + before)) <= PRECISE * norm(u * (after - before))

    def _has_kink(self, h: float, u: np.ndarray, jumps: bool = True) -> bool:
        """Whether f has a kink or a jump within h of here, judging by four steps across it."""
        (a, e), (b, d) = self.ends(2 * h), self.ends(h)
        far_left, left, right, far_right = u * (b - a), u * -b, u * d, u * (e - d)
        rounding = 1e3 * self.problem.epsilon * norm(u * self.problem.values * (d != b))
        corner = norm(far_right - far_left)
        if corner > 5 * (norm(left - far_left) + norm(far_right - right)) + rounding:
            return True
        return jumps and norm(left + right - far_left - far_right) > 5 * corner + 1e3 * rounding
