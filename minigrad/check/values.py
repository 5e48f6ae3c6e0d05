"""The checks of a forward pass: that it runs, can be differentiated, and gives the right values."""

from dataclasses import replace

import numpy as np

from minigrad.check.central_difference import TOLERANCE
from minigrad.check.estimates import norm
from minigrad.check.problem import Arrays, Problem, flat, position
from minigrad.check.report import Report
from minigrad.check.source import raised_at

NOT_FINITE = "not finite here"


def check_values(problem: Problem, expected: Arrays | None = None) -> Report:
    """Finite differences need a function that is finite, and the same at every call."""
    for name, array in zip(problem.names, problem.arrays, strict=True):
        if not np.isfinite(array).all():
            return not_finite(f"the input {name}", array, name)
    for out in problem.outputs:
        if not np.isfinite(out).all():
            return not_finite("the output", out, None)
    again, values = flat(problem.forward(problem.arrays)), problem.values
    if again.shape != values.shape or not norm(again - values) <= 1e-9 * norm(values):
        return Report(
            failure="Two calls with the same inputs gave different results.",
            notes=[
                "The global random generators are rewound before each forward pass. "
                "Seed any other inside the function, and keep no state between calls."
            ],
        )
    return Report() if expected is None else _compare(problem.outputs, expected)


def not_finite(what: str, array: np.ndarray, argument: str | None) -> Report:
    index = position(np.isfinite(array).argmin(), array.shape)
    failure = f"Not finite here: {what} is {array[index]}" + f" at {list(index)}" * bool(index)
    return Report(failure=failure + ".", argument=argument, index=index, cause=NOT_FINITE)


def crashed(what: str, error: BaseException) -> Report:
    """An exception in the code under test is its failure, and so is an attempt to exit."""
    detail = f"it called sys.exit({error})" if isinstance(error, SystemExit) else str(error)
    failure = f"{what} raised {type(error).__name__}" + (f": {detail}" if detail else ".")
    return Report(failure=failure, source=raised_at(error))


def _compare(outputs: Arrays, expected: Arrays) -> Report:
    report = Report(cause="the forward values differ from the reference's")
    shapes = [", ".join(str(out.shape) for out in each) for each in (outputs, expected)]
    if shapes[0] != shapes[1]:
        return replace(report, failure=f"The output has shape {shapes[0]}, not {shapes[1]}.")
    for k, (out, right) in enumerate(zip(outputs, expected, strict=True)):
        gaps = np.abs(np.subtract(out, right, dtype=np.float64))
        rounding = 1e-6 if np.float32 in (out.dtype, right.dtype) else 1e-12
        wrong = ~(gaps <= TOLERANCE * np.abs(right) + rounding * np.abs(right).max(initial=0))
        if wrong.any() or not np.isfinite(right).all():
            index = position(np.where(wrong | ~np.isfinite(right), gaps, 0).argmax(), out.shape)
            values = f"is {out[index]:.7g}, but the reference gives {right[index]:.7g}"
            name = f"outputs[{k}]" if len(outputs) > 1 else "output"
            where = str(list(index)) if index else ""
            return replace(report, failure=f"{name}{where} {values}.", output_index=index)
    return Report()
