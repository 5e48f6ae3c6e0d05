"""From items to Graphviz's DOT language."""

import itertools
import textwrap
from collections import defaultdict
from typing import Any

from minigrad.viz import style
from minigrad.viz.grid import Band, Grid
from minigrad.viz.labels import Line, lines_of
from minigrad.viz.measuring import Measures
from minigrad.viz.picture import Box, Item, Link
from minigrad.viz.wrapping import break_lines


class Dot:
    """`source` lays the items out from left to right, or as a grid if some stand in columns."""

    def __init__(
        self, items: list[Item], measures: Measures, gradients: bool, heading: str | None
    ) -> None:
        import graphviz

        self.items, self.measures = items, measures
        self.ids = {item: f"n{i}" for i, item in enumerate(items)}  # names would need escaping
        known = measures.gradients
        self.norms = {item: [known[e].norm for e in item.ends if e in known] for item in items}
        self.scale = style.Scale(itertools.chain(*self.norms.values())) if gradients else None
        self.serial = itertools.count()
        self.rows = {item: _rows(item, lines_of(item, measures, gradients)) for item in items}
        self.sizes = {item: style.size_of(rows) for item, rows in self.rows.items()}
        text = {"fontname": style.FONT, "fontsize": "12", "fontcolor": style.FAINT}
        self.graph = graphviz.Digraph(
            "graph",
            graph_attr=dict(text, pad="0.2"),
            node_attr=text
            | {"shape": "box", "margin": "0.09,0.04", "height": "0.3", "width": "0.5"},
            edge_attr=text | {"color": style.FAINT, "arrowsize": "0.7"},
        )
        if any(item.place for item in items):
            self.add_grid()
        else:
            self.add_flow()
        self.graph.attr(label=self.caption(heading))
        self.source: str = self.graph.source

    def add_node(self, graph: Any, item: Item, **look: str) -> None:
        look |= style.ITEMS[item.kind]
        if self.scale and (norms := self.norms[item]) and item.kind != "gap":
            # A folded item shades from its first step to its last.
            look["fillcolor"] = ":".join(dict.fromkeys(map(self.scale.colour, norms)))
        rows = ["".join(map(style.span, row)) for row in self.rows[item]]
        look |= {"id": self.ids[item], "class": item.kind}
        graph.node(self.ids[item], f"<{style.table(rows)}>", **look)

    def add_edge(
        self, link: Link, heads: list[Item], end: str = "", start: str = "", **look: str
    ) -> None:
        """The id lists the items that the arrow stands between, wherever it starts and ends."""
        look["id"] = "-".join(self.ids[each] for each in [link.source, *heads])
        if link.source.kind == "parameter":
            look["color"] = style.WEIGHT
        start, end = start or self.ids[link.source], end or self.ids[heads[0]]
        if link.carried and start != end:  # laid out as if it ran forwards, it crosses less
            start, end, look["dir"] = end, start, "back"
        self.graph.edge(start, end, **look)

    def caption(self, heading: str | None) -> str:
        rows = []
        if self.scale and self.measures.gradients:
            rows.append(self.scale.legend())
        if self.scale and self.measures.missing:
            rows += [style.span(Line(line, "note")) for line in _wrapped(self.measures.missing)]
        if heading:
            rows += [style.span(Line(line, "title")) for line in _wrapped(heading)]
        return f"<{style.table([' ', *rows])}>" if rows else ""

    # From left to right, laid out by Graphviz

    def add_flow(self) -> None:
        lines = break_lines(self.items, self.sizes)
        self.graph.attr(rankdir="LR", nodesep="0.16", ranksep="0.3")
        for line in sorted(set(lines.values())):
            self.add_boxes(self.graph, [item for item in self.items if lines[item] == line], 0)
        order = {item: i for i, item in enumerate(self.items)}
        resumed: dict[Item, dict[int, str]] = defaultdict(dict)
        for item in self.items:
            sources = (link.source for link in item.links if not link.carried)
            main = max(sources, key=lambda each: (not each.is_leaf, order[each]), default=None)
            for link in dict.fromkeys(item.links):
                look = {"weight": "300"} if link.source is main and not link.source.is_leaf else {}
                if link.carried:
                    look = {"style": "dashed", "color": style.INK}
                if lines[link.source] != lines[item]:
                    look["start"] = self.resume(link, item, lines[item], resumed)
                self.add_edge(link, [item], **look)
        if resumed:
            starts = sorted(
                (line, name) for ends in resumed.values() for line, name in ends.items()
            )
            self.keep_in_order([name for _, name in starts])

    def keep_in_order(self, starts: list[str]) -> None:
        """An invisible margin runs down from the first line, past the starts of the others."""
        self.graph.node("margin", "", shape="point", style="invis")
        self.graph.edge("margin", self.ids[self.items[0]], style="invis")
        with self.graph.subgraph() as margin:
            margin.attr(rank="same")
            for above, below in itertools.pairwise(["margin", *starts]):
                margin.edge(above, below, style="invis")

    def resume(self, link: Link, item: Item, line: int, resumed: dict[Item, dict[int, str]]) -> str:
        """An arrow to a later line ends at a circled number, and goes on from its twin."""
        ends = resumed[link.source]
        mark = str(list(resumed).index(link.source) + 1)
        look = {"shape": "circle", "width": "0.3", "margin": "0", "color": style.FAINT}
        if not ends:
            self.graph.node(end := f"end{mark}", mark, **look)
            self.add_edge(Link(link.source), [item], end=end, weight="300")
        if line not in ends:
            ends[line] = f"start{mark}_{line}"
            self.graph.node(ends[line], mark, **look)
        return ends[line]

    def add_boxes(self, graph: Any, items: list[Item], depth: int) -> None:
        inside: dict[Box, list[Item]] = defaultdict(list)
        for item in items:
            if len(item.boxes) > depth:
                inside[item.boxes[depth]].append(item)
            else:
                self.add_node(graph, item)
        for box, contents in inside.items():
            folded = box.module is None
            label = style.span(Line(box.label, "name")) if folded else style.escape(box.label)
            with graph.subgraph(name=f"cluster_{next(self.serial)}") as cluster:
                look = style.FOLD if folded else style.BOXES[depth % 2]
                cluster.attr(label=f"<{label}>", labeljust="l", margin="10", **look)
                self.add_boxes(cluster, contents, depth + 1)

    # As a grid, laid out by `grid`

    def add_grid(self) -> None:
        grid = Grid(self.items, self.sizes)
        self.graph.attr(layout="nop", splines="true", esep="+2")
        for band in grid.bands:
            reads = ((link.source, item) for item in band.items for link in item.links)
            if band.label or any(grid.is_shared(source, item) for source, item in reads):
                self.add_band(band)
        to_bands: dict[tuple[Link, Band], list[Item]] = defaultdict(list)
        for item in self.items:
            inches = grid.widths[item] / 72
            self.add_node(self.graph, item, pos=_point(*grid.centres[item]), width=f"{inches:.2f}")
        for item in self.items:
            for link in dict.fromkeys(item.links):
                here, there = item.place, link.source.place
                if grid.is_shared(link.source, item) and link.source.is_leaf:
                    to_bands[link, grid.band_of[item]].append(item)
                elif link.carried:
                    self.add_edge(link, [item], style="dashed", color=style.INK)
                elif here and there and here.column != there.column:
                    self.add_edge(link, [item], color=style.INK, penwidth="1.6")
                else:
                    self.add_edge(link, [item])
        for (link, band), heads in to_bands.items():
            x, y = grid.centres[link.source]
            x, y = min(max(x, band.left), band.right), min(max(y, band.bottom + 9), band.top - 9)
            end = f"end{next(self.serial)}"
            self.graph.node(end, "", shape="point", style="invis", width="0.01", pos=_point(x, y))
            self.add_edge(link, heads, end)

    def add_band(self, band: Band) -> None:
        corners = f"{_point(band.left, band.bottom)},{_point(band.right, band.top)}"
        label_centre = _point(band.left + 10 + 3 * len(band.label), band.top - 11)
        with self.graph.subgraph(name=f"cluster_{next(self.serial)}") as cluster:
            label = f"<{style.escape(band.label)}>"
            cluster.attr(bb=corners, lp=label_centre, label=label, **style.BOXES[0])
            for item in band.items:
                cluster.node(self.ids[item])


def _point(x: float, y: float) -> str:
    return f"{x:.0f},{y:.0f}"


def _wrapped(text: str) -> list[str]:
    return [part for line in text.split("\n") for part in textwrap.wrap(line, style.LONGEST_TEXT)]


def _rows(item: Item, lines: list[Line]) -> list[list[Line]]:
    """A name with a line break in it takes two rows. A weight's name and shape share one."""
    rows = [[Line(part, role)] for text, role in lines for part in text.split("\n")[:8]]
    if item.kind == "parameter" and len(rows) > 1 and rows[1][0].role == "note":
        rows[:2] = [[rows[0][0], Line("  " + rows[1][0].text, "note")]]
    return rows
