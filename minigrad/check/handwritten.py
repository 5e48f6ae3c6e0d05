"""`check_backward`: the gradient check for a forward and a backward function on plain arrays."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.check import conventions
from minigrad.check.checks import check_derivatives, check_forward
from minigrad.check.conventions import by_argument, entry, several
from minigrad.check.nested import Path, label, mapped, paths, replaced
from minigrad.check.problem import Arrays, Problem, as_numpy, is_floats, on_host
from minigrad.check.randomness import frozen_randomness, reseed
from minigrad.check.report import GradcheckError, Report
from minigrad.check.source import CRASHES, argument_names, defined_at, name_of


def check_backward(
    forward: Callable[..., Any],
    backward: Any,
    *arrays: Any,
    reference: Callable[..., Any] | None = None,
    constants: Collection[str] | None = None,
    seed: int = 0,
    elements: int | None = None,
    raise_on_failure: bool = True,
) -> Report:
    """Check that `backward` gives the gradients of `forward(*arrays)`. It may be written as:

        out = forward(x, W)                 dx, dW = backward(dout, x, W)
        out, cache = forward(x, W)          dx, dW = backward(dout, cache)
        out = layer.forward(x)              dx = layer.backward(dout)
        loss, dW = forward(W, X, y)         with no `backward`: check_backward(forward, W, X, y)

    Each array of floats needs a gradient, unless it is named in `constants`. `forward` must also
    agree with `reference`, if given. The rest is as in `gradcheck`.
    """
    __tracebackhide__ = True
    if not (backward is None or callable(backward)):
        backward, arrays = None, (backward, *arrays)
    with frozen_randomness() as rewind, np.errstate(all="ignore"):
        pair = Pair(forward, backward, arrays, constants, reference, rewind)
        problem = pair.problem(pair.checked)
        report = check_forward(problem, pair.expected if reference else None)
        at_fault = backward if report and backward else forward
        report = check_derivatives(problem, seed, elements) if report else report
    if report and pair.unsupported:
        report.failure = f"The gradient for {pair.unsupported[0]}, can't be checked."
        report.notes.append("Pass each array as an argument of its own, or name it in constants=.")
    names = ", ".join(label(path) for path in pair.floats if path not in pair.checked)
    if names and report.inputs:
        report.notes.append(f"No gradient was given for {names}: taken as data, and not checked.")
    report.conclude(name_of(forward), problem)
    if report.failure:
        report.op, report.source = report.function, report.source or defined_at(at_fault)
    elif reference is None and not problem.values.any():
        report.notes.append("The output is all zeros. Pass reference= to check the values too.")
    if raise_on_failure and not report:
        raise GradcheckError(report)
    return report


class Pair:
    """A forward and a backward function, and which of their arguments to check.

    Each array of floats needs a gradient. Anything else, such as a number or a dict of parameters,
    is checked if it gets one. So are a loss's arrays, since some of those are data.
    """

    def __init__(
        self,
        forward: Callable,
        backward: Callable | None,
        args: tuple,
        constants: Collection[str] | None,
        reference: Callable | None,
        rewind: Callable[[], None],
    ) -> None:
        names = argument_names(forward, len(args))
        self.free = _not_constant(names, constants)
        self.args = dict(zip(names, map(_prepared, args), strict=True))
        self.rewind, self.is_loss = rewind, backward is None
        self.floats = [p for p, x in paths(self.args).items() if p[0] in self.free and is_floats(x)]
        self.device = backend.device_of(self._at(self.floats[0])) if self.floats else "cpu"
        # With no array of floats, the first argument is meant as one, as in [1, 2, 3] or 2.0.
        self.floats = self.floats or [(self.free[0],)]
        self.wanted = {path[0] for path in self.floats}
        self.arguments = partial(self._arguments, self.floats, None)

        way = conventions.convention_of(forward, backward, self.arguments)
        self.run, self.has_cache = partial(way, forward, backward), way is conventions.with_cache
        rewind()  # an error in the reference is not the student's, so it is raised
        self.right = several(reference(*self.arguments())) if reference else ()
        self.unsupported: list[str] = []  # arguments that get a gradient, but are no arrays
        self.checked = self._to_check(may_skip=self.is_loss and constants is None)

    def _to_check(self, may_skip: bool) -> list[Path]:
        claims, checked = self._claims(), []
        for name in self.free:
            inside = [path for path in self.floats if path[0] == name]
            is_array, is_claimed = inside == [(name,)], claims.get(name) is not None
            if (is_array and (name in claims or not may_skip)) or (inside and is_claimed):
                checked += inside
            elif is_claimed and self._has_derivative(name, claims[name]):
                checked.append((name,))
        return checked or self.floats

    def _claims(self) -> dict[str, Any]:
        """The gradients that a first backward pass returns, and those of a reference loss."""
        claims = {}
        with suppress(*CRASHES):  # the check itself will report it
            if self.is_loss and self.right:
                claims = by_argument(conventions.after_loss(self.right), self.args, self.wanted)
            outputs, vjp = self.run(self.arguments)
            found = vjp(self._on_device([np.ones(np.shape(out)) for out in outputs]))
            claims = by_argument(found, self.args, self.wanted) | claims
        return claims

    def _has_derivative(self, name: str, gradient: Any) -> bool:
        """Whether to check an argument that is no array of floats, but was given a gradient."""
        try:
            dtype = on_host(self.args[name]).dtype
        except (TypeError, ValueError):
            self.unsupported.append(f"{name}, a {type(self.args[name]).__name__}")
            return False
        try:
            if not is_floats(claim := _gradient(gradient, 1)) or claim.any():
                return True
            self.problem([(name,)]).outputs  # noqa: B018
        except CRASHES:  # it can't be a float, like ids or an axis, so zeros stand for None
            return False
        return dtype.kind != "b"

    def problem(self, checked: list[Path]) -> Problem:
        def run(arrays: Arrays) -> Any:
            self.rewind()
            return self.run(partial(self._arguments, checked, arrays))

        def forward(arrays: Arrays) -> Arrays:
            outputs = [on_host(out) for out in run(arrays)[0]]
            if self.is_loss and outputs[0].size != 1:
                raise ValueError("with no backward function, it must return a loss of one number")
            return outputs

        def backward(arrays: Arrays, upstreams: Arrays, seed: int) -> list[Any]:
            _, vjp = run(arrays)
            reseed(seed)
            found = by_argument(vjp(self._on_device(upstreams)), self.args, self.wanted)
            scale = upstreams[0].item() if self.is_loss else 1
            return [
                _gradient(reduce(entry, path[1:], found.get(path[0])), scale) for path in checked
            ]

        arrays = [on_host(self._at(path)).astype(np.float64) for path in checked]
        return Problem(list(map(label, checked)), arrays, forward, backward)

    def expected(self, count: int) -> Arrays:
        """The reference's outputs, without any cache or gradients. The student gave `count`."""
        right = self.right[:1] if self.is_loss else self.right
        cached = len(right) == count + 1 and (self.has_cache or conventions.is_cache(right[-1]))
        return [on_host(out) for out in (right[:-1] if cached else right)]

    def _at(self, path: Path) -> Any:
        return reduce(getitem, path, self.args)

    def _arguments(self, checked: list[Path], arrays: Arrays | None) -> list[Any]:
        """Fresh copies of the arguments, with these arrays in the places that are checked."""
        new = {path: x.copy() for path, x in paths(self.args).items() if backend.is_array(x)}
        for path, array in zip(checked, arrays or map(self._at, checked), strict=True):
            new[path] = backend.copy_to(array, self.device, np.float64)
        return list(replaced(self.args, new).values())

    def _on_device(self, arrays: Arrays) -> tuple:
        return tuple(backend.copy_to(array, self.device) for array in arrays)


def _not_constant(names: list[str], constants: Collection[str] | None) -> list[str]:
    fixed = {constants} if isinstance(constants, str) else set(constants or ())
    if unknown := fixed - set(names):
        raise ValueError(f"check_backward: no argument {unknown.pop()!r} among {names}")
    if fixed >= set(names):
        raise ValueError("check_backward: pass the arrays to check at, after the functions")
    return [name for name in names if name not in fixed]


def _prepared(arg: Any) -> Any:
    """An argument with its floats in float64. A list is an array, unless it is ragged."""
    arg = mapped(_as_array, arg)
    if isinstance(arg, list):
        with suppress(TypeError, ValueError):
            return _as_array(on_host(arg))
    return arg


def _as_array(x: Any) -> Any:
    x = backend.raw(as_numpy(x))
    if backend.is_array(x) and x.dtype.kind == "c":
        raise TypeError("check_backward: the arrays must be real, not complex")
    return x.astype(np.float64) if is_floats(x) else x


def _gradient(gradient: Any, scale: float) -> Any:
    """A gradient as an array. If it is none, it stays as it is, and fails for its input alone."""
    try:
        return np.asarray(on_host(gradient) * float(scale))
    except (TypeError, ValueError):
        return gradient
