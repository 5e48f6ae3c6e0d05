"""Modules as boxes, open or closed, and the gap that stands for the middle of too long a graph."""

from collections import Counter

from minigrad.viz.picture import Box, Item, leaves_within, merge, shared_boxes, users_of

COMFORTABLE = 16  # ops: with more, modules close unless a depth is given


def arrange_boxes(items: list[Item], depth: int | None) -> list[Item]:
    """Close the modules below `depth`, or with None as few as leave a picture of a good size."""
    closed = _automatic(items) if depth is None else _below(items, depth)
    into: dict[Item, Item] = {}
    modules: dict[Box, Item] = {}
    for item in items:
        if (box := _outermost(item, closed)) is not None:
            outside = item.boxes[: item.boxes.index(box)]
            new = Item("module", [], boxes=outside, place=item.place, title=box.label)
            into[item] = modules.setdefault(box, new)
    own = {
        leaf: home for leaf, home in leaves_within(items, into).items() if leaf.kind == "parameter"
    }
    items = _in_order(merge(items, into | own))
    for item, users in users_of(items).items():
        if item.kind == "parameter" or (item.is_leaf and not item.place):
            around = shared_boxes(users)
            loops = [box.module is None for box in around]
            if item.kind == "parameter" and len(item.members) == 1 and any(loops):
                around = around[: loops.index(True)]  # it is not repeated with the steps
            item.boxes = around if item.kind == "parameter" else item.boxes
    _drop_idle_boxes(items)
    return items


def _outermost(item: Item, closed: set[Box]) -> Box | None:
    return next((box for box in item.boxes if box in closed), None) if item.kind == "op" else None


def _modules(item: Item) -> list[Box]:
    return [box for box in item.boxes if box.module is not None]


def _below(items: list[Item], depth: int) -> set[Box]:
    return {box for item in items for box in _modules(item)[depth:]}


def _automatic(items: list[Item]) -> set[Box]:
    """First close the modules like one already shown, then the innermost, level by level."""
    ops = [item for item in items if item.kind == "op" and not item.place]
    sizes = Counter(box for item in ops for box in _modules(item))
    looped = {box for item in items for box in item.boxes if item.place}
    for item in ops:  # a closed module would hide the loops in it
        loops = [i for i, box in enumerate(item.boxes) if box.module is None]
        looped.update(item.boxes[: loops[-1]] if loops else ())
        looped.update(item.boxes if loops else ())
    first: dict[tuple, Box] = {}
    twins = {b for b, n in sizes.items() if first.setdefault((type(b.module), n), b) is not b}
    deepest = max((len(_modules(item)) for item in ops), default=0)
    choices = [set(), twins] + [twins | _below(ops, depth) for depth in range(deepest - 1, 0, -1)]
    for choice in choices:
        closed = {box for box in choice - looped if sizes[box] > 2}
        if len({_outermost(item, closed) or item for item in ops}) <= COMFORTABLE:
            break
    return closed


def _in_order(items: list[Item]) -> list[Item]:
    """A closed module's result is its last node, and its parameters come before that."""
    for item in items:
        if item.kind in ("module", "gap"):
            item.members.sort(key=lambda member: getattr(member, "order", -1))
    return items


def _drop_idle_boxes(items: list[Item]) -> None:
    """A module's box says nothing round a single item, or just inside another round the same."""
    sizes = Counter(box for item in items for box in item.boxes)
    for item in items:
        outer_sizes = [0, *(sizes[box] if box.module else 0 for box in item.boxes)]
        item.boxes = tuple(
            box
            for box, outer in zip(item.boxes, outer_sizes, strict=False)
            if box.module is None or 1 < sizes[box] != outer
        )


def shorten(items: list[Item], limit: int) -> list[Item]:
    """With more than `limit` items, keep the start and the end, and put a gap between them."""
    if len(items) <= limit:
        return items
    kept = max(limit // 8, 1)
    gap = Item("gap", [])
    into = dict.fromkeys(items[kept:-kept], gap)
    for item in items[-kept:]:  # the end keeps its weights, if they are few
        weights = [link.source for link in item.links if link.source.kind == "parameter"]
        for weight in weights[:3]:
            into.pop(weight, None)
    items = _in_order(merge(items, into))
    for item in items:
        item.place = None
    return items
