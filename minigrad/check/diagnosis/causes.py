"""Why is this gradient wrong? Each hypothesis predicts the wrong values exactly, or is dropped.

A prediction must hold for every element measured, and again at a second point with another
upstream gradient: one element alone is always "off by a factor". A cause first says what was
measured. What follows "as if" or "as when" is a guess at the code behind it.

The hypotheses here are about the gradient as a whole. Those in terms.py and jacobians.py are about
its terms.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from minigrad.check.diagnosis import jacobians, terms
from minigrad.check.diagnosis.clues import find_clues, in_the_input
from minigrad.check.diagnosis.evidence import FEWEST, Evidence
from minigrad.check.diagnosis.rearrangements import along, reflections, repairs
from minigrad.check.problem import Arrays, Problem
from minigrad.check.source import CRASHES

IGNORED = "the upstream gradient is ignored"

Hypothesis = Callable[[Evidence], Iterator[str]]  # it yields the causes that fit one point


def diagnose(problem: Problem, i: int, worst: int, rng: Any) -> tuple[str | None, list[str]]:
    """The cause, if one fits, and some clues. Input i's gradient is wrong at the place `worst`."""
    with suppress(*CRASHES):  # we make up inputs, and the function need not accept them
        here, nearby = Evidence(problem, i, worst, rng), problem.nearby(rng)
        glance = cache(lambda: Evidence(nearby, i, worst, rng, FEWEST))
        if here.gradient.shape != here.x.shape:
            return _first_to_fit([rearranged], here, glance), []
        if not here.wrong.any() and here.gradient.any():
            return None, []
        if cause := _first_to_fit(OF_THE_WHOLE, here, glance):
            return cause, []
        if here.wrong.sum() == 1:  # which fits any pattern
            lookups = [terms.overwritten, terms.repeated_indices]
            return _first_to_fit(lookups, here, glance), list(in_the_input(here))
        cause = _of_the_terms(here, nearby, worst) or _at_the_first_step(here, nearby, worst)
        return cause, find_clues(here, explained=bool(cause))
    return None, []


def _of_the_terms(here: Evidence, nearby: Problem, worst: int) -> str | None:
    there = cache(lambda: Evidence(nearby, here.i, worst, here.rng))
    return _first_to_fit(OF_THE_TERMS, here, there)


def _at_the_first_step(e: Evidence, nearby: Problem, worst: int) -> str | None:
    """Over many steps, one mistake spoils every term. From h0 to the first output, it is plain."""
    shape = e.problem.outputs[0].shape
    for axis in range(min(2, len(shape) - 1)):
        if shape[:axis] + shape[axis + 1 :] == e.x.shape:
            here = Evidence(_first_step(e.problem, axis), e.i, worst, e.rng)
            if not here.wrong.any() or (e.x.ndim > 1 and here.true_rows[here.lags[0] != 0].any()):
                continue  # a state's rows are separate examples, unlike a weight's of that shape
            if cause := _of_the_terms(here, _first_step(nearby, axis), worst):
                return f"in the first step along axis {axis}, {cause}"
    return None


def _first_step(problem: Problem, axis: int) -> Problem:
    def backward(arrays: Arrays, upstreams: Arrays, seed: int) -> list[Any]:
        padded = [np.zeros(out.shape) for out in problem.outputs]
        padded[0][along(axis, 0)] = upstreams[0]
        return problem.backward(arrays, padded, seed)

    return replace(
        problem, forward=lambda xs: [problem.forward(xs)[0].take(0, axis)], backward=backward
    )


def _first_to_fit(hypotheses: Sequence[Hypothesis], here: Evidence, there: Callable) -> str | None:
    def measured(cause: str) -> str:
        return cause.partition(", as ")[0]

    for hypothesis in hypotheses:
        with suppress(*CRASHES):
            for cause in hypothesis(here):
                if measured(cause) in map(measured, hypothesis(there())):
                    return cause
    return None


def unwritten(e: Evidence) -> Iterator[str]:
    if not e.gradient.any():
        yield "the gradient is all zeros"
    elif np.array_equal(e.gradient, e.claim(2 * e.u + 1)):
        yield IGNORED


def scaled(e: Evidence) -> Iterator[str]:
    largest = abs(e.true).argmax()
    factor = e.rounded(e.claimed[largest] / e.true[largest])
    if e.same(e.claimed, factor * e.true):
        yield "the sign is flipped" if factor == -1 else _off_by(factor, e)


