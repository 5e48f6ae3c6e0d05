"""Search a claimed backward pass for a wrong element: one by one, or along random directions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from minigrad.check.causes import IGNORED, find_cause
from minigrad.check.problem import Problem, flat, magnitude, position, signed
from minigrad.check.report import InputReport, Report
from minigrad.check.slopes import PRECISE, STEP, Line, Slope, Verdict, norm

ELEMENTS = 500  # checked one by one, at most; fewer when each evaluation is large
SPOT_CHECKS = 3  # single elements of an input that is checked along directions
NOT_FINITE = "not finite here"


class Fault(NamedTuple):
    """The gradient of u · f is wrong at a flat place of input i."""

    problem: Problem
    i: int
    place: int
    u: np.ndarray
    claimed: float
    slope: Slope


def check_values(problem: Problem) -> Report:
    """Slopes mean something only where the function is finite, and the same at every call."""
    for name, array in zip(problem.names, problem.arrays, strict=True):
        if not np.isfinite(array).all():
            return _not_finite(f"the input {name}", array, name)
    for out in problem.outputs:
        if not np.isfinite(out).all():
            return _not_finite("the output", out, None)
    if not problem.values.size or not sum(array.size for array in problem.arrays):
        raise ValueError("there is nothing to check: the inputs or the outputs are empty")
    again, values = flat(problem.forward(problem.arrays)), problem.values
    if again.shape != values.shape or not norm(again - values) <= 1e-9 * norm(values):
        return Report(
            failure="Two calls with the same inputs gave different results.",
            notes=[
                "The generators of minigrad, numpy.random and random are rewound before each "
                "call. Seed any other inside the function, and keep no state between calls."
            ],
        )
    return Report()


def _not_finite(what: str, array: np.ndarray, argument: str | None) -> Report:
    index = position(np.isfinite(array).argmin(), array.shape)
    failure = f"Not finite here: {what} is {array[index]}" + f" at {list(index)}" * bool(index)
    return Report(failure=failure + ".", argument=argument, index=index, cause=NOT_FINITE)


def check_gradients(problem: Problem, seed: int, elements: int | None, explain: bool) -> Report:
    """Check every input. With `explain`, a fault is narrowed to one output, and given a cause."""
    rng = np.random.default_rng(seed)
    u = problem.upstream(rng)
    try:
        gradients = problem.gradients(u)
    except Exception as error:
        return Report(failure=f"The backward pass raised {type(error).__name__}: {error}")
    for i, gradient in enumerate(gradients):
        if not (report := _check_form(problem, i, gradient, rng)):
            return report

    def search(floor: float) -> tuple[Report, Fault | None]:
        searches = [Search(problem, i, u, g, rng, floor) for i, g in enumerate(gradients)]
        faults = list(map(Search.run, searches, _afford(problem, elements)))
        return Report(inputs=[each.report for each in searches]), next(filter(None, faults), None)

    report, fault = search(floor=0)
    # A rule rounds too: 1 - σ(x) is 0 at x = 40. An error that small is put down to rounding,
    # but only if the rule is right where nothing saturates.
    largest = max(map(magnitude, problem.arrays))
    floor = 100 * problem.epsilon * largest
    tiny = fault and largest > 1 and abs(fault.claimed - fault.slope.value) < floor
    if tiny and check_gradients(problem.tamed(), seed, elements, explain=False):
        report, fault = search(floor)
    fault = fault or _look_elsewhere(problem, u, report, _afford(problem, elements), rng)
    return _describe(fault, report, rng if explain else None) if fault else report


def _look_elsewhere(
    problem: Problem,
    u: np.ndarray,
    report: Report,
    one_by_one: list[bool],
    rng: np.random.Generator,
) -> Fault | None:
    """Where kinks or noise hid all of an input's slopes, any rule would do. So move off them."""
    hidden = [i for i, x in enumerate(report.inputs) if not x.confirmed and problem.arrays[i].size]
    other = problem.tamed().nearby(rng) if hidden else problem
    for i in hidden:
        try:
            gradient = other.gradients(u)[i]
            if not np.array_equal(other.finite, problem.finite) or not np.isfinite(gradient).all():
                continue
            search = Search(other, i, u, gradient, rng, floor=100 * other.epsilon)
            fault = search.run(one_by_one[i])
        except Exception:  # the second point is ours, and the function need not accept it
            continue
        if fault and np.isnan(fault.slope.value):
            continue
        if fault or search.report.confirmed:
            here, there = report.inputs[i], search.report
            report.inputs[i] = replace(there, kinks=here.kinks, unresolved=here.unresolved)
            note = f"No slope by {here.name} shows here, so it was checked at another point"
            if fault and fault.place >= 0:
                note += f", where the wrong element is {search.x[fault.place]:.7g}"
            report.notes.append(note + ".")
        if fault:
            return fault
    return None


