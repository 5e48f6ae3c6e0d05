"""Drawing the steps of a loop once, or choosing to give each a column."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from minigrad.viz.columns import has_rival_loops, join_loops
from minigrad.viz.picture import Box, Item, Link, merge, placed, shared_boxes
from minigrad.viz.repeats import Steps, find_repeats, is_recurrent, wirings_of
from minigrad.viz.unrolling import Loop, Place

FEWEST_FOLDED = 4  # steps: fewer are easier to read written out
MOST_COLUMNS = 10
MOST_IN_COLUMNS = 48  # items


def fold_loops(
    items: list[Item], places: dict[Any, Place], fold: bool | None, tokens: Sequence[str]
) -> list[Item]:
    """Fold each loop, or with `fold` None those that can't have a column for each step.

    An item is left with a place only if it is to stand in such a column. `places` gets the step
    of every node in a hand-written loop.
    """
    counts = {place.loop.count for _, place in placed(items)}
    items = _fold_placed(items, lambda _, steps: not _gets_columns(steps, fold))
    for _ in range(3):  # loops within loops
        folded = set()
        for steps in find_repeats([item for item in items if item.kind == "op" and not item.place]):
            counts.add(len(steps))
            folded |= _arrange(steps, fold, tokens if len(tokens) == len(steps) else [])
        places |= {m: place for item, place in placed(items) for m in item.members}
        if not folded:
            break
        items = _fold_placed(items, lambda loop, _: loop in folded)  # noqa: B023
    if tokens and len(tokens) not in counts:
        found = f" Its loops have {', '.join(map(str, sorted(counts)))}" if counts else ""
        raise ValueError(
            f"draw: {len(tokens)} tokens, but no loop of {len(tokens)} steps to label.{found}"
        )
    join_loops(items)
    all_fold = fold is None and has_rival_loops(items)
    return _fold_placed(items, lambda *_: all_fold)


def _gets_columns(steps: Steps, fold: bool | None) -> bool:
    fits = len(steps) <= MOST_COLUMNS and sum(map(len, steps)) <= MOST_IN_COLUMNS
    return fits if fold is None else not fold


def _arrange(steps: Steps, fold: bool | None, tokens: Sequence[str]) -> set[Loop]:
    """Place the items of a hand-written loop. Returns the runs of equal steps that are to fold."""
    wirings, folded = wirings_of(steps), set()
    labelled = tokens and _gets_columns(steps, fold)
    for _, group in itertools.groupby(range(len(steps)), wirings.__getitem__):
        run = [steps[t] for t in group]
        if not labelled and fold is not False and len(run) >= (2 if fold else FEWEST_FOLDED):
            folded.add(_place(run, tokens if len(run) == len(steps) else []))
    if labelled or (not folded and is_recurrent(wirings) and _gets_columns(steps, fold or None)):
        _place(steps, tokens)
    return folded


def _place(steps: Steps, tokens: Sequence[str]) -> Loop:
    loop = Loop(len(steps), list(tokens))
    for t, step in enumerate(steps):
        for k, item in enumerate(step):
            item.place = Place(loop, t, (loop, k))
    return loop


def _fold_placed(items: list[Item], wanted: Callable[[Loop, Steps], bool]) -> list[Item]:
    loops: dict[Loop, dict[int, list[Item]]] = defaultdict(lambda: defaultdict(list))
    for item, place in placed(items):
        loops[place.loop][place.step].append(item)
    into: dict[Item, Item] = {}
    for loop, by_step in loops.items():
        if len(steps := list(by_step.values())) > 1 and wanted(loop, steps):
            into |= _fold(steps, loop.tokens)
    return merge(items, into, steps=True)


def _fold(steps: Steps, tokens: Sequence[str]) -> dict[Item, Item]:
    """Put the first step in a box marked with the count. Returns what merges into it."""
    step_of = {item: t for t, step in enumerate(steps) for item in step}
    outside = shared_boxes(item for item in step_of if not item.is_leaf)
    words = " ".join(tokens if len(tokens) <= 6 else [*tokens[:4], "…", tokens[-1]])
    box = Box(f"× {len(steps):,} steps" + (f":  {words}" if words else ""))
    into: dict[Item, Item] = {}
    firsts: dict[Any, Item] = {}
    for item, place in placed(list(step_of)):
        into[item] = firsts.setdefault(place.row, item)
        for i, (source, _) in enumerate(item.links):
            if step_of.get(source, step_of[item]) != step_of[item]:
                item.links[i] = Link(source, carried=True)
            elif source.is_leaf and source not in step_of and not source.is_weight:
                into.setdefault(source, firsts.setdefault((place.row, i), source))
        item.place, item.notes = None, []
    for item in steps[0]:
        item.boxes = (*outside, box, *item.boxes[len(outside) :])
    return into


def gather_carries(items: list[Item]) -> list[Item]:
    """Where several ops read the previous step, draw one arrow back, to an item "hₜ₋₁"."""
    readers: dict[Item, list[Item]] = defaultdict(list)
    for item in [] if placed(items) else items:
        for source in (link.source for link in item.links if link.carried):
            readers[source].append(item)
    for source, heads in readers.items():
        if len(heads) > 1:
            relay = Item("ids", [], [Link(source, True)], shared_boxes(heads))
            relay.notes = [source.name.replace("ₜ", "ₜ₋₁")]
            # The starting value is an input, or another loop's state, that they all read.
            common = [k for k in heads[0].links if all(k in head.links for head in heads)]
            starts = (k for k in common if k.source.kind == "input" or k.source in readers)
            relay.links += [link for link in starts if not link.carried]
            for head in heads:
                head.links = [Link(relay), *(k for k in head.links if k not in relay.links)]
            items.insert(items.index(heads[0]), relay)
    return items
