"""Where is this gradient wrong? A clue is something measured, at the point that was checked."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from minigrad.check.diagnosis.evidence import Evidence
from minigrad.check.diagnosis.rearrangements import axes_in_words, blocks, spatial_axes, subscript
from minigrad.check.source import CRASHES


def find_clues(e: Evidence, explained: bool) -> list[str]:
    clues: list[str] = []
    with suppress(*CRASHES):  # we make up inputs, and the function need not accept them
        clues.extend(in_the_input(e))
        clues.extend(in_the_output(e))
        clues.extend(() if explained or clues else in_the_first_step(e))
        clues.extend(() if explained else with_special_weights(e))
        clues.extend(() if explained or clues else with_linear_activations(e))
    return clues


def in_the_input(e: Evidence) -> Iterator[str]:
    # An element whose gradient is rightly zero, such as an unused row, shows nothing.
    wrong, right = e.places[e.wrong], e.places[~e.wrong & ~e.agree(0, e.true)]
    among = _among(len(e.places), e.x.size, "elements")
    if not e.x.ndim:
        return
    index, axes = _region(e.x.shape, wrong, right, bool(among)), _border(e.x.shape, wrong, right)
    if axes and (not index or "[[" in index):
        yield f"{among}only the border of {e.name} is wrong, along {axes_in_words(axes)}"
    elif index:
        yield f"{among}only {e.name}{index} is wrong"
    for sign, word in (-1, "negative"), (1, "positive"):
        has_sign = np.sign(e.x.ravel()) == sign
        if min(len(wrong), len(right)) > 3 and has_sign[wrong].all() and not has_sign[right].any():
            yield f"{among}it is wrong just where {e.name} is {word}"
    claimed, true = e.claimed[e.wrong], e.true[e.wrong]
    if len(np.unique(true)) > 2 and e.same(claimed, (factor := claimed[0] / true[0]) * true):
        yield f"where it is wrong, it is off by a factor of {e.rounded(factor):.5g}"


def in_the_output(e: Evidence) -> Iterator[str]:
    if not e.is_linear:
        yield "it is not linear in the upstream gradient, as when a term lacks it or a mask uses it"
        return
    is_wrong = e.wrong_entries.any(axis=1)
    wrong, right = e.rows[is_wrong], e.rows[~is_wrong & e.true_rows.any(axis=1)]
    among = _among(len(e.rows), len(e.u), "outputs")
    if len(outputs := e.problem.outputs) > 1:
        owners = np.repeat(np.arange(len(outputs)), [out.size for out in outputs])
        if index := _region((len(outputs),), owners[wrong], owners[right], sampled=False):
            yield f"{among}only the terms from outputs{index} are wrong"
    elif e.terms_per_output.max() > 1 or len(e.u) != e.x.size:  # or the input says it all
        if index := _region(e.output_shape, wrong, right, sampled=bool(among)):
            yield f"{among}only the terms from output{index} are wrong"
        yield from _across_steps(e)


def _across_steps(e: Evidence) -> Iterator[str]:
    """In a recurrence, each step of the input reaches that step of the output, and later ones."""
    for axis, lag in enumerate(e.lags):
        lags, wrong = lag[e.true_rows != 0], lag[e.wrong_entries]
        if e.output_shape[axis] == e.x.shape[axis] and lags.min() == 0 < lags.max() and wrong.all():
            yield (
                f"it is right within each time step (axis {axis}), so look at what is carried from "
                "one step to another"
            )


def in_the_first_step(e: Evidence) -> Iterator[str]:
    """Time spreads one gate's error to all the gates, but not in the first output's gradient."""
    is_sequence = len(e.output_shape) > 2 and len(e.places) == e.x.size
    for axis in (0, 1) if is_sequence and e.has_pattern else ():
        first = np.unravel_index(e.rows, e.output_shape)[axis] == 0
        wrong, used = e.wrong_entries[first].any(axis=0), e.true_rows[first].any(axis=0)
        right = e.places[used & ~wrong]
        if wrong.any() and (index := _region(e.x.shape, e.places[wrong], right, sampled=True)):
            yield f"for the output's first step along axis {axis}, only {e.name}{index} is wrong"


def with_special_weights(e: Evidence) -> Iterator[str]:
    """A wrong term vanishes with any weight that multiplies it."""
    zeros, ones = [], []
    for k in e.others:
        x, name = e.problem.arrays[k], e.problem.names[k]
        if e.is_right_with({k: np.zeros_like(x)}):
            narrower = (b for b in blocks(x.shape, e.x.shape) if e.is_right_with({k: _cut(x, b)}))
            zeros.append(name + subscript(next(narrower, ...)))
        elif x.ndim < 2 and e.is_right_with({k: np.ones_like(x)}):
            ones.append(name)
    if zeros:
        yield f"it is right when {' or '.join(zeros)} is zero, so look at the terms that contain it"
    if ones:
        yield f"it is right when {' or '.join(ones)} is all ones, as if that factor were left out"


def with_linear_activations(e: Evidence) -> Iterator[str]:
    """ReLU is linear for positive inputs, and tanh for small ones."""
    if not e.others:
        return
    inputs = dict(enumerate(e.problem.arrays))
    if e.is_right_with({k: abs(x) for k, x in inputs.items()}):
        yield "it is right when all the inputs are positive, as when a ReLU's mask is wrong"
    elif e.error_with({k: x / 100 for k, x in inputs.items()}) < e.error_with({}) / 1000:
        yield "it is nearly right for small inputs, as when a tanh's derivative is wrong or missing"


def _cut(x: np.ndarray, block: tuple) -> np.ndarray:
    x = x.copy()
    x[block] = 0
    return x


def _among(count: int, total: int, things: str) -> str:
    return f"among {count} {things} measured, " if count < total else ""


def _region(shape: tuple[int, ...], wrong: np.ndarray, right: np.ndarray, sampled: bool) -> str:
    """A subscript that holds all the wrong elements, if it leaves out some that are right."""
    index: list[object] = []
    for bad, good in zip(*(np.unravel_index(x, shape) for x in (wrong, right)), strict=True):
        values = np.unique(bad).tolist()
        span = range(values[0], values[-1] + 1)
        is_few_rows = not (index or sampled) and len(values) < min(len(span), 7)
        if is_few_rows and np.isin(good, values, invert=True).any():
            index.append(values)
        elif np.isin(good, span, invert=True).any():
            index.append(slice(span.start, span.stop) if len(span) > 1 else span.start)
        else:
            index.append(slice(None))
    while index and index[-1] == slice(None):
        index.pop()
    return subscript(index) if index else ""


def _border(shape: tuple[int, ...], wrong: np.ndarray, right: np.ndarray) -> tuple[int, ...]:
    """The axes at whose ends all the wrong elements lie, if some further in are right."""

    def depth(places: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        at = np.unravel_index(places, shape)
        return np.min([np.minimum(at[a], shape[a] - 1 - at[a]) for a in axes], axis=0)

    for width, axes in itertools.product((1, 2), spatial_axes(shape, 3)):
        if depth(wrong, axes).max() < width <= depth(right, axes).max(initial=0):
            return axes
    return ()
