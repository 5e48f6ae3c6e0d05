"""The layout of a loop that is written out: time runs to the right, and each step upwards.

Graphviz cannot be made to keep such a grid, so the positions are worked out here, in points, and
it only routes the arrows. A band goes round each layer. The weights that all its steps share stand
to its right, with one arrow each, and its first state stands to its left.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import mean
from typing import Any

from minigrad.viz.picture import Item, placed, shared_boxes, users_of
from minigrad.viz.unrolling import Loop

Size = tuple[float, float]

ACROSS, UP = 30, 38  # between columns, and between levels
BESIDE, STACKED = 14, 8  # between the ops of one step, and between weights
PADDING = 10


@dataclass(eq=False)
class Band:
    label: str
    items: list[Item] = field(default_factory=list)
    left: float = 0
    right: float = 0
    bottom: float = 0
    top: float = 0


class Grid:
    """Gives the `centres` of the items, their `widths`, and the `bands`."""

    def __init__(self, items: list[Item], sizes: dict[Item, Size]) -> None:
        self.sizes, self.users = sizes, users_of(items)
        self.widths = {item: width for item, (width, _) in sizes.items()}
        sides = {item: self.users[item][0] for item in items if item.is_leaf and not item.place}
        self.main = [item for item in items if item not in sides]
        self.depths = self._depths()
        self.band_of = self._bands()
        self.bands = list(dict.fromkeys(self.band_of.values()))
        # Each stack of leaves stands to one side of a band, or of an item outside the loops.
        self.stacks: dict[tuple[Any, str], list[Item]] = defaultdict(list)
        for leaf, user in sides.items():
            is_start = user.place and not self.is_shared(leaf, user) and leaf.kind == "input"
            self.stacks[self.band_of.get(user, user), "left" if is_start else "right"].append(leaf)
        self.x: dict[Item, float] = {}
        self.y = self._heights()
        right = 0.0
        for loop in dict.fromkeys(place.loop for _, place in placed(items)):
            right = self._place_loop(loop, right) + ACROSS
        self._place_others(right)
        self.centres = {item: (self.x[item], self.y[item]) for item in items}

    def is_shared(self, source: Item, user: Item) -> bool:
        """Whether every step of the user's band reads this, so that one arrow can say so."""
        band = self.band_of.get(user)
        if source.place or not user.place or user.place.loop.count == 1:
            return False
        readers = placed(self.users[source])
        steps = {place.step for reader, place in readers if self.band_of.get(reader) is band}
        return len(steps) == user.place.loop.count

    def _depths(self) -> dict[Item, int]:
        """Levels down from the result. The matching items of all the steps move together."""

        def row(item: Item) -> Any:
            return item.place.row if item.place else item

        depths: dict[Any, int] = {row(item): 0 for item in self.main}
        for item in self.main[::-1] * 3:  # a later step can push down a row that was passed
            for source in (link.source for link in item.links if not link.carried):
                here, there = item.place, source.place
                drop = 1
                if here and there and here.column != there.column:
                    if here.loop is there.loop:
                        continue
                    drop = 0  # one loop stands level with another that it feeds
                if row(source) in depths:
                    depths[row(source)] = max(depths[row(source)], depths[row(item)] + drop)
        steps = [place for item, place in placed(self.main) if item.kind != "ids"]
        for item, place in placed(self.main):
            if item.kind == "ids":  # the tokens go under all the rest of their loop
                lowest = max(depths[step.row] for step in steps if step.loop is place.loop)
                depths[place.row] = lowest + 1
        return {item: depths[row(item)] for item in self.main}

    def _bands(self) -> dict[Item, Band]:
        """A band holds the steps of one unrolled call, or all of a hand-written loop."""
        members = defaultdict(list)
        for item, place in placed(self.main):
            if not item.is_leaf:
                members[place.loop, place.row[0]].append(item)
        bands = [
            Band("".join(box.label for box in shared_boxes(items)[-1:]), items)
            for items in members.values()
        ]
        return {item: band for band in bands for item in band.items}

    def _stack_size(self, owner: Any, side: str) -> Size:
        sizes = [self.sizes[leaf] for leaf in self.stacks.get((owner, side), [])]
        if not sizes:
            return 0, 0
        return max(w for w, _ in sizes) + ACROSS, sum(h + STACKED for _, h in sizes) - STACKED

    def _heights(self) -> dict[Item, float]:
        """A level is as tall as its items, and as its share of the stacks beside them."""
        heights: dict[int, float] = defaultdict(float)
        for item in self.main:
            owner = self.band_of.get(item, item)
            levels = len({self.depths[each] for each in getattr(owner, "items", [item])})
            left, right = (self._stack_size(owner, side)[1] for side in ("left", "right"))
            under_label = left + 14 if left else 0
            stacked = max(under_label, right - 2 * PADDING) / levels
            depth = self.depths[item]
            heights[depth] = max(heights[depth], self.sizes[item][1], stacked)
        middles, top = {}, 0.0
        for depth in sorted(heights):
            middles[depth] = top - heights[depth] / 2
            top -= heights[depth] + UP
        for band in self.bands:
            depths = [self.depths[item] for item in band.items]
            band.top = middles[min(depths)] + heights[min(depths)] / 2 + PADDING
            band.bottom = middles[max(depths)] - heights[max(depths)] / 2 - PADDING
        return {item: middles[self.depths[item]] for item in self.main}

    def _place_loop(self, loop: Loop, left: float) -> float:
        """Place a loop's columns from `left` on. Returns how far right it reaches."""
        rows: dict[Any, list[tuple[Item, int]]] = defaultdict(list)
        for item, place in placed(self.main):
            if place.loop is loop:
                rows[place.row].append((item, place.step))
        levels = defaultdict(list)
        for row in sorted(rows.values(), key=lambda row: not _reads_earlier_step(row[-1][0])):
            width = max(self.sizes[item][0] for item, _ in row)
            self.widths |= {item: width for item, _ in row}
            levels[self.depths[row[0][0]]].append((row, width))
        spans = {d: sum(w + BESIDE for _, w in level) - BESIDE for d, level in levels.items()}
        pitch = max(spans.values()) + ACROSS
        bands = [band for band in self.bands if placed(band.items)[0][1].loop is loop]
        gutters = [max(self._stack_size(b, "left")[0], 6.5 * len(b.label)) for b in bands]
        first = left + PADDING + max(gutters, default=0) + (pitch - ACROSS) / 2
        for depth, level in levels.items():
            edge = first - spans[depth] / 2
            for row, width in level:
                self.x |= {item: edge + width / 2 + step * pitch for item, step in row}
                edge += width + BESIDE
        for token, _ in rows.get((loop, "token"), []):
            self.x[token] = self.x[self.users[token][0]]
        right = first + (loop.count - 0.5) * pitch - ACROSS / 2 + PADDING
        for band in bands:
            band.left, band.right = left, right
            starts = self.stacks.get((band, "left"), [])
            middle = self.y[self.users[starts[0]][0]] if starts else 0
            under_label = band.top - 20 - self._stack_size(band, "left")[1] / 2
            self._place_stack(band, "left", left + PADDING, min(middle, under_label))
            self._place_stack(band, "right", right + ACROSS, (band.top + band.bottom) / 2)
        return right + max((self._stack_size(band, "right")[0] for band in bands), default=0)

    def _place_stack(self, owner: Any, side: str, left: float, middle: float) -> None:
        width, height = self._stack_size(owner, side)
        top = middle + height / 2
        for leaf in self.stacks.get((owner, side), []):
            self.widths[leaf] = width - ACROSS
            self.x[leaf] = left + self.widths[leaf] / 2
            self.y[leaf] = top - self.sizes[leaf][1] / 2
            top -= self.sizes[leaf][1] + STACKED

    def _place_others(self, clear: float) -> None:
        """An item outside the loops goes over what it reads, or else under what reads it."""
        others = [item for item in self.main if not item.place]
        wanted = {item: self.x[item] for item, _ in placed(self.main)}
        for item in others + others[::-1]:
            sources = [wanted[link.source] for link in item.links if link.source in wanted]
            near = sources or [wanted[user] for user in self.users[item] if user in wanted]
            if near and item not in wanted:
                wanted[item] = mean(near)
        # For each level, the x from which there is room.
        taken = [self.depths[item] for item, _ in placed(self.main)]
        free = dict.fromkeys(range(min(taken), max(taken) + 1), clear)
        for item in sorted(others, key=lambda item: wanted.get(item, clear)):
            half, depth = self.widths[item] / 2, self.depths[item]
            self.x[item] = max(wanted.get(item, clear), free.get(depth, 0) + half)
            self._place_stack(item, "right", self.x[item] + half + ACROSS, self.y[item])
            free[depth] = self.x[item] + half + self._stack_size(item, "right")[0] + ACROSS


def _reads_earlier_step(item: Item) -> bool:
    places = (link.source.place for link in item.links)
    return any(place and item.place and place.step != item.place.step for place in places)
