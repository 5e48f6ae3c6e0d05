"""From items to Graphviz's DOT language."""

import html
import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np

from minigrad.core.graph import Node
from minigrad.viz.columns import rows_of
from minigrad.viz.labels import title, value_lines
from minigrad.viz.measuring import Measures, number, shape_text
from minigrad.viz.picture import Box, Item, Link, users_of

FONT = "Helvetica,Arial,sans-serif"
INK, FAINT, VALUE, GRADIENT = "#1c2430", "#566070", "#12467f", "#7a1f00"
LINE, WEIGHT_LINE, STATE_LINE = "#566070", "#8fb0d6", "#1c2430"

# Fill, outline and style. Kinds differ in shape as well as colour, which gradients take over.
LOOKS = {
    "op": ("#ffffff", "#566070", "rounded,filled"),
    "module": ("#eef0f4", "#566070", "rounded,filled,bold"),
    "gap": ("#ffffff", "#566070", "rounded,filled,dashed"),
    "parameter": ("#dcebfa", "#3b76b5", "filled"),
    "input": ("#f1f1ee", "#9a9a92", "filled"),
    "ids": ("#ffffff", "#ffffff", "filled"),
}
# One hue that darkens steadily, so that the order survives any colour blindness, or grey print.
RAMP = np.array([(255, 252, 245), (254, 227, 170), (253, 180, 98), (240, 128, 60)])


def escape(text: str) -> str:
    """Text for an HTML-like label, which Graphviz will show as it was typed."""
    text = text if len(text) <= 80 else text[:79] + "…"
    text = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    return (
        html.escape(text).replace("\\", "\\\\").replace("]", "&#93;").replace("\n", "<br/>") or " "
    )


def _row(text: str, size: int, colour: str, bold: bool = False) -> str:
    text = f"<b>{escape(text)}</b>" if bold else escape(text)
    return f'<tr><td><font point-size="{size}" color="{colour}">{text}</font></td></tr>'


def _table(rows: list[str]) -> str:
    return f'<<table border="0" cellspacing="0" cellpadding="1">{"".join(rows)}</table>>'


class Scale:
    """Colours for the norms of gradients, by their logarithm, over whole powers of ten."""

    def __init__(self, norms: list[float]) -> None:
        logs = [math.log10(norm) for norm in norms if 0 < norm < math.inf] or [0]
        self.high = math.ceil(max(logs))
        self.low = min(math.floor(min(logs)), self.high - 2)

    def colour(self, norm: float) -> str:
        log = math.log10(norm) if norm > 0 else -math.inf if norm == 0 else math.inf
        stops = np.linspace(self.low, self.high, len(RAMP))
        return "#" + "".join(f"{round(np.interp(log, stops, part)):02x}" for part in RAMP.T)

    def legend(self) -> str:
        stride = math.ceil((self.high - self.low) / 6)
        norms = [10.0**power for power in range(self.high, self.low - 1, -stride)][::-1]
        cells = [f'<td bgcolor="{self.colour(n)}" width="44">{number(n, 1)}</td>' for n in norms]
        return f"<td>size of gradient  </td>{''.join(cells)}"


