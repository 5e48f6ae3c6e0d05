"""`gradcheck`: the gradient check for a function or a module that differentiates itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.check import blame
from minigrad.check.checks import check_forward
from minigrad.check.leaves import call_of, prepared
from minigrad.check.nested import contents, mapped
from minigrad.check.problem import Arrays, is_floats, on_host
from minigrad.check.randomness import frozen_randomness
from minigrad.check.reachable import reachable
from minigrad.check.report import GradcheckError, Report
from minigrad.check.source import CRASHES, name_of
from minigrad.check.values import crashed
from minigrad.core.modes import enable_grad
from minigrad.core.tensors import Tensor
from minigrad.nn.module import Module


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

    f is a function or a module. It is checked by the inputs that need gradients (all floats, if
    none does) and by every parameter that it uses. Its values must agree with `reference`, if
    given. `order=2` checks second derivatives too. Up to `elements` elements are checked one by
    one, and the rest along random directions.

    Raises GradcheckError unless the check passes: that is, if it fails or is inconclusive.
    """
    __tracebackhide__ = True  # pytest shows the caller's line, and then the report
    if order not in (1, 2):
        raise ValueError(f"gradcheck: the order is 1 or 2, not {order!r}")
    if not callable(f):
        raise TypeError(f"gradcheck: f must be a function or a module, not {type(f).__name__}")
    found = reachable(f, {"inputs": inputs, "reference": reference})
    modules = [x for _, x in found if isinstance(x, Module)]
    with (
        frozen_randomness() as rewind,
        _buffers_kept(modules),
        enable_grad(),
        np.errstate(all="ignore"),
    ):
        right = _reference_values(reference, inputs) if reference else None
        call = call_of(f, inputs, rewind)
        problem = call.problem()
        if raise_on_failure and reference is None:
            with suppress(SystemExit):
                problem.outputs  # noqa: B018 (if this is no grader, f's own traceback helps most)
        report = check_forward(problem, None if right is None else lambda count: right)
        try:
            if not report:
                report = blame.trace_anomaly(call, report)
            elif (report := blame.first_order(call, problem, seed, elements)) and order == 2:
                report = replace(blame.second_order(call, seed, elements), order=2)
        except CRASHES as error:
            report = crashed("A later call", error)
    report.conclude(name_of(f), problem)
    if raise_on_failure and not report:
        raise GradcheckError(report)
    return report


def _reference_values(reference: Callable, inputs: tuple) -> Arrays:
    """It may be written for tensors, or for NumPy's arrays."""
    args = mapped(
        lambda x: Tensor(x.array.astype(float)) if _has_floats(x) else x, prepared(inputs, True)
    )
    try:
        result = reference(*args)
    except Exception:
        result = reference(*mapped(lambda x: x.numpy() if isinstance(x, Tensor) else x, args))
    return [out for out in map(on_host, contents(result)) if is_floats(out)]


def _has_floats(x: Any) -> bool:
    return isinstance(x, Tensor) and is_floats(x.array)


@contextmanager
def _buffers_kept(modules: list[Module]) -> Iterator[None]:
    """Restore a module's running statistics afterwards, since a check calls it many times."""
    kept = [(module, dict(vars(module))) for module in modules]
    for module, attributes in kept:
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):
                vars(module)[name] = value.copy()
            elif isinstance(value, Tensor) and not value.requires_grad:
                vars(module)[name] = Tensor(value.array.copy())
    try:
        yield
    finally:
        for module, attributes in kept:
            vars(module).clear()
            vars(module).update(attributes)
