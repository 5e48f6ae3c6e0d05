"""Hypotheses about the terms of a gradient: one for each output, and one for each path to it."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from minigrad.check.diagnosis.evidence import Evidence
from minigrad.check.diagnosis.rearrangements import axes_in_words, pieces, reflections, subscript
from minigrad.check.estimates import norm
from minigrad.check.problem import on_host
from minigrad.check.reachable import reachable

REPEATED = "repeated indices are overwritten, not added up (np.add.at adds them)"
ASSIGNS = "has = for +="


def overwritten(e: Evidence) -> Iterator[str]:
    """Each element has only the terms from the first or the last round of a loop over outputs."""
    shape, reached = e.output_shape, np.flatnonzero(e.terms_per_output)
    terms = e.u[reached, None] * e.jacobian[reached]  # (outputs, places)
    axes = [a for a, n in enumerate(shape) if n > 1] if len(e.problem.outputs) == 1 else []
    loops = [loop for n in range(len(axes)) for loop in itertools.combinations(axes, n + 1)]
    for loop, end in itertools.product(loops, ("last", "first")):
        coordinates, sizes = np.unravel_index(reached, shape), [shape[a] for a in loop]
        rounds = np.asarray(np.ravel_multi_index([coordinates[a] for a in loop], sizes))[:, None]
        final = np.prod(sizes) - 1
        rounds = rounds if end == "last" else final - rounds
        which = f"{end} position along the output's {axes_in_words(loop)}"
        # A round may overwrite only the elements that it touches, or all of them.
        if e.same(e.claimed, (terms * (rounds == (rounds * (terms != 0)).max(axis=0))).sum(axis=0)):
            yield _name_overwriting(e, which)
        elif e.same(e.claimed, (terms * (rounds == final)).sum(axis=0)):
            guess = f"a loop {ASSIGNS}, or stops early"
            yield f"only the terms from the {which} are there, as when {guess}"


def _name_overwriting(e: Evidence, which: str) -> str:
    copies, derivatives = e.terms_per_output.max() == 1, e.jacobian[e.jacobian != 0]
    if copies and e.is_broadcast:
        return "a broadcast is not summed: each element gets the gradient of only one of its uses"
    cause = f"each element keeps only the term from its {which}, as when a loop {ASSIGNS}"
    if which.startswith("first"):
        return f"{cause}, or {'a sum is left out' if copies else 'time steps pass nothing back'}"
    if copies and e.same(derivatives, derivatives[0]):
        return REPEATED  # in an assignment, NumPy keeps the last
    return f"{cause}, or grad[ids] += repeats an id"


def overwritten_in_time(e: Evidence) -> Iterator[str]:
    """A loop back through time that overwrites a weight's gradient is right for step 0 alone."""
    for axis, steps in enumerate(np.unravel_index(e.rows, e.output_shape)[:2]):
        lead = e.output_shape[: axis + 1]
        timed = [k for k in e.others if e.problem.arrays[k].shape[:-1][: axis + 1] == lead]
        if e.x.shape[:-1][: axis + 1] != lead and any(map(e.is_right_for, timed)) and e.is_linear:
            wrong = set(steps[e.wrong_entries.any(axis=1)])
            if e.true_rows[steps == 0].any() and wrong and wrong == set(steps) - {0}:
                yield (
                    f"it is right only for the output's first step along axis {axis}, though what "
                    f"is carried back is right, as when the loop over time {ASSIGNS}"
                )


def low_rank(e: Evidence) -> Iterator[str]:
    """A weight's gradient is a sum of outer products, and one that lacks most has a lower rank."""
    if e.x.ndim == 2 and len(e.places) == e.x.size and e.gradient.all():
        matrices = e.gradient, e.true.reshape(e.x.shape)
        claimed, true = (np.linalg.matrix_rank(m, rtol=e.tolerance) for m in matrices)
        if claimed < true and np.ptp(e.gradient, axis=0).all() and np.ptp(e.gradient, axis=1).all():
            yield (
                f"it has rank {claimed}, but the true gradient has more, as when a loop over steps "
                f"or examples {ASSIGNS}"
            )


def repeated_indices(e: Evidence) -> Iterator[str]:
    """Some array of ids repeats all the wrong rows, and rows that it has just once are right."""
    for rows in np.unravel_index(e.places, e.x.shape or (1,))[:2]:  # or the columns
        wrong, right = set(rows[e.wrong]), set(rows[e.true != 0]) - set(rows[e.wrong])
        for ids in _arrays_of_ids(e) if right and e.claimed[e.wrong].all() else []:
            values, counts = np.unique(ids, return_counts=True)
            if wrong <= set(values[counts > 1]) and right & set(values[counts == 1]):
                yield (
                    "it is wrong only at indices that an array of ids repeats, as when "
                    "grad[ids] += overwrites repeated indices (np.add.at adds them)"
                )


def _arrays_of_ids(e: Evidence) -> Iterator[np.ndarray]:
    for _, value in reachable(e.problem.forward, {}, depth=12):
        with suppress(TypeError):
            if hasattr(value, "shape") and (array := on_host(value)).dtype.kind in "iu":
                yield array


def path(e: Evidence) -> Iterator[str]:
    """The error is just the part of the gradient that flows through another input, W.

    If x and W meet in a product, scaling W up changes the loss just as scaling x up there would.
    So that path's share of Σ x ∂L/∂x is Σ W ∂L/∂W, which finite differences can measure.
    """
    true, claimed = e.share_of(e.i), float(e.x.ravel() @ e.gradient.ravel())
    typical = norm(e.x.ravel()[e.places] * e.true)
    if min(abs(true - claimed), abs(true)) < 1e-3 * typical:
        return  # the sums can't show it, as when a norm makes x's scale irrelevant
    for k in e.others:
        for piece in itertools.islice(pieces(e.problem.arrays[k].shape, e.x.shape), e.budget):
            share, name = e.share_of(k, piece), e.problem.names[k] + subscript(piece)
            if abs(share) < 1e-4 * abs(true) or e.same(share, true):
                continue
            if e.same(true - claimed, share):
                yield f"the path through {name} is missing"
            elif e.same(true - claimed, 2 * share):
                yield f"the path through {name} has the wrong sign"
            elif e.same(claimed, share):
                guess = f"the others are left out, or a loop {ASSIGNS}"
                yield f"only the path through {name} is there, as when {guess}"


def symmetry(e: Evidence) -> Iterator[str]:
    """Using a weight transposed or flipped does no harm if it is symmetric."""
    for k in e.others:
        x, name = e.problem.arrays[k], e.problem.names[k]
        for how, reflect in reflections(x.shape, shortest=3):
            if e.is_right_with({k: (x + reflect(x)) / 2}):
                yield f"it is right only for a symmetric {name}, as if that were used {how}"


def without_upstream(e: Evidence) -> Iterator[str]:
    if not e.agree(e.claimed + e.claim(0 * e.u).ravel()[e.places], e.claimed).all():
        yield "a term is not multiplied by the upstream gradient"
