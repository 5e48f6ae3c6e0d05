"""Finding the steps of a hand-written loop, which a graph records only as one op after another."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigrad.viz.naming import DIGITS, SUBSCRIPTS
from minigrad.viz.picture import Item

LONGEST_STEP = 400  # ops

Steps = list[list[Item]]


def find_repeats(ops: list[Item]) -> Iterator[Steps]:
    """Stretches in which the same ops come round again and again. The longest are taken first."""
    codes: dict[Any, int] = defaultdict(itertools.count().__next__)
    calls = ((item.members[0], len(item.members)) for item in ops)
    kinds = np.array([codes[n.op, len(n.args), len(n.shape), steps] for n, steps in calls])
    found = []
    for period in range(1, min(len(ops) // 2, LONGEST_STEP) + 1):
        # A run of ops, each the same as the one a period later, is a loop with that period.
        same = np.concatenate([[False], kinds[period:] == kinds[:-period], [False]])
        starts, stops = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        counts = (stops - starts) // period + 1
        for start, count in zip(starts[counts > 1], counts[counts > 1], strict=True):
            found.append((-period * (count - 1), period, start, count))
    taken = np.zeros(len(ops), bool)
    for _, period, start, count in sorted(found):
        # Where it meets a stretch that is already taken, it gives up whole steps.
        free = taken[start : start + period * count].reshape(count, period).sum(axis=1) == 0
        first = int(free.argmax())
        count = int(np.append(free[first:], False).argmin())
        if count > 1:
            start += first * period
            taken[start : start + period * count] = True
            yield [ops[start + t * period : start + (t + 1) * period] for t in range(count)]


def wirings_of(steps: Steps) -> list[tuple]:
    """For each step, where its ops' inputs come from. Steps fold only if these are equal."""
    where = {item: (t, k) for t, step in enumerate(steps) for k, item in enumerate(step)}

    def origin(source: Item, t: int) -> Any:
        if source in where:
            return t - where[source][0], where[source][1]  # how many steps back, and which op
        name = source.members[0].name if source.kind == "input" else None
        return source if source.is_weight else name and name.rstrip(DIGITS + SUBSCRIPTS)

    def wiring(item: Item, t: int) -> tuple:
        return tuple(origin(link.source, t) for link in item.links if not link.carried)

    wirings = [tuple(wiring(item, t) for item in step) for t, step in enumerate(steps)]
    # The first step has no step before it, so it reads a starting value in those places.
    pairs = zip(wirings[0], wirings[1], strict=True)
    if all(_only_starts(first, second) for first, second in pairs):
        wirings[0] = wirings[1]
    return wirings


def _is_carry(origin: Any) -> bool:
    return type(origin) is tuple and origin[0] > 0


def _only_starts(first: tuple, second: tuple) -> bool:
    extra = [origin for origin in first if origin not in second]
    return len(extra) <= sum(map(_is_carry, second))


def is_recurrent(wirings: list[tuple]) -> bool:
    """Whether each step reads the one before it, and weights that they all share."""
    origins = [{origin for op in wiring for origin in op} for wiring in wirings[1:]]
    shared = set.intersection(*origins)
    weights = any(type(origin) is Item for origin in shared)
    carries = any(_is_carry(origin) and origin[0] == 1 for origin in shared)
    return len(wirings) > 2 and len(wirings[0]) > 2 and weights and carries
