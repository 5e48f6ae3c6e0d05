"""The checks of a Problem: that its values are usable, and then that its gradients are right."""

from dataclasses import replace

import numpy as np

from minigrad.check.causes import IGNORED, find_cause
from minigrad.check.estimates import PRECISE, Line, Verdict, norm
from minigrad.check.problem import Problem, flat, magnitude, position
from minigrad.check.randomness import has_drawn_since
from minigrad.check.report import Report
from minigrad.check.search import Fault, Search

ELEMENTS = 500  # checked one by one, at most; fewer when each evaluation is large
REDRAWS = 50  # of a random backward pass, since a small mask may come out the same by chance
NOT_FINITE = "not finite here"
REDRAWN = "the backward pass draws new random numbers, such as a new dropout mask"


def check_values(problem: Problem) -> Report:
    """Finite differences need a function that is finite, and the same at every call."""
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
                "forward pass. Seed any other inside the function, and keep no state between calls."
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
        if not (report := _check_repeatable(problem, u, gradients)):
            return report
    except Exception as error:
        return Report(failure=f"The backward pass raised {type(error).__name__}: {error}")
    for i, gradient in enumerate(gradients):
        if not (report := _check_form(problem, i, gradient, rng)):
            return report

    def search(floor: float) -> tuple[Report, Fault | None]:
        searches = [Search(problem, i, u, g, rng, floor) for i, g in enumerate(gradients)]
        faults = list(map(Search.run, searches, _one_by_one(problem, elements)))
        return Report(inputs=[each.report for each in searches]), next(filter(None, faults), None)

    report, fault = search(floor=0)
    # A VJP rounds too: 1 - σ(x) is 0 at x = 40. An error that small is put down to rounding,
    # but only if the VJP is right where nothing saturates.
    largest = max(map(magnitude, problem.arrays))
    floor = 100 * problem.epsilon * largest
    tiny = fault and largest > 1 and abs(fault.claimed - fault.estimate.value) < floor
    if tiny and check_gradients(problem.unit_sized(), seed, elements, explain=False):
        report, fault = search(floor)
    fault = fault or _look_elsewhere(problem, u, report, _one_by_one(problem, elements), rng)
    return _describe(fault, report, rng if explain else None) if fault else report


def _check_repeatable(problem: Problem, u: np.ndarray, gradients: list) -> Report:
    """The backward pass must reuse the forward pass's random numbers, and not draw new ones."""
    first = flat([u[:0], *(g for g in gradients if g is not None)])
    for seed in range(1, REDRAWS):
        again = flat([u[:0], *(g for g in problem.gradients(u, seed) if g is not None)])
        drew = has_drawn_since(seed)
        # Not exactly equal: a GPU adds in another order each time.
        if again.shape != first.shape or norm(again - first) > PRECISE * norm(first) + 1e-9:
            return Report(
                failure="Two backward passes after the same forward pass gave different gradients.",
                cause=REDRAWN if drew else None,
                notes=[
                    "Keep what the forward pass drew, and use it again in the backward pass. "
                    "Keep nothing from one backward pass to the next."
                ],
            )
        if not drew:
            break
    return Report()


def _look_elsewhere(
    problem: Problem,
    u: np.ndarray,
    report: Report,
    one_by_one: list[bool],
    rng: np.random.Generator,
) -> Fault | None:
    """Check at another point the inputs whose derivatives were all hidden by kinks or noise."""
    hidden = [i for i, x in enumerate(report.inputs) if not x.confirmed and problem.arrays[i].size]
    other = problem.unit_sized().nearby(rng) if hidden else problem
    for i in hidden:
        try:
            gradient = other.gradients(u)[i]
            if not np.array_equal(other.finite, problem.finite) or not np.isfinite(gradient).all():
                continue
            search = Search(other, i, u, gradient, rng, floor=100 * other.epsilon)
            fault = search.run(one_by_one[i])
        except Exception:  # the second point is ours, and the function need not accept it
            continue
        if fault and np.isnan(fault.estimate.value):
            continue
        report.inputs[i].bounded += search.report.bounded
        if fault or search.report.confirmed:
            here, there = report.inputs[i], search.report
            report.inputs[i] = replace(there, kinks=here.kinks, unresolved=here.unresolved)
            note = f"No derivative by {here.name} shows here, so it was checked at another point"
            if fault and fault.place >= 0:
                note += f", where the wrong element is {search.x[fault.place]:.7g}"
            report.notes.append(note + ".")
        if fault:
            return fault
    return None


def _check_form(
    problem: Problem, i: int, gradient: np.ndarray | None, rng: np.random.Generator
) -> Report:
    """The gradient of input i must be there, finite, and of the input's shape."""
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
    elif rng is not None:
        report.cause = find_cause(problem, i, fault.place, rng)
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
