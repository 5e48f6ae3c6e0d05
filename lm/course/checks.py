"""`check`, with which a test judges a student's function and says what is wrong with it."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

import minigrad as mg
from lm.course.answers import ANSWERS_FILE, brief, difference, plain
from lm.course.lines import Source
from lm.course.parts import Wrong

AsIf = Mapping[str, Mapping[str, Any]]
MARGIN = 1.05  # times the solution's perplexity


class Check:
    """The checks of one test. They take its `answers` in turn or, on the solution, record them.

    `as_if` names likely mistakes, each with the arguments on which the solution gives the same
    wrong result: {"b were left out": {"b": 0 * b}}.
    """

    def __init__(self, answers: list[Any], recording: bool) -> None:
        self._answers, self._recording, self._unread = answers, recording, iter(answers)
        self._changes: list[str] = []
        self.remarks: list[str] = []

    def remark(self, text: str) -> None:
        """Tell the student something, even though the test passes."""
        self.remarks.append(text)

    def equal(self, value: Any, name: str) -> None:
        """`value` is what it was with the solution."""
        if fault := difference(plain(value), self._answer(lambda: plain(value)), name):
            raise Wrong(fault)

    def result(self, function: Callable, *args: Any, as_if: AsIf | None = None) -> None:
        """`function(*args)` gives the solution's result, and leaves its arguments as they were."""
        self._compare(function, args, as_if or {}, is_pair=False)
        self._note_changes(function, args)

    def forward(self, function: Callable, *args: Any, as_if: AsIf | None = None) -> None:
        """The same for `out, cache = function(*args)`, where the cache is the student's affair."""
        self._compare(function, args, as_if or {}, is_pair=True)
        self._note_changes(function, args)

    def backward(self, forward: Callable, backward: Callable, *args: Any) -> None:
        """`backward(dout, cache)` is right. Each gradient earns an equal share of the points."""
        try:
            out, cache = self._compare(forward, args, {}, is_pair=True)
        except Wrong as error:
            raise Wrong(f"Mend {forward.__name__} first.\n{error}") from None
        self._note_changes(backward, (np.cos(out), cache))  # an error here keeps its traceback
        report = mg.check_backward(forward, backward, *args, raise_on_failure=False)
        _judge(report, backward, others=0)

    def loss(self, function: Callable, *args: Any) -> None:
        """`loss, gradients = function(*args)` are right. The loss earns one share of the points."""
        self.forward(function, *args)
        report = mg.check_backward(function, None, *args, constants=(), raise_on_failure=False)
        _judge(report, function, others=1)

    def parameters(self, params: Any, names: str) -> None:
        """A list of arrays, whose names are given with spaces between, is the solution's."""
        _check_list(params, len(names.split()))
        for name, value in zip(names.split(), params, strict=True):
            self.equal(value, f"After training, {name}")

    def learns(self, loss: Callable, params: list, train: Callable[[], Any]) -> None:
        """`train()` gives parameters whose `loss(*params)` is nearly as low as the solution's."""
        before = float(loss(*params))
        self.equal(before, "The held-out loss before training")  # so `loss` can be trusted
        _check_list(trained := train(), len(params))
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(loss(*trained)))
        target = MARGIN * self._answer(lambda: perplexity)
        outcome = f"The held-out perplexity went from {math.exp(before):.4g} to {perplexity:.4g}."
        if not perplexity <= target:
            raise Wrong(f"{outcome} It should come down to {target:.4g} or less.")
        self.remark(outcome)

    def conclude(self) -> None:
        """The test has passed. Right results from a function that spoils its inputs earn half."""
        if self._changes:
            raise Wrong(self._changes[0], credit=0.5)

    def _note_changes(self, function: Callable, args: tuple) -> None:
        function(*(copies := deepcopy(args)))
        for name, old, new in zip(_parameters(function), args, copies, strict=False):
            if difference(plain(new), plain(old)):
                self._changes.append(
                    f"The result is right, but the argument {name} was changed, and the caller "
                    "may still need it. Work on a copy, or write `a = a - b` for `a -= b`."
                )

    def _answer(self, compute: Callable[[], Any]) -> Any:
        if self._recording:
            self._answers.append(compute())
        for answer in self._unread:
            return answer
        raise Wrong(f"{ANSWERS_FILE} has no answer for this check. Has the test been changed?")

    def _compare(self, function: Callable, args: tuple, as_if: AsIf, is_pair: bool) -> Any:
        result = function(*deepcopy(args))
        if is_pair and not (isinstance(result, tuple) and len(result) == 2):
            raise Wrong(f"{function.__name__} must return a pair. Keep the given `return` line.")
        answer = self._answer(lambda: _answer_of(function, args, as_if, is_pair))
        got = plain(result[0] if is_pair else result)
        if not (fault := difference(got, answer["result"], "result")):
            return result
        faults = _faults_by_variable(function, result, answer["variables"], is_pair) or [fault]
        matching = [key for key, each in answer["as_if"].items() if not difference(got, each)]
        causes = [f"That is what you would get if {mistake}." for mistake in matching[:1]]
        raise Wrong("\n".join([f"In {_show_call(function, args)}:", *causes, *faults]))