def _check_form(
    problem: Problem, i: int, gradient: np.ndarray | None, rng: np.random.Generator
) -> Report:
    name, x = problem.names[i], problem.arrays[i]
    if gradient is None:
        return Report(failure=f"There is no gradient for {name}.", argument=name)
    if gradient.shape != x.shape:
        failure = f"The gradient for {name} has shape {gradient.shape}, not {x.shape}."
        return Report(failure=failure, argument=name, cause=find_cause(problem, i, 0, rng))
    gradient = np.where(np.isfinite(x), gradient, 0)
    if not np.isfinite(gradient).all():
        report = _not_finite(f"the gradient for {name}", gradient, name)
        return replace(report, analytic=float(gradient[report.index]))
    return Report()


def _afford(problem: Problem, elements: int | None) -> list[bool]:
    """Which inputs to check element by element: the smallest, for as long as the budget lasts."""
    sizes = np.array([array.size for array in problem.arrays])
    if elements is None:
        elements = min(ELEMENTS, 5_000_000 // int(sizes.sum() + len(problem.values)))
    order = sizes.argsort(kind="stable")
    return ((sizes[order].cumsum()[order.argsort()] <= elements) | (sizes <= 2)).tolist()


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

    def run(self, one_by_one: bool) -> Fault | None:
        fault = self.elements(np.arange(len(self.x))) if one_by_one else self.at_large()
        self.report.wrong = fault is not None
        return fault

    def elements(self, places: np.ndarray) -> Fault | None:
        """Judge these flat places, the most suspect first, so that a fault found is the worst."""
        lines = [Line(self.problem, self.i, p) for p in places if np.isfinite(self.x[p])]
        lines.sort(key=lambda line: -abs(self.gradient[line.places] - self.u @ line.central()))
        return next(filter(None, map(self._element, lines)), None)

    def _element(self, line: Line) -> Fault | None:
        u, claimed = self.u, float(self.gradient[line.places])
        verdict, slope = line.judge(claimed, u)
        moving = line.central() != 0
        if verdict is Verdict.NOISE and moving.any() and not moving.all():
            u = u * moving  # the outputs that stand still bring nothing but their rounding
            claimed = float(self.problem.gradients(u)[self.i].flat[line.places])
            verdict, slope = line.judge(claimed, u)
        if verdict is Verdict.WRONG and abs(claimed - slope.value) < self.floor:
            verdict = Verdict.NOISE
        self._count(verdict, claimed, slope, position(line.places, self.report.shape))
        if verdict in (Verdict.WRONG, Verdict.NOT_FINITE):
            return Fault(self.problem, self.i, int(line.places), u, claimed, slope)
        return None

    def at_large(self) -> Fault | None:
        """Check along directions, which costs the same however many elements there are."""
        self.report.method = "directions"
        fault = self._directions()
        if not fault and None in self.report.kinks:
            # One kink spoils a whole direction, so look again from a point beside it.
            beside = self.problem.nearby(self.rng)
            if np.array_equal(beside.finite, self.problem.finite):
                gradient = beside.gradients(self.u)[self.i]
                search = Search(beside, self.i, self.u, gradient, self.rng, self.floor)
                search.report = self.report
                fault = search._directions()
        return fault or self.elements(self.rng.choice(len(self.x), SPOT_CHECKS, replace=False))

    def _directions(self) -> Fault | None:
        """Two of them: one moves all elements alike, and one moves each by its own size."""
        places = np.flatnonzero(np.isfinite(self.x))
        sizes = np.abs(self.x[places])
        typical = norm(sizes) / max(len(sizes), 1) ** 0.5
        scales = [np.maximum(sizes, typical), sizes] if sizes.any() else [sizes + 1]
        for scale in scales if len(places) else []:
            v = signed(self.rng, len(places)) * scale
            terms = self.gradient[places] * v
            claimed, size = float(terms.sum()), norm(terms) / len(v) ** 0.5
            verdict, slope = Line(self.problem, self.i, places, v).judge(claimed, self.u, size)
            if verdict is Verdict.WRONG:
                place = self._narrow(places, v, min(slope.step, STEP))
                if fault := self.elements(np.array([place])):
                    return fault
                slack = PRECISE * norm(terms) + self.floor * norm(v)
                if scale is scales[-1] and abs(claimed - slope.value) > slack:
                    # Every element is too small to show it, but together they do.
                    self._count(verdict, claimed, slope, None)
                    return Fault(self.problem, self.i, -1, self.u, claimed, slope)
            elif verdict is not Verdict.NOT_FINITE:
                near = verdict is Verdict.NEAR_KINK  # among so many elements, some always are
                self._count(Verdict.RIGHT if near else verdict, claimed, slope, None, norm(terms))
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
        self, verdict: Verdict, claimed: float, slope: Slope, index: tuple | None, size: float = 0
    ) -> None:
        report = self.report
        if verdict in (Verdict.KINK, Verdict.NEAR_KINK):
            report.kinks.append(index)
        report.unresolved += verdict is Verdict.NOISE
        report.confirmed += verdict in (Verdict.RIGHT, Verdict.NEAR_KINK)
        if verdict in (Verdict.RIGHT, Verdict.NEAR_KINK, Verdict.WRONG) and claimed != slope.value:
            error = abs(claimed - slope.value) / max(abs(claimed), abs(slope.value), size)
            report.worst_error = max(report.worst_error, error)


