"""A loop that is written out stands as a grid: time runs to the right, and each step upwards."""

from collections import defaultdict
from typing import Any

from minigrad.viz.picture import Box, Item, Link, users_of
from minigrad.viz.unrolling import Loop, Place


def arrange_columns(items: list[Item]) -> list[Item]:
    """Put each column's token under it. Boxes go round the rows, or round steps of several ops."""
    loops: dict[Loop, list[Item]] = defaultdict(list)
    for item in items:
        if item.place:
            loops[item.place.loop].append(item)
    if not loops:
        return items
    users = users_of(items)
    for item in items:
        if not item.place:
            item.boxes = tuple(box for box in item.boxes if box.kind == "fold")
    tokens = []
    for loop, members in loops.items():
        by_rows = all(
            link.source.place.row == item.place.row
            for item in members
            for link in item.links
            if item.place and link.source.place and link.source.place.step != item.place.step
        )
        tokens += _token_items(loop, members)
        boxes: dict[Any, Box] = {}
        for item in members:
            assert item.place is not None
            step, row = item.place.step, item.place.row
            if not by_rows:
                item.boxes = (boxes.setdefault(step, Box("column", f"step {step + 1}")),)
            elif any(link.source.kind == "parameter" for link in item.links):
                label = item.boxes[-1].label if len(item.boxes) > 1 else ""
                item.boxes = (boxes.setdefault(row, Box("row", label)),)
            else:
                item.boxes = ()
        for item in items:
            if item.kind == "input" and not item.place and len(users[item]) == 1:
                (user,) = users[item]
                if by_rows and user in members and user.place:
                    item.place = user.place._replace(step=-1)
                    item.boxes = user.boxes
    return tokens + items


def _token_items(loop: Loop, members: list[Item]) -> list[Item]:
    """Each token leads to the first item of its step."""
    made = []
    for step, token in enumerate(loop.tokens):
        first = next(item for item in members if item.place and item.place.step == step)
        made.append(Item("ids", [], notes=[token], place=Place(loop, step, (loop, "token"))))
        first.links.append(Link(made[-1]))
    return made


def rows_of(items: list[Item]) -> list[list[Item]]:
    """The items that stand level, from left to right. Each is just below the first that uses it."""
    depths: dict[Any, int] = defaultdict(int)
    placed = [(item.place, item) for item in items if item.place]
    for place, item in reversed(placed):
        for source, *_ in item.links:
            if source.place and source.place[:2] == place[:2]:
                row = source.place.row
                depths[row] = max(depths[row], depths[place.row] + 1)
    rows: dict[tuple[Loop, int], list[Item]] = defaultdict(list)
    for place, item in sorted(placed, key=lambda each: each[0].step):
        rows[place.loop, depths[place.row]].append(item)
    return list(rows.values())