def _parameters(function: Callable) -> list[str]:
    return list(inspect.signature(function).parameters)


def _show_call(function: Callable, args: tuple) -> str:
    named = zip(_parameters(function), map(_show_argument, args), strict=False)
    return f"{function.__name__}({', '.join(f'{name}={text}' for name, text in named)})"


def _show_argument(value: Any) -> str:
    """An array that is too long to read appears as its shape."""
    text = brief(plain(value))
    return f"<{value.shape} array>" if isinstance(value, np.ndarray) and len(text) > 30 else text


def _check_list(params: Any, count: int) -> None:
    if not isinstance(params, list | tuple) or len(params) != count:
        raise Wrong(f"The result must be a list of {count} arrays, not {brief(plain(params))}.")


def _answer_of(solution: Callable, args: tuple, as_if: AsIf, is_pair: bool) -> dict[str, Any]:
    def result(changes: Mapping[str, Any]) -> Any:
        arguments = inspect.signature(solution).bind(*args).arguments | dict(changes)
        found = solution(**deepcopy(arguments))
        return plain(found[0] if is_pair else found)

    variables = _variables(solution, solution(*deepcopy(args)))
    if is_pair:  # of a cache, only the arrays that the function computed have a right value
        variables = {
            name: value
            for name, value in variables.items()
            if isinstance(value, np.ndarray | float) and name not in _parameters(solution)
        }
    return {
        "result": result({}),
        "as_if": {mistake: result(changes) for mistake, changes in as_if.items()},
        "variables": {name: plain(value) for name, value in variables.items()},
    }


def _variables(function: Callable, result: Any) -> dict[str, Any]:
    """The values in a result, by the names that the function's `return` line gives them."""
    names, values = Source(function).names(), list(_flattened(result))
    pairs = zip(names, values, strict=True) if len(names) == len(values) else ()
    return {name: value for name, value in pairs if name}


def _flattened(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple):
        for each in result:
            yield from _flattened(each)
    else:
        yield result


def _faults_by_variable(
    function: Callable, result: Any, answers: dict[str, Any], is_pair: bool
) -> list[str]:
    """Which of the returned variables are wrong, and the lines behind them. It may find none."""
    source, variables = Source(function), _variables(function, result)
    faults = {
        source.names().index(name): difference(plain(variables[name]), answer, name)
        for name, answer in answers.items()
        if name in variables
    }
    right = [i for i, fault in faults.items() if not fault]
    # Of a pair, only the first is being judged. A wrong gradient beside a loss is another mistake.
    wrong = {i: f for i, f in faults.items() if f and (not is_pair or source.feeds_first(i))}
    return [*wrong.values(), *_look_at(source.suspects(wrong, right))]


def _look_at(lines: list[str]) -> list[str]:
    return ["Look first at:", *lines] if lines else []


def _judge(report: mg.Report, function: Callable, others: int) -> None:
    """Share out the credit. The gradients are returned after `others` values, which were right."""
    if report:
        return
    passed = [True] * others + [each.passed for each in report.inputs]
    wrong = [i for i, is_right in enumerate(passed) if not is_right]
    right = [i for i, is_right in enumerate(passed) if is_right]
    lines = _look_at(Source(function).suspects(wrong, right))
    # The checker names the forward function, but the student has that one right.
    report.function, report.op, report.source = function.__name__, None, None
    credit = len(right) / (len(right) + max(len(wrong), 1))  # a failed check never earns it all
    raise Wrong("\n".join([str(report), "", *lines]).rstrip(), credit)
