"""Drawing the steps of a loop once, or choosing to give each a column."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from minigrad.viz.picture import Box, Item, Link, merge, shared_boxes
from minigrad.viz.repeats import Steps, find_repeats, is_named, is_recurrent, wirings_of
from minigrad.viz.unrolling import DIGITS, Loop, Place

FEWEST_FOLDED = 4  # steps: fewer are easier to read written out
MOST_COLUMNS = 10
MOST_IN_COLUMNS = 48  # items


def fold_loops(items: list[Item], fold: bool | None, tokens: Sequence[str] | None) -> list[Item]:
    """Fold each loop, or with `fold` None those too long to lay out as a column for each step.

    An item is left with a place only if it is to stand in such a column.
    """
    unrolled: dict[Loop, Steps] = {}
    for item in items:
        if item.place:
            loop, step, _ = item.place
            if loop not in unrolled:
                unrolled[loop] = [[] for _ in range(loop.count)]
            unrolled[loop][step].append(item)
    into: dict[Item, Item] = {}
    for loop, steps in unrolled.items():
        if loop.count > 1 and not _gets_columns(steps, fold):
            into |= _fold(steps, loop.tokens)
    items = merge(items, into)
    counts = {loop.count for loop in unrolled}
    for _ in range(3):  # loops within loops
        into = {}
        ops = [item for item in items if item.kind == "op" and not item.place]
        for steps in find_repeats(ops):
            counts.add(len(steps))
            into |= _arrange(steps, fold, tokens if tokens and len(tokens) == len(steps) else [])
        if not into:
            break
        items = merge(items, into)
    if tokens and len(tokens) not in counts:
        found = f" Its loops have {', '.join(map(str, sorted(counts)))}" if counts else ""
        raise ValueError(
            f"draw: {len(tokens)} tokens, but no loop of {len(tokens)} steps to label.{found}"
        )
    return items


def _fits_columns(steps: Steps) -> bool:
    return len(steps) <= MOST_COLUMNS and sum(map(len, steps)) <= MOST_IN_COLUMNS


def _gets_columns(steps: Steps, fold: bool | None) -> bool:
    return _fits_columns(steps) if fold is None else not fold


def _arrange(steps: Steps, fold: bool | None, tokens: Sequence[str]) -> dict[Item, Item]:
    """Fold the runs of equal steps in a hand-written loop, or give its items their columns."""
    wirings = wirings_of(steps)
    if tokens and _gets_columns(steps, fold):
        _place(steps, tokens)
        return {}
    into: dict[Item, Item] = {}
    for _, group in itertools.groupby(range(len(steps)), wirings.__getitem__):
        run = [steps[t] for t in group]
        if fold is not False and len(run) >= (2 if fold else FEWEST_FOLDED):
            into |= _fold(run, tokens if len(run) == len(steps) else [])
    if not into and is_recurrent(wirings):
        if fold is False or _fits_columns(steps):
            _place(steps, tokens)
        elif len(steps) > 5 and _fits_columns(steps[:4]):
            return _skip_middle(steps, tokens)
    return into


def _skip_middle(steps: Steps, tokens: Sequence[str]) -> dict[Item, Item]:
    """Steps that cannot fold keep their columns at the start and the end, with a gap between."""
    kept, skipped = [*steps[:3], [], steps[-1]], [item for step in steps[3:-1] for item in step]
    _place(kept, [*tokens[:3], "", tokens[-1]] if tokens else [])
    read = {link.source for step in kept for item in step for link in item.links}
    carry = next(item for item in steps[1] if any(item in _sources(i) for i in steps[2]))
    assert carry.place is not None
    title = f"… {len(steps) - 4:,} more steps …"
    gap = Item("gap", [], place=carry.place._replace(step=3), title=title)
    leaves = [leaf for item in skipped for leaf in _sources(item) if leaf.is_leaf]
    return dict.fromkeys(skipped + [leaf for leaf in leaves if leaf not in read], gap)


def _sources(item: Item) -> list[Item]:
    return [link.source for link in item.links]


def gather_carries(items: list[Item]) -> list[Item]:
    """Where several ops read the previous step, draw one arrow back, to an item "previous h"."""
    if any(item.place for item in items):
        return items
    readers: dict[Item, list[Item]] = defaultdict(list)
    for item in items:
        for source, carried in item.links:
            if carried:
                readers[source].append(item)
    for source, heads in readers.items():
        if len(heads) > 1:
            name = (source.members[-1].name or "value").rstrip(DIGITS)
            relay = Item("ids", [], [Link(source, True)], shared_boxes(heads))
            relay.notes = [f"previous {name}"]
            starts = set.intersection(*(set(_sources(head)) for head in heads))
            relay.links += [Link(start) for start in starts if start.kind == "input"]
            for head in heads:
                head.links = [
                    Link(relay),
                    *(link for link in head.links if link not in relay.links),
                ]
            items.insert(items.index(heads[0]), relay)
    return items


def _place(steps: Steps, tokens: Sequence[str]) -> None:
    loop = Loop(len(steps), list(tokens))
    for t, step in enumerate(steps):
        for k, item in enumerate(step):
            item.place = Place(loop, t, (loop, k))


def _fold(steps: Steps, tokens: Sequence[str]) -> dict[Item, Item]:
    """Put the first step in a box marked with the count. Returns what merges into it."""
    step_of = {item: t for t, step in enumerate(steps) for item in step}
    outside = shared_boxes(item for item in step_of if not item.is_leaf)
    box = Box(f"× {len(steps):,} steps" + (f":  {_abridged(tokens)}" if tokens else ""))
    into: dict[Item, Item] = {}
    firsts: dict[Any, Item] = {}
    for t, step in enumerate(steps):
        for k, item in enumerate(step):
            row = item.place.row if item.place else k
            into[item] = firsts.setdefault(row, item)
            for i, (source, _) in enumerate(item.links):
                if step_of.get(source, t) != t:
                    item.links[i] = Link(source, carried=True)
                elif source.is_leaf and source not in step_of and not is_named(source):
                    into.setdefault(source, firsts.setdefault((row, i), source))
            item.place, item.notes = None, []
    for item in steps[0]:
        item.boxes = (*outside, box, *item.boxes[len(outside) :])
    return into


def _abridged(tokens: Sequence[str]) -> str:
    return " ".join(tokens if len(tokens) <= 6 else [*tokens[:4], "…", tokens[-1]])