def _describe(fault: Fault, report: Report, rng: np.random.Generator | None) -> Report:
    problem, i = fault.problem, fault.i
    report.argument = name = problem.names[i]
    report.failure = f"The gradient for {name} is wrong."
    report.analytic, report.numeric = fault.claimed, fault.slope.value
    if fault.place < 0:
        report.notes.append("The values are slopes along a random direction through all of it.")
        return report
    report.index = position(fault.place, problem.arrays[i].shape)
    if np.isnan(fault.slope.value):
        report.failure = f"Not finite here: {name} is at the very edge of the function's domain."
        report.cause = NOT_FINITE
    elif rng is not None:
        report.cause = find_cause(problem, i, fault.place, rng)
        if report.cause != IGNORED:
            _one_output(fault, report)
    return report


def _one_output(fault: Fault, report: Report) -> None:
    """Restate the fault as one entry of the Jacobian, if one shows it: a number one can derive."""
    problem, line = fault.problem, Line(fault.problem, fault.i, fault.place)
    column, outputs = line.central(fault.slope.step), np.arange(len(fault.u))

    def claim(u: np.ndarray) -> float:
        return float(problem.gradients(u)[fault.i].flat[fault.place])

    def gap(chosen: np.ndarray) -> float:
        u = np.zeros_like(fault.u)
        u[chosen] = fault.u[chosen]
        return abs(claim(u) - u @ column)

    if gap(np.flatnonzero(column)) > gap(outputs) / 2:
        outputs = np.flatnonzero(column)  # most often just one
    while len(outputs) > 1:
        outputs = max(np.array_split(outputs, 2), key=gap)
    one_hot = np.eye(1, len(fault.u), outputs[0])[0]
    claimed = claim(one_hot)
    verdict, slope = line.judge(claimed, one_hot)
    if verdict is Verdict.WRONG:
        report.analytic, report.numeric = claimed + 0.0, slope.value + 0.0  # never -0
        shape = problem.outputs[0].shape if len(problem.outputs) == 1 else fault.u.shape
        report.output_index = position(outputs[0], shape)
