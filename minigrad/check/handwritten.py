"""`check_backward`: the gradient check for a forward and a backward function on plain arrays."""

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.check.central_difference import TOLERANCE
from minigrad.check.checks import check_gradients, check_values
from minigrad.check.problem import Arrays, Problem, as_numpy, position
from minigrad.check.randomness import frozen_randomness, reseed
from minigrad.check.report import GradcheckError, Report
from minigrad.check.source import argument_names, defined_at, name_of


def check_backward(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *arrays: Any,
    reference: Callable[..., Any] | None = None,
    constants: Collection[str] = (),
    seed: int = 0,
    elements: int | None = None,
    raise_on_failure: bool = True,
) -> Report:
    """Check that `backward(grad, *arrays)` gives the gradients of `forward(*arrays)`.

    It must return one for each array of floats that is not named in `constants`, or one for every
    argument. `forward` must also agree with `reference`, if given. The rest is as in `gradcheck`.
    """
    __tracebackhide__ = True
    with frozen_randomness() as rewind, np.errstate(all="ignore"):
        pair = Pair(forward, backward, arrays, constants, rewind)
        problem = pair.problem(forward)
        report = _check_forward(problem, pair.problem(reference) if reference else None)
        at_fault = backward if report else forward
        if report and pair.unsupported:
            report = Report(
                failure=f"The gradient for {pair.unsupported[0]}, can't be checked.",
                notes=["Pass each array as an argument of its own, or name it in constants=."],
            )
        report = _check_backward(problem, seed, elements) if report else report
    report.conclude(name_of(forward))
    if report.failure:
        report.op, report.source = report.function, defined_at(at_fault)
    elif reference is None and not problem.values.any():
        report.notes.append("The output is all zeros. Pass reference= to check the values too.")
    if raise_on_failure and not report:
        raise GradcheckError(report)
    return report


class Pair:
    """A forward and a backward function. Each call gets fresh copies, to change as it likes."""

    def __init__(
        self,
        forward: Callable,
        backward: Callable,
        args: tuple,
        constants: Collection[str],
        rewind: Callable[[], None],
    ) -> None:
        self.forward, self.backward, self.rewind = forward, backward, rewind
        self.names = argument_names(forward, len(args))
        constants = [constants] if isinstance(constants, str) else constants
        if unknown := set(constants) - set(self.names):
            raise ValueError(f"check_backward: no argument {unknown.pop()!r} among {self.names}")
        self.args = [_as_array(arg) for arg in args]
        free = [i for i, name in enumerate(self.names) if name not in constants]
        # With no array of floats, the first argument is meant as one, as in [1, 2, 3] or 2.0.
        self.checked = [i for i in free if _is_floats(self.args[i])] or free[:1]
        if not self.checked:
            raise ValueError("check_backward: pass the arrays to check at, after the functions")
        self.device = backend.device_of(self.args[self.checked[0]])
        self.unsupported: list[str] = []  # arguments that get a gradient, but are no arrays
        for i, gradient in self._other_gradients(free).items():
            try:
                np.array(backend.copy_to(self.args[i], "cpu"), float)
            except (TypeError, ValueError):
                self.unsupported.append(f"{self.names[i]}, a {type(self.args[i]).__name__}")
            else:
                if not self._is_placeholder(i, gradient):
                    self.checked = sorted([*self.checked, i])

    def _other_gradients(self, free: list[int]) -> dict[int, Any]:
        """The gradients that `backward` claims for arguments that aren't arrays of floats."""
        try:
            problem = self.problem(self.forward)
            found = self._call_backward(problem.arrays, [np.ones(y.shape) for y in problem.outputs])
        except Exception:  # the check itself will report what went wrong
            return {}
        others = [i for i in free if i not in self.checked and len(self.checked) < len(found) > i]
        return {i: found[i] for i in others if found[i] is not None}

    def _is_placeholder(self, i: int, gradient: Any) -> bool:
        """Whether a gradient is just zeros in place of None: for a mask, ids or an axis."""
        trial = copy(self)
        trial.checked = sorted([*self.checked, i])
        try:
            if _on_host(gradient).any():
                return False
        except TypeError:
            return False
        try:
            trial.problem(self.forward).outputs  # noqa: B018
        except Exception:  # it can't be a float, so there is no derivative by it
            return True
        return backend.copy_to(self.args[i], "cpu").dtype == bool

    def problem(self, forward: Callable) -> Problem:
        def outputs(arrays: Arrays) -> Arrays:
            self.rewind()
            return [_on_host(out) for out in _several(forward(*self._with(arrays)))]

        arrays = [backend.copy_to(self.args[i], "cpu", np.float64) for i in self.checked]
        return Problem([self.names[i] for i in self.checked], arrays, outputs, self._gradients)

    def _with(self, arrays: Arrays) -> list[Any]:
        args = [arg.copy() if backend.is_array(arg) else arg for arg in self.args]
        for i, array in zip(self.checked, arrays, strict=True):
            args[i] = backend.copy_to(array, self.device)
        return args

    def _call_backward(self, arrays: Arrays, upstreams: Arrays, seed: int = 0) -> list[Any]:
        self.rewind()
        out = self.forward(*self._with(arrays))  # a layer may keep what its backward pass needs
        reseed(seed)
        grads = tuple(backend.copy_to(u, self.device) for u in upstreams)
        found = self.backward(grads if isinstance(out, tuple) else grads[0], *self._with(arrays))
        return list(found) if isinstance(found, tuple | list) else [found]

    def _gradients(self, arrays: Arrays, upstreams: Arrays, seed: int) -> list[Any]:
        found = self._call_backward(arrays, upstreams, seed)
        if len(found) > len(self.args):
            raise ValueError(f"{len(found)} gradients for {len(self.args)} arguments")
        places = self.checked if len(found) > len(self.checked) else range(len(self.checked))
        found += [None] * len(self.args)
        return [None if found[i] is None else _on_host(found[i]).astype(float) for i in places]


