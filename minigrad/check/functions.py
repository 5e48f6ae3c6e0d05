"""`gradcheck`: the gradient check for a function or a module of minigrad, PyTorch or JAX."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.check import blame
from minigrad.check.checks import check_forward
from minigrad.check.foreign.on_jax import JaxCall
from minigrad.check.foreign.on_torch import TorchCall
from minigrad.check.leaves import buffers_kept, call_of
from minigrad.check.nested import contents, mapped, numbers_as_arrays
from minigrad.check.problem import Arrays, Differentiable, Problem, is_floats, on_host
from minigrad.check.randomness import frozen_randomness
from minigrad.check.reachable import library_of, reachable
from minigrad.check.report import GradcheckError, Report
from minigrad.check.source import CRASHES, name_of
from minigrad.check.values import crashed
from minigrad.core.modes import enable_grad

CALLS: dict[str, Any] = {"minigrad": call_of, "torch": TorchCall, "jax": JaxCall}


def gradcheck(
    f: Callable[..., Any],
    *inputs: Any,
    reference: Callable[..., Any] | None = None,
    order: int = 1,
    seed: int = 0,
    elements: int | None = None,
    raise_on_failure: bool = True,
) -> Report:
    """Check the gradients of f(*inputs) against finite differences, in float64.

    f is a function or a module: minigrad's, PyTorch's or JAX's. It is checked by the inputs that
    need gradients (all floats, if none does) and by every parameter that it uses. Its values must
    agree with `reference`, if given. `order=2` checks second derivatives too. Up to `elements`
    elements are checked one by one, and the rest along random directions.

    Raises GradcheckError unless the check passes: that is, if it fails or is inconclusive.
    """
    __tracebackhide__ = True  # pytest shows the caller's line, and then the report
    if order not in (1, 2):
        raise ValueError(f"gradcheck: the order is 1 or 2, not {order!r}")
    if not callable(f):
        raise TypeError(f"gradcheck: f must be a function or a module, not {type(f).__name__}")
    library = _library(f, inputs)
    with (
        frozen_randomness() as rewind,
        buffers_kept(f, inputs, reference),
        enable_grad(),
        np.errstate(all="ignore"),
    ):
        right = _reference_values(reference, inputs, library, rewind) if reference else None
        call, notes = _call(library, f, inputs, rewind)
        problem = call.problem()
        if raise_on_failure and reference is None:
            _raise_any_error(problem, inputs)
        report = check_forward(problem, None if right is None else lambda count: right)
        try:
            if not report:
                report = blame.trace_anomaly(call, report)
            elif (report := blame.first_order(call, problem, seed, elements)) and order == 2:
                report = replace(blame.second_order(call, seed, elements), order=2)
        except CRASHES as error:
            report = crashed("A later call", error)
    report.conclude(name_of(f), problem)
    report.notes += notes + (_advice(problem) if report else [])
    if raise_on_failure and not report:
        raise GradcheckError(report)
    return report


def _library(f: Callable, inputs: tuple, default: str = "minigrad") -> str:
    """Whose function this is: the inputs' library's, unless it refers only to another."""
    given = [name for name in map(library_of, contents(inputs)) if name]
    if "minigrad" in given:
        return "minigrad"
    used = [name for _, x in reachable(f, {}) if (name := library_of(x))]
    return next(iter([name for name in given if name in used] or used or given), default)


def _call(
    library: str, f: Callable, inputs: tuple, rewind: Callable
) -> tuple[Differentiable, list]:
    """f in float64 or, if it only runs so, in its own precision."""
    call = CALLS[library](f, inputs, rewind)
    if library != "minigrad" and not _runs(call.problem()):
        rough = CALLS[library](f, inputs, rewind, in_float64=False)
        if _runs(rough.problem()):
            return rough, ["It doesn't run in float64, so the check is in float32, and is coarser."]
    return call, []


def _raise_any_error(problem: Problem, inputs: tuple) -> None:
    """If this is no grader, f's own traceback helps more than a report."""
    try:
        with suppress(SystemExit):
            problem.outputs  # noqa: B018
    except Exception as error:
        if any(isinstance(x, np.ndarray) for x in inputs):
            error.add_note("If the gradient is written by hand in NumPy, use check_backward.")
        raise


def _runs(problem: Problem) -> bool:
    try:
        gradients = problem.gradients(np.ones_like(problem.values))
    except CRASHES:
        return False
    return not any(isinstance(gradient, Exception) for gradient in gradients)


def _reference_values(reference: Callable, inputs: tuple, library: str, rewind: Callable) -> Arrays:
    """The reference may be written in any of the libraries, or in NumPy."""
    arrays = mapped(_as_numpy, numbers_as_arrays(inputs))
    theirs = _library(reference, (), default=library)
    try:
        call = CALLS[theirs](reference, inputs if theirs == library else arrays, rewind)
        return call.problem().outputs
    except Exception:
        rewind()
        return [out for out in map(on_host, contents(reference(*arrays))) if is_floats(out)]


def _as_numpy(x: Any) -> Any:
    with suppress(TypeError):  # such as a JAX key
        x = on_host(x) if hasattr(x, "shape") else x
    return x.astype(np.float64) if is_floats(x) else x


def _advice(problem: Problem) -> list[str]:
    """A loss that returns its own gradient passes here, whatever that gradient is."""
    first = problem.arrays[0].shape
    if first and [out.shape for out in problem.outputs[:2]] == [(), first]:
        return ["If the second output is a gradient written by hand, check it with check_backward."]
    return []