def _off_by(factor: float, e: Evidence) -> str:
    cause, inputs, outputs = f"off by a factor of {factor:.5g}", e.x.size, len(e.u)
    if outputs > inputs and e.is_broadcast and e.same(factor, inputs / outputs):
        return f"{cause}, as if a broadcast were averaged and not summed"
    sizes = [inputs // outputs, *e.x.shape] if outputs < inputs else []  # it may well be a mean
    if e.same(e.jacobian[e.jacobian != 0], 1 / factor):
        sizes.append(e.terms_per_output.max())  # it is one
    leading = [e.problem.arrays[k].shape[:1] for k in e.others] + [e.output_shape[:-1]]
    batches = [n for shape in leading for n in shape if n > 2]  # a 2 is more often a square's
    for n in (n for n in sizes + batches if n > 1):
        if e.same(factor, n):
            return f"{cause}, as if a 1/N were missing (N = {n})"
        if e.same(factor, 1 / n):
            return f"{cause}, as if there were a 1/N too many (N = {n})"
    return cause


def rearranged(e: Evidence) -> Iterator[str]:
    """The right numbers come out, but in the wrong places."""
    for cause, undo in repairs(e.gradient.shape, e.x.shape):
        if e.is_true(undo(e.gradient)):
            yield cause
    for k in e.others:
        if e.is_true(e.gradients[k]) and not e.is_right_for(k):
            yield f"the gradients are out of order: this one's is returned for {e.problem.names[k]}"
    if len(e.u) > e.x.size and e.is_broadcast and e.same(e.jacobian.sum(axis=1), 1):  # a bias
        upstream = e.u.reshape(e.output_shape)
        sums = map(upstream.sum, combinations(range(upstream.ndim), upstream.ndim - 1))
        if any(len(each) == e.gradient.size and e.same(e.gradient.ravel(), each) for each in sums):
            yield "the upstream gradient is summed over the wrong axis"


def rearranged_on_the_way_in(e: Evidence) -> Iterator[str]:
    """The gradient comes out right if the backward pass is given something rearranged."""
    if e.x.size == len(e.u) and e.same(e.gradient.ravel(), e.along(e.i, ..., e.u)):
        yield "a transpose is missing: the VJP multiplies by the Jacobian, not by its transpose"
    for k in e.others:
        for how, undo in reflections(e.problem.arrays[k].shape):
            if e.is_true(e.claim(e.u, {k: undo(e.problem.arrays[k])})):
                yield f"the backward pass uses {e.problem.names[k]} {how}"
    for how, undo in reflections(e.output_shape):
        if e.is_true(e.claim(undo(e.u.reshape(e.output_shape)).ravel())):
            yield f"the backward pass uses the upstream gradient {how}"


def last_step_skipped(e: Evidence) -> Iterator[str]:
    """The gradient comes out right if we take the upstream gradient through the activation."""
    y = e.problem.values
    sigmoid = 1 / (1 + np.exp(-y))
    for name, fits, derivative, taken_at_y in [
        ("tanh", abs(y) <= 1, 1 - y**2, 1 - np.tanh(y) ** 2),
        ("sigmoid", abs(y - 0.5) <= 0.5, y * (1 - y), sigmoid * (1 - sigmoid)),
        ("ReLU", y >= 0, y > 0, 1),
    ]:
        if fits.all() and e.is_true(e.claim(e.u * derivative)):
            yield f"the derivative of the final {name} is missing"
        elif fits.all() and e.is_true(e.claim(e.u * derivative / taken_at_y)):
            yield f"the derivative of the final {name} is taken at its output, not at its input"


def penalty(e: Evidence) -> Iterator[str]:
    """A loss's gradient is a × the true one + b × the input, which is ½‖x‖²'s gradient."""
    basis = np.stack([e.true, e.u[0] * e.x.ravel()[e.places]], axis=1)
    (a, b), _, rank, _ = np.linalg.lstsq(basis, e.claimed, rcond=1e-3)
    if len(e.u) == 1 and len(basis) > 2 and rank == 2 and e.same(basis @ [a, b], e.claimed):
        if (a := e.rounded(a)) == 1:
            term = f"{e.rounded(-b):.5g} * {e.name}"
            yield f"a term {term} is missing, as when an L2 penalty's gradient is left out or wrong"
        elif abs(a) > e.tolerance:
            yield f"but for a multiple of {e.name}, such as an L2 penalty's, {_off_by(a, e)}"


OF_THE_WHOLE = [unwritten, scaled, rearranged, rearranged_on_the_way_in, last_step_skipped, penalty]
OF_THE_TERMS = [
    *(terms.without_upstream, terms.overwritten, terms.repeated_indices),
    *(jacobians.direct_path, terms.path, terms.symmetry, terms.overwritten_in_time),
    *(jacobians.coupling, jacobians.routing, jacobians.masking, terms.low_rank),
]
