"""Check a function as a whole, then its ops one by one to find the one at fault."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from minigrad.check.anomaly import AnomalyError, watch_for_anomalies
from minigrad.check.calls import Call, OpCall
from minigrad.check.central_difference import TOLERANCE
from minigrad.check.checks import check_gradients
from minigrad.check.estimates import norm
from minigrad.check.problem import Differentiable, Problem, Suspect, flat, signed
from minigrad.check.randomness import frozen_randomness
from minigrad.check.report import Report
from minigrad.check.values import NOT_FINITE, check_values

OP_ELEMENTS = 32  # when an op is rechecked, larger arguments are checked along directions


def first_order(call: Differentiable, problem: Problem, seed: int, elements: int | None) -> Report:
    report = check_gradients(problem, seed, elements, explain=False)
    if report:
        if not any(each.unresolved or each.kinks for each in report.inputs):
            return report
        # Noise or a kink can hide a fault in the whole that shows in the user's op alone.
        users = [each for each in call.suspects() if not each.built_in]
        return _blamed(report, users, seed, order=1)
    if report.cause == NOT_FINITE:
        error = _first_anomaly(call, forward=False)
        if error and error.discarded:  # every VJP may be right, and the mistake is the caller's
            return _with_anomaly(report, error)
    report = _blamed(report, call.suspects(), seed, order=1)
    if report.op is None and report.numeric is not None and report.cause != NOT_FINITE:
        report = check_gradients(problem, seed, elements, explain=True)
        report.notes.append(
            "No recorded op is wrong on its own. Either some of the work is outside the graph "
            "(detach, numpy, item, no_grad, stop_gradient), or ops that sit on kinks make a "
            "smooth whole."
        )
    return trace_anomaly(call, report) if report.op is None else report


def second_order(call: Differentiable, seed: int, elements: int | None) -> Report:
    """Check second derivatives, as the first derivatives of the backward pass."""
    report = _check_derivative(call, seed, elements, explain=False)
    if report:
        return report
    report = _blamed(report, call.suspects(), seed, order=2)
    if report.op is not None and report.inputs:
        # That op's VJP may be right, and yet call an op whose own VJP is wrong.
        deeper = _blamed(
            Report(inputs=report.inputs), _derivative(call, seed).suspects(), seed, order=1
        )
        report = report if deeper else deeper
    return report


def _check_derivative(
    call: Differentiable, seed: int, elements: int | None, explain: bool
) -> Report:
    """Check the backward pass as a function of its own, after recording it."""
    try:
        problem = _derivative(call, seed).problem()
        finite, first = problem.finite.all(), call.problem()
        usual = flat(first.gradients(flat(problem.arrays[len(first.arrays) :])))
    except Exception as error:
        return Report(
            failure=f"The backward pass can't be recorded: {type(error).__name__}: {error}",
            notes=["For higher derivatives, write the VJP with operators and the library's ops."],
        )
    if not finite and not isinstance(call, OpCall):
        return check_values(problem)
    if norm((usual - problem.values)[problem.finite]) > TOLERANCE * max(norm(problem.values), 1):
        return Report(failure="The backward pass gives other gradients when it is recorded.")
    return check_gradients(problem, seed, elements, explain)


def _derivative(call: Differentiable, seed: int) -> Differentiable:
    rng, outputs = np.random.default_rng([seed, 2]), call.problem().outputs
    return call.derivative([signed(rng, out.size).reshape(out.shape) for out in outputs])


def _blamed(whole: Report, suspects: Iterable[Suspect], seed: int, order: int) -> Report:
    """Check each op on its own. Returns the first failure, or the given report if all pass."""
    for op in _likeliest_first(list(suspects)):
        with frozen_randomness() as rewind:
            call = op.alone(rewind)
            if order == 1:
                report = check_gradients(call.problem(), seed, OP_ELEMENTS, explain=True)
            else:
                report = _check_derivative(call, seed, OP_ELEMENTS, explain=True)
        if not report:
            report.source = report.source or op.source(report.argument)
            report.failure = f"The fault is in {op.name}. {report.failure}"
            return replace(report, inputs=whole.inputs, op=op.name, called_at=op.called_at)
    return whole


def _likeliest_first(ops: list[Suspect]) -> list[Suspect]:
    """The user's ops before ours, and one call of each op before its others."""
    first = {op.name: op for op in reversed(ops)}
    return sorted(ops, key=lambda op: (op.built_in, first[op.name] is not op))


def trace_anomaly(call: Differentiable, report: Report) -> Report:
    """If something is not finite, add the op that made it so."""
    if report.cause == NOT_FINITE and (error := _first_anomaly(call, forward=True)):
        return _with_anomaly(report, error)
    return report


def _first_anomaly(call: Differentiable, forward: bool) -> AnomalyError | None:
    """Where a NaN or an infinity is first made, in the backward pass or, if asked, the forward."""
    if isinstance(call, Call) and all(np.isfinite(x).all() for x in call.arrays()):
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
