"""A graph too long for a slide is broken into lines, like text."""

import itertools
from collections import defaultdict

from minigrad.viz.picture import Item, users_of

SLIDE = (1100, 620)  # points: what fits on one with the text still easy to read
ACROSS, DOWN = 26, 30
CUT_LOOP = 1000  # the cost of a break inside a folded loop: too high ever to be paid


def break_lines(items: list[Item], sizes: dict[Item, tuple[float, float]]) -> dict[Item, int]:
    """The line of each item. A break falls where it cuts few arrows and boxes, and no loop."""
    ranks = _ranks(items)
    widest: dict[int, float] = defaultdict(float)
    heights: dict[int, float] = defaultdict(float)
    for item, rank in ranks.items():
        widest[rank] = max(widest[rank], sizes[item][0] + ACROSS)
        heights[rank] += sizes[item][1] + DOWN
    starts = [0, *itertools.accumulate(widest[rank] for rank in range(len(widest)))]
    height = max(heights.values()) + DOWN * max(len(item.boxes) for item in items)

    def shrinking(count: int) -> float:
        """How much smaller it must be made to fit, with something added for each break."""
        return max(starts[-1] / count / SLIDE[0], height * count / SLIDE[1], 1) + 0.15 * count

    count = min(range(1, 9), key=shrinking)

    def cost(rank: int, wanted: float) -> float:
        """Of starting a new line at this rank."""
        before = [item for item in items if ranks[item] < rank and not item.is_leaf]
        after = [item for item in items if ranks[item] >= rank and not item.is_leaf]
        arrows = {link.source for item in after for link in item.links}.intersection(before)
        boxes = {b for item in before for b in item.boxes} & {b for i in after for b in i.boxes}
        cuts = sum(CUT_LOOP if box.module is None else 1 for box in boxes) + 2 * len(arrows)
        return cuts + abs(starts[rank] - wanted) / 120

    breaks = set()
    for line in range(1, count if len(widest) > 2 else 0):
        least, rank = min((cost(r, starts[-1] * line / count), r) for r in range(2, len(widest)))
        if least < CUT_LOOP:
            breaks.add(rank)
    lines = {item: sum(rank <= ranks[item] for rank in breaks) for item in items}
    for item, users in users_of(items).items():
        if item.is_leaf and users:
            lines[item] = min(lines[user] for user in users)
    return lines


def _ranks(items: list[Item]) -> dict[Item, int]:
    """From 0 on the left. Each item comes as late as those that read it allow."""
    depths = dict.fromkeys(items, 0)
    for item in reversed(items * 2):  # a closed item may come before a leaf that it reads
        for source, carried in item.links:
            if not carried:
                depths[source] = max(depths[source], depths[item] + 1)
    levels = sorted(set(depths.values()), reverse=True)
    return {item: levels.index(depth) for item, depth in depths.items()}
