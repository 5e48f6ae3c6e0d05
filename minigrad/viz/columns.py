"""Completing the columns of a loop that is written out: its tokens, and each step's own leaves."""

from collections import defaultdict

from minigrad.viz.picture import Item, Link, placed, users_of
from minigrad.viz.unrolling import Loop


def has_rival_loops(items: list[Item]) -> bool:
    """Whether columns would have to share the picture with a second loop that has weights."""
    loops = {
        item.place.loop if item.place else next((b for b in item.boxes if b.module is None), None)
        for item in items
        if any(link.source.kind == "parameter" for link in item.links)
    }
    return bool(placed(items)) and len(loops - {None}) > 1


def complete_columns(items: list[Item]) -> list[Item]:
    """If a loop is drawn with a column for each step, add its tokens and place its leaves."""
    if not placed(items):
        return items
    _place_own_leaves(items)
    # A grid has no boxes, so notes give the counts of folded loops.
    for item in items:
        item.notes += [box.label for box in item.boxes if box.module is None and not item.is_leaf]
    loops = dict.fromkeys(place.loop for _, place in placed(items))
    return [token for loop in loops if loop.tokens for token in _tokens(items, loop)] + items


def _place_own_leaves(items: list[Item]) -> None:
    """A leaf that one step alone reads stands in its column, unless it is a first state."""
    users, rows = users_of(items), defaultdict(list)
    for item, place in placed(items):
        for slot, (leaf, _) in enumerate(item.links):
            readers = {user.place and user.place.column for user in users[leaf]}
            if leaf.is_leaf and not leaf.place and len(readers) == 1:
                rows[place.row, slot].append((leaf, place))
    for key, row in rows.items():
        if len(row) > 1:
            for leaf, place in row:
                leaf.place = leaf.place or place._replace(row=key)


def _tokens(items: list[Item], loop: Loop) -> list[Item]:
    """An item for each token, leading to the foot of its column."""
    members = [(item, place) for item, place in placed(items) if place.loop is loop]
    upper = {place.row for item, place in members if any(link.source.place for link in item.links)}
    foot = next((place.row for _, place in members if place.row not in upper), members[0][1].row)
    tokens = []
    for item, place in members:
        if place.row == foot and item.title != (token := loop.tokens[place.step]):
            tokens.append(Item("ids", [], notes=[token], place=place._replace(row=(loop, "token"))))
            item.links.append(Link(tokens[-1]))
    return tokens


def join_loops(items: list[Item]) -> None:
    """A loop shares the columns of an earlier one, if each of its steps reads that step of it."""
    steps_read = defaultdict(set)
    for item, place in placed(items):
        for _, read in placed([link.source for link in item.links]):
            if read.loop is not place.loop and read.loop.count == place.loop.count:
                steps_read[place.loop, read.loop].add((place.step, read.step))
    joined: dict[Loop, Loop] = {}
    for (loop, earlier), pairs in steps_read.items():
        if pairs == {(t, t) for t in range(loop.count)}:
            joined.setdefault(loop, joined.get(earlier, earlier))
    for item, place in placed(items):
        item.place = place._replace(loop=joined.get(place.loop, place.loop))
