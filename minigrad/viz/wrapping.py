"""A graph too long for a slide is broken into lines, like text."""

import itertools
from collections import defaultdict

from minigrad.viz.picture import Item, users_of

SLIDE = (1200, 660)  # points: what fits on one with the text still easy to read
ACROSS, DOWN = 14, 20
# What it costs to cut one of these, against shrinking the picture. A carried arrow is never cut.
ARROW, MODULE, LOOP, CARRY = 0.08, 0.02, 0.1, 100


def break_lines(items: list[Item], sizes: dict[Item, tuple[float, float]]) -> dict[Item, int]:
    """The line of each item. A break falls where it cuts few arrows, boxes and loops."""
    ranks = _ranks(items)
    widths: dict[int, float] = defaultdict(float)
    heights: dict[int, float] = defaultdict(float)
    for item, rank in ranks.items():
        widths[rank] = max(widths[rank], sizes[item][0] + ACROSS)
        heights[rank] += sizes[item][1] + DOWN
    count = len(widths)
    starts = [0, *itertools.accumulate(widths[rank] for rank in range(count))]
    frames = DOWN * max(len(item.boxes) for item in items)
    cuts = {rank: _cut(ranks, rank) for rank in range(2, count)}

    def breaks_for(lines: int) -> list[int]:
        wanted = (starts[-1] * line / lines for line in range(1, lines if cuts else 0))
        found = {min(cuts, key=lambda r: cuts[r] + abs(starts[r] - x) / SLIDE[0]) for x in wanted}
        return sorted(found)

    def cost(breaks: list[int]) -> float:
        """How much smaller the picture must be made to fit, and what the breaks cut."""
        lines = list(itertools.pairwise([0, *breaks, count]))
        width = max(starts[stop] - starts[start] for start, stop in lines)
        width *= 1.15 if breaks else 1  # the lines share their ranks, each as wide as its widest
        height = sum(max(heights[rank] for rank in range(*line)) + frames for line in lines)
        return max(width / SLIDE[0], height / SLIDE[1], 1) + sum(cuts[rank] for rank in breaks)

    breaks = min(map(breaks_for, range(1, 9)), key=cost)
    lines = {item: sum(rank <= ranks[item] for rank in breaks) for item in items}
    for item, users in users_of(items).items():
        if item.is_leaf and users:
            lines[item] = min(lines[user] for user in users)
    return lines


def _cut(ranks: dict[Item, int], rank: int) -> float:
    """The cost of starting a new line at this rank."""
    before = [item for item in ranks if ranks[item] < rank and not item.is_leaf]
    after = [item for item in ranks if ranks[item] >= rank and not item.is_leaf]
    arrows = {link.source for item in after for link in item.links}.intersection(before)
    boxes = {b for item in before for b in item.boxes} & {b for i in after for b in i.boxes}
    carry = any(k.carried and ranks[i] < rank <= ranks[k.source] for i in ranks for k in i.links)
    frames = sum(LOOP if box.module is None else MODULE for box in boxes)
    return ARROW * len(arrows) + frames + CARRY * carry


def _ranks(items: list[Item]) -> dict[Item, int]:
    """From 0 on the left. Each item comes as late as those that read it allow."""
    depths = dict.fromkeys(items, 0)
    for item in reversed(items * 2):  # a closed item may come before a leaf that it reads
        for source, carried in item.links:
            if not carried:
                depths[source] = max(depths[source], depths[item] + 1)
    levels = sorted(set(depths.values()), reverse=True)
    return {item: levels.index(depth) for item, depth in depths.items()}
