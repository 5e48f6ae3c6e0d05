"""Search one input's gradient for a wrong element: one by one, or along random directions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minigrad.check.central_difference import STEP, relative_error
from minigrad.check.estimates import PRECISE, Estimate, Line, Verdict, norm
from minigrad.check.problem import Problem, position, signed
from minigrad.check.report import InputReport

SPOT_CHECKS = 3  # single elements of an input that is checked along directions


class Fault(NamedTuple):
    """The gradient of u · f is wrong in input i, at the flat index `place` (-1: unknown)."""

    problem: Problem
    i: int
    place: int
    u: np.ndarray
    claimed: float
    estimate: Estimate


class Search:
    """The check of one input's gradient. It keeps count in `report`."""

    def __init__(
        self,
        problem: Problem,
        i: int,
        u: np.ndarray,
        gradient: np.ndarray,
        rng: np.random.Generator,
        floor: float = 0,  # smaller errors count as rounding
    ) -> None:
        self.problem, self.i, self.u, self.rng, self.floor = problem, i, u, rng, floor
        self.x, self.gradient = problem.arrays[i].reshape(-1), gradient.reshape(-1)
        self.report = InputReport(problem.names[i], gradient.shape)
        if gradient.dtype == np.float32:  # the backward pass itself rounds coarsely
            self.floor = max(floor, 1e-5 * float(np.abs(gradient).max(initial=0)))

    def at(self, other: Problem, floor: float = 0) -> Search | None:
        """The same search at another point, if the function and its gradient are finite there."""
        if not np.array_equal(other.finite, self.problem.finite):
            return None
        gradient = other.gradients(self.u)[self.i]
        usable = np.isfinite(gradient[np.isfinite(other.arrays[self.i])]).all()
        return Search(other, self.i, self.u, gradient, self.rng, floor) if usable else None

    def run(self, one_by_one: bool) -> Fault | None:
        self.report.method = "elements" if one_by_one else "directions"
        return self.elements(np.arange(len(self.x))) if one_by_one else self.by_directions()

    def elements(self, places: np.ndarray) -> Fault | None:
        """Judge these elements, the largest error first, so that a fault found is the worst."""
        lines = [Line(self.problem, self.i, p) for p in places if np.isfinite(self.x[p])]
        lines.sort(key=lambda line: -abs(self.gradient[line.places] - self.u @ line.central()))
        return next(filter(None, map(self._element, lines)), None)

    def _element(self, line: Line) -> Fault | None:
        u, claimed = self.u, float(self.gradient[line.places])
        verdict, estimate = line.judge(claimed, u)
        moving = line.central() != 0
        if verdict is Verdict.NOISE and moving.any() and not moving.all():
            u = u * moving  # outputs that don't depend on this element add only rounding error
            claimed = float(self.problem.gradients(u)[self.i].flat[line.places])
            verdict, estimate = line.judge(claimed, u)
        if verdict is Verdict.WRONG and abs(claimed - estimate.value) < self.floor:
            verdict = Verdict.NOISE
        self._count(verdict, claimed, estimate, position(line.places, self.report.shape))
        if verdict in (Verdict.WRONG, Verdict.NOT_FINITE):
            return Fault(self.problem, self.i, int(line.places), u, claimed, estimate)
        return None

    def by_directions(self) -> Fault | None:
        """Check along directions, which costs the same however many elements there are."""
        fault = self._directions()
        # One kink spoils a whole direction, so look again from a point beside it.
        spoilt = not fault and None in self.report.kinks
        if spoilt and (beside := self.at(self.problem.nearby(self.rng), self.floor)):
            beside.report = self.report
            fault = beside._directions()
        return fault or self.elements(self.rng.choice(len(self.x), SPOT_CHECKS, replace=False))

    def _directions(self) -> Fault | None:
        """Try two directions: one moves all elements alike, and one moves each by its own size."""
        places = np.flatnonzero(np.isfinite(self.x))
        sizes = np.abs(self.x[places])
        typical = norm(sizes) / max(len(sizes), 1) ** 0.5
        scales = [np.maximum(sizes, typical), sizes] if sizes.any() else [sizes + 1]
        for scale in scales if len(places) else []:
            v = signed(self.rng, len(places)) * scale
            terms = self.gradient[places] * v
            claimed, size = float(terms.sum()), norm(terms) / len(v) ** 0.5
            verdict, estimate = Line(self.problem, self.i, places, v).judge(claimed, self.u, size)
            if verdict is Verdict.WRONG:
                place = self._narrow(places, v, min(estimate.step, STEP))
                if fault := self.elements(np.array([place])):
                    return fault
                slack = PRECISE * norm(terms) + self.floor * norm(v)
                if scale is scales[-1] and abs(claimed - estimate.value) > slack:
                    # Every element is too small to show it, but together they do.
                    self._count(verdict, claimed, estimate, None)
                    return Fault(self.problem, self.i, -1, self.u, claimed, estimate)
            elif verdict is not Verdict.NOT_FINITE:
                near = verdict is Verdict.NEAR_KINK  # among so many elements, some always are
                self._count(
                    Verdict.RIGHT if near else verdict, claimed, estimate, None, norm(terms)
                )
        return None

    def _narrow(self, places: np.ndarray, v: np.ndarray, step: float) -> int:
        """Keep the half of the direction with more of the error, until one element is left."""

        def gap(part: slice) -> float:
            line = Line(self.problem, self.i, places[part], v[part])
            return self.gradient[places[part]] @ v[part] - self.u @ line.central(step)

        start, stop, whole = 0, len(places), gap(slice(None))
        while stop - start > 1:
            middle = (start + stop) // 2
            first = gap(slice(start, middle))
            if abs(first) >= abs(whole - first):
                stop, whole = middle, first
            else:
                start, whole = middle, whole - first
        return int(places[start])

    def _count(
        self,
        verdict: Verdict,
        claimed: float,
        estimate: Estimate,
        index: tuple | None,
        size: float = 0,
    ) -> None:
        """Enter one probe in the report."""
        report = self.report
        if verdict in (Verdict.KINK, Verdict.NEAR_KINK):
            report.kinks.append(index)
        report.unresolved += verdict is Verdict.NOISE
        report.bounded += verdict is Verdict.NOISE and bool(estimate.error <= PRECISE)
        report.confirmed += verdict in (Verdict.RIGHT, Verdict.NEAR_KINK)
        if verdict in (Verdict.RIGHT, Verdict.NEAR_KINK, Verdict.WRONG):
            error = relative_error(claimed, estimate.value, size)
            report.worst_error = max(report.worst_error, error)
