"""Why is this gradient wrong? Each familiar mistake predicts the wrong values exactly.

A cause is named only if its prediction holds for every element sampled, both here and at a
second point with another upstream gradient. One element alone is always "off by a factor".
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigrad.check.estimates import Line, Verdict
from minigrad.check.problem import Problem

SAMPLED = 8  # elements of the gradient, and as many again of those that are not zero
IGNORED = "the upstream gradient is ignored"
TRANSPOSED = "the gradient is transposed"
UNSUMMED = "a broadcast is not summed"


class Evidence:
    """The claimed gradient of input i, and the numerical one at a few of its elements."""

    def __init__(self, problem: Problem, i: int, places: np.ndarray, rng: Any) -> None:
        self.problem, self.i, self.shape = problem, i, problem.arrays[i].shape
        self.u = problem.upstream(rng)
        self.gradient = problem.gradients(self.u)[i]
        self.columns, kept, derivatives = [], [], []
        for place in places:
            line = Line(problem, i, place)
            verdict, estimate = line.judge(float(self.u @ line.central()), self.u)
            if verdict in (Verdict.RIGHT, Verdict.NEAR_KINK):
                self.columns.append(line.central(estimate.step))  # a column of the Jacobian
                kept.append(place)
                derivatives.append(estimate.value)
        self.places, self.true = np.array(kept, int), np.array(derivatives)

    def at_places(self, gradient: np.ndarray) -> np.ndarray:
        return gradient.reshape(-1)[self.places]

    def is_repaired_by(self, repair: Callable[[np.ndarray], np.ndarray]) -> bool:
        return bool(self.true.any()) and _close(self.at_places(repair(self.gradient)), self.true)

    def keeps_one_term(self) -> bool:
        """Whether each element got the gradient of just one of the outputs that it went into."""
        pairs = zip(self.at_places(self.gradient), self.columns, strict=True)
        return all(_is_one_of(claimed, (self.u * column)[column != 0]) for claimed, column in pairs)

    def is_broadcast(self) -> bool:
        """Whether each element goes into just the outputs that broadcasting would take it to."""
        shape = self.problem.outputs[0].shape
        if not _broadcasts(self.shape, shape) or self.problem.outputs[0].size != len(self.u):
            return False
        sources = _sources(self.shape, shape)
        pairs = zip(self.places, self.columns, strict=True)
        return all((sources[column != 0] == place).all() for place, column in pairs)

    def is_lookup(self) -> bool:
        """Whether the outputs are copies of the input's elements, perhaps all scaled alike."""
        derivatives = np.concatenate([column[column != 0] for column in self.columns])
        return _close(derivatives, derivatives[:1])

    def uses_untransposed_jacobian(self) -> bool:
        """Whether the VJP gave J u in place of Jᵀ u, as grad @ W does in place of grad @ W.T."""
        if self.gradient.size != len(self.u):
            return False
        pushed = Line(self.problem, self.i, slice(None), self.u).central()
        return bool(pushed.any()) and _close(self.gradient.ravel(), pushed)


def find_cause(problem: Problem, i: int, worst: int, rng: np.random.Generator) -> str | None:
    """What is wrong with the gradient of input i, which is known to be wrong at `worst`."""
    size = problem.arrays[i].size
    try:
        again = problem.gradients(problem.upstream(rng))[i]
        pools = [np.array([worst]), np.arange(size), np.flatnonzero(again.ravel()[:size])]
        places = np.unique(np.concatenate([rng.permutation(pool)[:SAMPLED] for pool in pools]))
        trials = [Evidence(each, i, places, rng) for each in (problem, problem.nearby(rng))]
    except Exception:  # the second point is ours, and the function need not accept it
        return None
    here = trials[0]
    if here.gradient.shape != here.shape:
        return _cause_of_shape(trials)
    if not any(trial.gradient.any() for trial in trials):
        return "the gradient is all zeros"
    if np.array_equal(here.gradient, again):
        return IGNORED
    if not all(len(trial.places) for trial in trials) or here.is_repaired_by(lambda g: g):
        return None
    return _cause_of_values(trials)


def _cause_of_shape(trials: list[Evidence]) -> str | None:
    given, shape = trials[0].gradient.shape, trials[0].shape
    if given[::-1] == shape and _all_repaired(trials, np.transpose):
        return TRANSPOSED
    if _broadcasts(shape, given) and np.prod(given) > np.prod(shape):
        sources = _sources(shape, given)
        if _all_repaired(trials, lambda g: np.bincount(sources, g.ravel())):
            return UNSUMMED
    return None


def _cause_of_values(trials: list[Evidence]) -> str | None:
    here = trials[0]
    largest = np.abs(here.true).argmax()
    factor = here.at_places(here.gradient)[largest] / here.true[largest]
    if 0 < abs(factor) < np.inf and _all_repaired(trials, lambda g: g / factor):
        return _name_factor(float(factor), here)
    if any(_all_repaired(trials, transpose) for transpose in _transposes(here.shape)):
        return TRANSPOSED
    if all(trial.keeps_one_term() for trial in trials):
        if here.is_broadcast():
            return f"{UNSUMMED}: each element gets the gradient of only one of its uses"
        if here.is_lookup():
            return "repeated indices are overwritten, not added up (np.add.at adds them)"
    if all(trial.uses_untransposed_jacobian() for trial in trials):
        return "a transpose is missing: the VJP multiplies by the Jacobian, not by its transpose"
    return None


def _name_factor(factor: float, here: Evidence) -> str:
    if _close(factor, -1):
        return "the sign is flipped"
    cause = f"off by a factor of {factor:.5g}"
    inputs, outputs = int(np.prod(here.shape)), len(here.u)
    if here.is_broadcast() and outputs > inputs and _close(factor, inputs / outputs):
        return f"{cause}, as if a broadcast were averaged and not summed"
    if outputs < inputs:  # a reduction, which may well be a mean
        for n in (inputs // outputs, *here.shape):
            if n > 1 and _close(factor, n):
                return f"{cause}, as if a 1/N were missing (N = {n})"
            if n > 1 and _close(factor, 1 / n):
                return f"{cause}, as if there were a 1/N too many (N = {n})"
    return cause


def _transposes(shape: tuple[int, ...]) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Each way to swap two axes, undoing any reshape that hid the swap."""
    for a, b in itertools.combinations(range(len(shape)), 2):
        swapped = list(shape)
        swapped[a], swapped[b] = shape[b], shape[a]
        yield lambda g, a=a, b=b, swapped=swapped: g.reshape(swapped).swapaxes(a, b)  # type: ignore[misc]


def _all_repaired(trials: list[Evidence], repair: Callable[[np.ndarray], np.ndarray]) -> bool:
    return all(trial.is_repaired_by(repair) for trial in trials)


def _close(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, rtol=1e-5, atol=1e-8 * np.abs(b).max(initial=0)))


def _is_one_of(value: float, terms: np.ndarray) -> bool:
    return bool(np.isclose(value, terms, rtol=1e-5, atol=0).any()) if terms.size else value == 0


def _sources(small: tuple[int, ...], large: tuple[int, ...]) -> np.ndarray:
    """For each element of a broadcast, the flat index of the element that it copies."""
    return np.broadcast_to(np.arange(np.prod(small, dtype=int)).reshape(small), large).ravel()


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    try:
        return np.broadcast_shapes(small, large) == large
    except ValueError:
        return False