def _as_array(arg: Any) -> Any:
    arg = np.array(arg) if isinstance(arg, list) else backend.raw(as_numpy(arg))
    if backend.is_array(arg) and arg.dtype.kind == "c":
        raise TypeError("check_backward: the arrays must be real, not complex")
    return arg.astype(np.float64) if _is_floats(arg) else arg


def _is_floats(arg: Any) -> bool:
    return backend.is_array(arg) and arg.dtype.kind == "f"


def _several(result: Any) -> tuple:
    return result if isinstance(result, tuple) else (result,)


def _on_host(value: Any) -> np.ndarray:
    array = backend.copy_to(as_numpy(value), "cpu")
    if array.dtype.kind not in "fiub":
        raise TypeError(f"expected an array of real numbers, not {type(value).__name__}")
    return array


def _check_forward(problem: Problem, reference: Problem | None) -> Report:
    expected = reference and reference.outputs  # an error in here is not the student's
    try:
        outputs = problem.outputs
    except Exception as error:
        return Report(failure=f"The forward pass raised {type(error).__name__}: {error}")
    report = check_values(problem)
    return _compare(outputs, expected) if report and expected else report


def _check_backward(problem: Problem, seed: int, elements: int | None) -> Report:
    try:
        return check_gradients(problem, seed, elements, explain=True)
    except Exception as error:  # one of the functions accepts only some inputs
        return Report(failure=f"A later call raised {type(error).__name__}: {error}")


def _compare(outputs: Arrays, expected: Arrays) -> Report:
    report = Report(cause="the forward values differ from the reference's")
    shapes = [", ".join(str(out.shape) for out in each) for each in (outputs, expected)]
    if shapes[0] != shapes[1]:
        return replace(report, failure=f"The output has shape {shapes[0]}, not {shapes[1]}.")
    for out, right in zip(outputs, expected, strict=True):
        gaps = np.abs(np.subtract(out, right, dtype=np.float64))
        rounding = 1e-6 if np.float32 in (out.dtype, right.dtype) else 1e-12
        wrong = ~(gaps <= TOLERANCE * np.abs(right) + rounding * np.abs(right).max(initial=0))
        if wrong.any() or not np.isfinite(right).all():
            index = position(np.where(wrong | ~np.isfinite(right), gaps, 0).argmax(), out.shape)
            values = f"is {out[index]:.7g}, but the reference gives {right[index]:.7g}"
            where = str(list(index)) if index else ""
            return replace(report, failure=f"output{where} {values}.", output_index=index)
    return Report()
