"""The checks of a Problem: first of its forward pass, and then of each input's gradient."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.check.diagnosis.causes import IGNORED, diagnose
from minigrad.check.estimates import PRECISE, Line, Verdict, norm
from minigrad.check.problem import Arrays, Problem, magnitude, position
from minigrad.check.randomness import has_drawn_since
from minigrad.check.report import InputReport, Report
from minigrad.check.search import Fault, Search
from minigrad.check.source import CRASHES
from minigrad.check.values import NOT_FINITE, check_values, crashed, not_finite

ELEMENTS = 500  # checked one by one, at most; fewer when each evaluation is large
REDRAWS = 50  # of a random backward pass, since a small mask may come out the same by chance
REDRAWN = "the backward pass draws new random numbers, such as a new dropout mask"


def check_forward(problem: Problem, expected: Callable[[int], Arrays] | None) -> Report:
    """`expected(count)` gives the reference's outputs. An error in that is not the student's."""
    try:
        outputs = problem.outputs
    except CRASHES as error:
        return crashed("The forward pass", error)
    right = expected(len(outputs)) if expected else None
    try:
        report = check_values(problem, right)
    except CRASHES as error:
        return crashed("A later call", error)
    if report and not problem.arrays:
        raise ValueError("there is nothing to differentiate by: pass floats, or a module")
    if report and not (problem.values.size and sum(array.size for array in problem.arrays)):
        raise ValueError("there is nothing to check: the inputs or the outputs are empty")
    return report


def check_derivatives(problem: Problem, seed: int, elements: int | None) -> Report:
    try:
        return check_gradients(problem, seed, elements, explain=True)
    except CRASHES as error:  # one of the functions accepts only some inputs
        return crashed("A later call", error)


def check_gradients(problem: Problem, seed: int, elements: int | None, explain: bool) -> Report:
    """Judge each input on its own. With `explain`, a fault is narrowed down, and given a cause."""
    rng = np.random.default_rng(seed)
    u = problem.upstream(rng)
    try:
        gradients = problem.gradients(u)
        unsteady = _unrepeatable(problem, u, gradients)
    except CRASHES as error:
        return crashed("The backward pass", error)
    reports = []
    for i, one_by_one in enumerate(_one_by_one(problem, elements)):
        report = unsteady[i] if i in unsteady else _check_form(problem, i, gradients[i], rng)
        if report:
            report = _check_input(Search(problem, i, u, gradients[i], rng), one_by_one, explain)
        else:
            report.argument = problem.names[i]
            report.inputs = [InputReport(report.argument, problem.arrays[i].shape)]
        (own,) = report.inputs
        own.failure, own.cause, own.clues = report.failure, report.cause, report.clues
        reports.append(report)
    # The report opens with one fault: a gradient that is unusable, or else the first wrong one.
    first = min(reports, key=lambda report: (report.passed, report.numeric is not None))
    notes = list(dict.fromkeys(note for report in reports for note in report.notes))
    return replace(first, inputs=[report.inputs[0] for report in reports], notes=notes)


def _unrepeatable(problem: Problem, u: np.ndarray, gradients: list) -> dict[int, Report]:
    """The backward pass must reuse the forward pass's random numbers, and not draw new ones."""
    found = {}
    for seed in range(1, REDRAWS):
        again = problem.gradients(u, seed)
        drew = has_drawn_since(seed)
        for i in np.flatnonzero(list(map(_differ, gradients, again))).tolist():
            found[i] = Report(
                failure="Two backward passes after the same forward pass gave different gradients.",
                cause=REDRAWN if drew else None,
                notes=[
                    "Keep what the forward pass drew, and use it again in the backward pass. "
                    "Keep nothing from one backward pass to the next."
                ],
            )
        if not drew:
            break
    return found


def _differ(a: Any, b: Any) -> bool:
    if not isinstance(a, np.ndarray):
        return False
    # Not exactly: a GPU adds in another order each time.
    return a.shape != np.shape(b) or norm((a - b).ravel()) > PRECISE * norm(a.ravel()) + 1e-9


