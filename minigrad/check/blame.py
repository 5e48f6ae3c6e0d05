"""`gradcheck`: check a function as a whole, then its ops one by one to find the one at fault."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.check.anomaly import AnomalyError, watch_for_anomalies
from minigrad.check.calls import Call, OpCall
from minigrad.check.central_difference import TOLERANCE
from minigrad.check.checks import NOT_FINITE, check_gradients, check_values
from minigrad.check.estimates import norm
from minigrad.check.leaves import call_of
from minigrad.check.problem import flat
from minigrad.check.randomness import frozen_randomness
from minigrad.check.reachable import reachable
from minigrad.check.report import GradcheckError, Report
from minigrad.check.source import name_of, vjp_at
from minigrad.core.graph import Node
from minigrad.core.modes import enable_grad
from minigrad.core.tensors import Tensor
from minigrad.nn.module import Module

OP_ELEMENTS = 32  # when an op is rechecked, larger arguments are checked along directions


def gradcheck(
    f: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    seed: int = 0,
    elements: int | None = None,
    raise_on_failure: bool = True,
) -> Report:
    """Check the gradients of f(*inputs) against finite differences, in float64.

    f is a function or a module. It is checked by the inputs that need gradients (all floats, if
    none does) and by every parameter that it uses. `order=2` checks second derivatives too. Up to
    `elements` elements are checked one by one, and the rest along random directions.

    Raises GradcheckError unless the check passes: that is, if it fails or is inconclusive.
    """
    __tracebackhide__ = True  # pytest shows the caller's line, and then the report
    if order not in (1, 2):
        raise ValueError(f"gradcheck: the order is 1 or 2, not {order!r}")
    if not callable(f):
        raise TypeError(f"gradcheck: f must be a function or a module, not {type(f).__name__}")
    modules = [x for _, x in reachable(f, {"inputs": inputs}) if isinstance(x, Module)]
    with (
        frozen_randomness() as rewind,
        _buffers_kept(modules),
        enable_grad(),
        np.errstate(all="ignore"),
    ):
        call = call_of(f, inputs, rewind)
        report = _first_order(call, seed, elements)
        if report and order == 2:
            report = replace(_second_order(call, seed, elements), order=2)
    report.conclude(name_of(f))
    if raise_on_failure and not report:
        raise GradcheckError(report)
    return report


def _first_order(call: Call, seed: int, elements: int | None) -> Report:
    problem = call.problem()
    if not (report := check_values(problem)):
        return _trace_anomaly(call, report)
    report = check_gradients(problem, seed, elements, explain=False)
    if report:
        if not any(each.unresolved or each.kinks for each in report.inputs):
            return report
        # Noise or a kink can hide a fault in the whole that shows in the user's op alone.
        users = {node: at for node, at in call.nodes().items() if not node.op.built_in}
        return _blamed(report, users, seed, order=1)
    if report.cause == NOT_FINITE:
        error = _first_anomaly(call, forward=False)
        if error and error.discarded:  # every VJP may be right, and the mistake is the caller's
            return _with_anomaly(report, error)
    report = _blamed(report, call.nodes(), seed, order=1)
    if report.op is None and report.numeric is not None and report.cause != NOT_FINITE:
        report = check_gradients(problem, seed, elements, explain=True)
        report.notes.append(
            "No recorded op is wrong on its own. Either some of the work is outside the graph "
            "(detach, numpy, item, no_grad), or ops that sit on kinks make a smooth whole."
        )
    return _trace_anomaly(call, report) if report.op is None else report


def _second_order(call: Call, seed: int, elements: int | None) -> Report:
    """Check second derivatives, as the first derivatives of the backward pass."""
    report = _check_derivative(call, seed, elements, explain=False)
    if report:
        return report
    report = _blamed(report, call.nodes(), seed, order=2)
    if report.op is not None and report.inputs:
        # That op's VJP may be right, and yet call an op whose own VJP is wrong.
        deeper = _blamed(Report(inputs=report.inputs), call.derivative(seed).nodes(), seed, order=1)
        report = report if deeper else deeper
    return report


def _check_derivative(call: Call, seed: int, elements: int | None, explain: bool) -> Report:
    """Check the backward pass as a function of its own, after recording it."""
    try:
        problem = call.derivative(seed).problem()
        finite, count = problem.finite.all(), len(call.leaves)
        usual = flat(call.backward(problem.arrays[:count], problem.arrays[count:]))
    except Exception as error:
        return Report(
            failure=f"The backward pass can't be recorded: {type(error).__name__}: {error}",
            notes=["For higher derivatives, write the VJP with operators and minigrad's ops."],
        )
    if not finite and not isinstance(call, OpCall):
        return check_values(problem)
    if norm((usual - problem.values)[problem.finite]) > TOLERANCE * max(norm(problem.values), 1):
        return Report(failure="The backward pass gives other gradients when it is recorded.")
    return check_gradients(problem, seed, elements, explain)


def _blamed(whole: Report, nodes: dict[Node, str | None], seed: int, order: int) -> Report:
    """Check each op on its own. Returns the first failure, or the given report if all pass."""
    for node in _likeliest_first(nodes):
        with frozen_randomness() as rewind:
            call = OpCall(node, rewind)
            if order == 1:
                report = check_gradients(call.problem(), seed, OP_ELEMENTS, explain=True)
            else:
                report = _check_derivative(call, seed, OP_ELEMENTS, explain=True)
        if not report:
            places = {node.op.argument(i): i for i in call.places}
            report.source = vjp_at(node.op, places.get(report.argument, call.places[0]))
            report.failure = f"The fault is in {node.op.name}. {report.failure}"
            return replace(report, inputs=whole.inputs, op=node.op.name, called_at=nodes[node])
    return whole


def _likeliest_first(nodes: dict[Node, Any]) -> list[Node]:
    """The user's ops before ours, and one call of each op before its others."""
    first = {node.op: node for node in reversed(nodes)}
    return sorted(nodes, key=lambda node: (node.op.built_in, first[node.op] is not node))


def _trace_anomaly(call: Call, report: Report) -> Report:
    """If something is not finite, add the op that made it so."""
    if report.cause == NOT_FINITE and (error := _first_anomaly(call, forward=True)):
        return _with_anomaly(report, error)
    return report


def _first_anomaly(call: Call, forward: bool) -> AnomalyError | None:
    """Where a NaN or an infinity is first made, in the backward pass or, if asked, the forward."""
    arrays = call.arrays()
    if all(np.isfinite(x).all() for x in arrays):
        problem = call.problem()
        upstream = problem.upstream(np.random.default_rng(0))
        try:
            with watch_for_anomalies(forward):
                problem.gradients(upstream)
        except AnomalyError as error:
            return error
    return None


def _with_anomaly(report: Report, error: AnomalyError) -> Report:
    report.op, report.called_at = error.op, error.line
    report.notes += [f"It begins in {str(error).splitlines()[0]}", *error.discarded]
    return report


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
