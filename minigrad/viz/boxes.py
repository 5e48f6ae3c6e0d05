"""Modules as boxes, open or closed, and the gap that stands for the middle of too long a graph."""

from collections import Counter, defaultdict

from minigrad.viz.expressions import operator_of
from minigrad.viz.picture import Box, Item, merge, shared_boxes, users_of

COMFORTABLE = 22  # items: with more, modules close unless a depth is given
COMFORTABLE_WITH_LOOP = 14  # with more, modules of a single op close


def arrange_boxes(items: list[Item], depth: int | None) -> list[Item]:
    """Close the modules below `depth`, or with None as few as leave a picture of a good size."""
    closed = _automatic(items) if depth is None else _below(items, depth)
    items = merge(items, _closing(items, closed))
    for item, users in users_of(items).items():
        if item.is_leaf and users and not item.place:
            item.boxes = shared_boxes(users)
    _drop_idle_boxes(items)
    return items


def _closing(items: list[Item], closed: set[Box]) -> dict[Item, Item]:
    """The new item that each op in a closed module joins, with the parameters used only there."""
    into: dict[Item, Item] = {}
    modules: dict[Box, Item] = {}
    steps = defaultdict(set)  # a module within one step stays in its column
    for item in items:
        box = next((box for box in item.boxes if box in closed), None)
        if box is not None:
            outside = item.boxes[: item.boxes.index(box)]
            into[item] = modules.setdefault(box, Item("module", [], [], outside, title=box.label))
            modules[box].boxes = min(modules[box].boxes, outside, key=len)
            steps[box].add(item.place and item.place.column)
            modules[box].place = item.place if len(steps[box]) == 1 else None
    for leaf, users in users_of(items).items():
        if leaf.kind == "parameter" and len(homes := set(map(into.get, users))) == 1:
            into[leaf] = homes.pop() or leaf
    return into


def _modules(item: Item) -> list[Box]:
    return [box for box in item.boxes if box.module is not None]


def _below(items: list[Item], depth: int) -> set[Box]:
    return {box for item in items for box in _modules(item)[depth:]}


def _automatic(items: list[Item]) -> set[Box]:
    """The modules to close, until the picture is small: repeats, single ops, then the deepest."""
    ops = [item for item in items if item.kind == "op"]
    sizes = Counter(box for item in ops for box in _modules(item))
    folded = [item for item in ops if len(_modules(item)) < len(item.boxes)]
    kept_open = {box for item in ops if item.place for box in item.boxes}
    several = len({box for item in folded for box in item.boxes if box.module is None}) > 1
    # Of several loops, those with arithmetic to show keep their modules open, as attention does.
    shown = [item for item in folded if not several or operator_of(item.members[0])]
    kept_open |= {box for item in shown for box in _modules(item) if sizes[box] > 1}
    alike = defaultdict(list)
    for box, size in sizes.items():
        if size > 2:
            alike[type(box.module), size].append(box)
    twins = {box for boxes in alike.values() for box in boxes[1:]}
    small = twins | {box for box, size in sizes.items() if size == 1 and box.module.parameters()}
    deepest = max((len(_modules(item)) for item in ops), default=0)
    by_depth = [small | _below(ops, depth) for depth in reversed(range(1, deepest))]
    for choice in [set(), twins, small, *by_depth]:
        closed = {box for box in choice - kept_open if sizes[box] > 1 or box in small}
        into = _closing(items, closed)
        most = COMFORTABLE_WITH_LOOP if folded and not choice >= small else COMFORTABLE
        if len({into.get(item, item) for item in items if not item.place}) <= most:
            break
    return closed


def _drop_idle_boxes(items: list[Item]) -> None:
    """Drop a module's box if it holds one item, or all that the box or picture around it does."""
    sizes = Counter(box for item in items for box in item.boxes)
    for item in items:
        outer_sizes = [len(items), *(0 if box.module is None else sizes[box] for box in item.boxes)]
        item.boxes = tuple(
            box
            for box, outer in zip(item.boxes, outer_sizes, strict=False)
            if box.module is None or 1 < sizes[box] != outer
        )


def _gather_leaves(items: list[Item], most: int) -> list[Item]:
    """Where one op alone reads a crowd of leaves, all but the first few and the last become one."""
    into: dict[Item, Item] = {}
    users = users_of(items)
    for item in items:
        own = [leaf for leaf, _ in item.links if leaf.is_leaf and len(users[leaf]) == 1]
        if len(own) > max(most, 6):
            into |= dict.fromkeys(own[3:-1], own[3])
    return merge(items, into, steps=True)


def shorten(items: list[Item], limit: int) -> list[Item]:
    """With more than `limit` items, keep the start and the end, and put a gap between them."""
    items = _gather_leaves(items, limit // 6)
    if len(items) <= limit:
        return items
    kept = max(min(limit // 4, 8), 1)
    into = dict.fromkeys(items[kept:-kept], Item("gap", []))
    for item in items[-kept:]:  # the end keeps its weights, if they are few
        weights = [link.source for link in item.links if link.source.kind == "parameter"]
        for weight in weights if len(weights) <= 3 else ():
            into.pop(weight, None)
    items = merge(items, into)
    for item in items:
        item.place = None
    return items