def _check_form(problem: Problem, i: int, gradient: Any, rng: np.random.Generator) -> Report:
    """The gradient of input i must be there, finite, and of the input's shape."""
    name, x = problem.names[i], problem.arrays[i]
    if gradient is None:
        return Report(failure=f"There is no gradient for {name}.")
    if isinstance(gradient, BaseException):
        return crashed(f"The backward pass for {name}", gradient)
    if not isinstance(gradient, np.ndarray):
        kind = type(gradient).__name__
        return Report(failure=f"The gradient for {name} is a {kind}, not an array of real numbers.")
    if gradient.shape != x.shape:
        failure = f"The gradient for {name} has shape {gradient.shape}, not {x.shape}."
        return Report(failure=failure, cause=diagnose(problem, i, 0, rng)[0])
    gradient = np.where(np.isfinite(x), gradient, 0)
    if not np.isfinite(gradient).all():
        report = not_finite(f"the gradient for {name}", gradient, name)
        return replace(report, analytic=float(gradient[report.index]))
    return Report()


def _check_input(search: Search, one_by_one: bool, explain: bool) -> Report:
    problem, fault = search.problem, search.run(one_by_one)
    # A VJP rounds too: 1 - σ(x) is 0 at x = 40. An error that small is put down to rounding,
    # but only if the VJP is right where nothing saturates.
    largest = max(map(magnitude, problem.arrays))
    floor = 100 * problem.epsilon * largest
    if fault and largest > 1 and abs(fault.claimed - fault.estimate.value) < floor:
        unsaturated = search.at(problem.unit_sized())
        if unsaturated and not unsaturated.run(one_by_one):
            search = search.at(problem, floor) or search
            fault = search.run(one_by_one)
    report = Report(inputs=[search.report])
    if not (fault or search.report.confirmed) and search.x.size:
        fault = _look_elsewhere(search, report, one_by_one)
    return _describe(fault, report, search.rng if explain else None) if fault else report


def _look_elsewhere(here: Search, report: Report, one_by_one: bool) -> Fault | None:
    """Check at another point an input whose derivatives were all hidden by kinks or noise."""
    try:
        there = here.at(here.problem.unit_sized().nearby(here.rng), 100 * here.problem.epsilon)
        fault = there.run(one_by_one) if there else None
    except CRASHES:  # the second point is ours, and the function need not accept it
        return None
    if there is None or (fault and np.isnan(fault.estimate.value)):
        return None
    here.report.bounded += there.report.bounded
    if fault or there.report.confirmed:
        hidden = here.report
        report.inputs = [replace(there.report, kinks=hidden.kinks, unresolved=hidden.unresolved)]
        note = f"No derivative by {hidden.name} shows here, so it was checked at another point"
        if fault and fault.place >= 0:
            note += f", where the wrong element is {there.x[fault.place]:.7g}"
        report.notes.append(note + ".")
    return fault


def _one_by_one(problem: Problem, elements: int | None) -> list[bool]:
    """Which inputs to check element by element: the smallest, for as long as the budget lasts."""
    sizes = np.array([array.size for array in problem.arrays])
    if elements is None:
        elements = min(ELEMENTS, 5_000_000 // int(sizes.sum() + len(problem.values)))
    order = sizes.argsort(kind="stable")
    return ((sizes[order].cumsum()[order.argsort()] <= elements) | (sizes <= 2)).tolist()


def _describe(fault: Fault, report: Report, rng: np.random.Generator | None) -> Report:
    """Enter a fault in the report. Given a generator, look for its cause too."""
    problem, i = fault.problem, fault.i
    report.argument = name = problem.names[i]
    report.failure = f"The gradient for {name} is wrong."
    report.analytic, report.numeric = fault.claimed, fault.estimate.value
    if fault.place < 0:
        report.notes.append(
            "The values are derivatives along a random direction through all of it."
        )
        return report
    report.index = position(fault.place, problem.arrays[i].shape)
    if np.isnan(fault.estimate.value):
        report.failure = f"Not finite here: {name} is at the very edge of the function's domain."
        report.cause = NOT_FINITE
        report.notes.append(f"If {name} is data, leave it out: see requires_grad and constants=.")
    elif rng is not None:
        report.cause, report.clues = diagnose(problem, i, fault.place, rng)
        if report.cause != IGNORED:
            _find_jacobian_entry(fault, report)
    return report


def _find_jacobian_entry(fault: Fault, report: Report) -> None:
    """Restate the fault as one entry of the Jacobian, which is easy to work out on paper."""
    problem, line = fault.problem, Line(fault.problem, fault.i, fault.place)
    column, outputs = line.central(fault.estimate.step), np.arange(len(fault.u))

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
    verdict, estimate = line.judge(claimed, one_hot)
    if verdict is Verdict.WRONG:
        report.analytic, report.numeric = claimed + 0.0, estimate.value + 0.0  # never -0
        shape = problem.outputs[0].shape if len(problem.outputs) == 1 else fault.u.shape
        report.output_index = position(outputs[0], shape)