class Dot:
    """`source` lays the items out from left to right, or upwards if they stand in columns."""

    def __init__(
        self, items: list[Item], measures: Measures, gradients: bool, heading: str | None
    ) -> None:
        import graphviz

        self.items, self.measures = items, measures
        self.ids = {item: f"n{i}" for i, item in enumerate(items)}  # names would need escaping
        self.users = users_of(items)
        self.scale = Scale([g.norm for g in measures.gradients.values()]) if gradients else None
        self.clusters: dict[Box, str] = {}
        self.serial = itertools.count()
        self.in_columns = any(item.place for item in items)
        graph = graphviz.Digraph(
            "graph",
            graph_attr={"fontname": FONT, "fontsize": "12", "fontcolor": FAINT, "pad": "0.2"},
            node_attr={"fontname": FONT, "shape": "box", "margin": "0.09,0.04", "height": "0.35"},
            edge_attr={"fontname": FONT, "fontsize": "11", "fontcolor": FAINT, "color": LINE},
        )
        graph.attr("node", width="0.5")
        graph.attr("edge", arrowsize="0.7")
        graph.attr(rankdir="BT" if self.in_columns else "LR", nodesep="0.25", ranksep="0.35")
        self.add_nodes(graph, items, 0)
        self.add_grid(graph)
        self.add_edges(graph)
        graph.attr(label=self.caption(heading), labelloc="b")
        self.source: str = graph.source

    def add_nodes(self, graph: Any, items: list[Item], depth: int) -> None:
        inside: dict[Box, list[Item]] = defaultdict(list)
        for item in items:
            if len(item.boxes) > depth:
                inside[item.boxes[depth]].append(item)
            else:
                self.add_node(graph, item)
        for box, contents in inside.items():
            self.clusters[box] = f"cluster_{next(self.serial)}"
            with graph.subgraph(name=self.clusters[box]) as cluster:
                cluster.attr(**_box_look(box, depth), labelloc="b" if self.in_columns else "t")
                self.add_nodes(cluster, contents, depth + 1)

    def add_node(self, graph: Any, item: Item) -> None:
        fill, outline, style = LOOKS[item.kind]
        norms = [gradient.norm for gradient in self.gradients_of(item)]
        if self.scale and norms:  # a folded item shades from its first step to its last
            fill = ":".join(dict.fromkeys(map(self.scale.colour, norms)))
        name = self.ids[item]
        graph.node(name, self.label(item), id=name, fillcolor=fill, color=outline, style=style)

    def gradients_of(self, item: Item) -> list:
        ends = item.members[-1:] if item.kind in ("module", "gap") else ends_of(item)
        known = self.measures.gradients
        return [known[end] for end in ends if end in known] if self.scale else []

    def label(self, item: Item) -> str:
        if item.kind == "ids":
            return _table([_row(line, 14, INK) for line in item.notes])
        last = item.members[-1]
        rows = [_row(title(item), 15, INK, bold=item.kind != "op" or last.name is not None)]
        notes = item.notes if len(item.members) == 1 else []
        if item.kind in ("module", "gap"):
            notes = _parameters_in(item)
        if last.shape and item.kind != "gap":
            notes = [*notes, shape_text(last.shape)]
        rows += [_row(note, 11, FAINT) for note in notes]
        values = [value_lines(self.measures.values.get(end)) for end in ends_of(item)]
        if item.kind != "gap":
            rows += [_row(line, 12, VALUE) for line in _first_to_last(values)]
        if gradients := self.gradients_of(item):
            lines = _first_to_last([value_lines(gradient) for gradient in gradients])
            if len(lines) != 1 or len(gradients) > 1 < math.prod(last.shape):
                norms = " … ".join(dict.fromkeys(number(g.norm, 2) for g in gradients))
                rows.append(_row(f"|grad| {norms}", 12, GRADIENT))
            else:
                rows.append(_row(f"grad {lines[0]}", 12, GRADIENT))
        return _table(rows)

    def add_grid(self, graph: Any) -> None:
        """Keep each row of a loop level, and its steps in order."""
        graph.attr(newrank="true", compound="true")
        for row in rows_of(self.items):
            with graph.subgraph() as level:
                level.attr(rank="same")
                for item in row:
                    level.node(self.ids[item])
            for left, right in itertools.pairwise(row):
                if all(link.source is not left for link in right.links):
                    graph.edge(self.ids[left], self.ids[right], style="invis")

    def add_edges(self, graph: Any) -> None:
        to_rows: dict[tuple[Link, Box], list[Item]] = defaultdict(list)
        for item in self.items:
            for link in dict.fromkeys(item.links):
                if item.boxes and item.boxes[-1].kind == "row" and self.is_shared(link, item):
                    to_rows[link, item.boxes[-1]].append(item)
                else:
                    self.add_edge(graph, link, [item])
        for (link, box), row in to_rows.items():  # one arrow to the row stands for one to each step
            self.add_edge(graph, link, row, lhead=self.clusters[box])

    def is_shared(self, link: Link, item: Item) -> bool:
        users = [user for user in self.users[link.source] if user.boxes == item.boxes]
        return not link.source.place and len(set(users)) > 1

    def add_edge(self, graph: Any, link: Link, heads: list[Item], **look: str) -> None:
        source, head = link.source, heads[-1]
        look["id"] = "-".join(self.ids[each] for each in [source, *heads])
        if link.label:
            look["label"] = f" {link.label} "
        if source.kind == "parameter":
            look["color"] = WEIGHT_LINE
        if link.carried:
            look |= {"style": "dashed", "constraint": "false", "color": STATE_LINE}
        if source.place and head.place and source.place.loop is head.place.loop:
            if source.place.step == head.place.step:
                look["weight"] = "20"
            else:
                look |= {"color": STATE_LINE, "penwidth": "1.5"}
                look["constraint"] = str(source.place.row == head.place.row).lower()
        graph.edge(self.ids[source], self.ids[head], **look)

    def caption(self, heading: str | None) -> str:
        rows = []
        if self.scale and self.measures.gradients:
            legend = f'<table border="0" cellspacing="0"><tr>{self.scale.legend()}</tr></table>'
            rows.append(f"<tr><td>{legend}</td></tr>")
        if self.scale and self.measures.missing:
            rows.append(_row(self.measures.missing, 11, FAINT))
        if heading:
            rows.append(_row(heading, 16, INK))
        return _table([_row(" ", 6, FAINT), *rows]) if rows else ""


def ends_of(item: Item) -> list[Any]:
    """The members whose numbers are shown: the first and last steps', or a module's result."""
    if item.kind in ("module", "gap"):
        return item.members[-1:]
    return list(dict.fromkeys(item.members[:1] + item.members[-1:]))


def _first_to_last(values: list[list[str]]) -> list[str]:
    if len(values) > 1 and values[0] != values[1]:
        short = all(len(lines) == 1 and "[" not in lines[0] for lines in values)
        return [f"{values[0][0]} … {values[1][0]}"] if short else []
    return values[0]


def _parameters_in(item: Item) -> list[str]:
    leaves = [member for member in item.members if type(member) is not Node]
    names = list(dict.fromkeys(leaf.name for leaf in leaves if leaf.name))
    names = names if len(names) <= 12 else [*names[:7], "…", names[-1]]
    return [", ".join(names[i : i + 4]) for i in range(0, len(names), 4)]


def _box_look(box: Box, depth: int) -> dict[str, str]:
    if box.kind == "fold":
        label = f'<<font point-size="14" color="{INK}"><b>{escape(box.label)}</b></font>>'
        look = {"style": "rounded,dashed,filled", "color": "#566070", "fillcolor": "#fbfaf4"}
    else:
        label = f"<{escape(box.label)}>"
        fill = "#f7f8fa" if depth % 2 == 0 else "#edf0f5"
        look = {"style": "rounded,filled", "color": "#c3c9d4", "fillcolor": fill}
    return look | {"label": label, "labeljust": "l", "margin": "10"}
