"""How things look: fonts, colours, and text made safe for Graphviz's HTML-like labels."""

import html
import math
import sys
import unicodedata
from collections.abc import Iterable

import numpy as np

from minigrad.text import printable
from minigrad.viz.labels import Line
from minigrad.viz.measuring import number

FONT = "Helvetica,Arial,sans-serif"
INK, FAINT, WEIGHT = "#1c2430", "#566070", "#6f9ccf"

# Size and colour. The player tells values from gradients by these colours.
TEXT = {
    "name": (15, INK),
    "title": (15, INK),
    "token": (15, INK),
    "note": (11, "#465060"),
    "value": (12, "#12467f"),
    "gradient": (12, "#7a1f00"),
}
# Kinds differ in their corners and outlines too, since gradients take over the fill.
ITEMS = {
    "op": {"fillcolor": "#ffffff", "color": FAINT, "style": "rounded,filled"},
    "module": {"fillcolor": "#eef0f4", "color": FAINT, "style": "rounded,filled,bold"},
    "gap": {"fillcolor": "#ffffff", "color": FAINT, "style": "rounded,filled,dashed"},
    "parameter": {"fillcolor": "#dcebfa", "color": "#3b76b5", "style": "filled"},
    "input": {"fillcolor": "#f1f1ee", "color": "#9a9a92", "style": "filled"},
    "ids": {"color": "transparent"},
}
BOXES = [
    {"style": "rounded,filled", "color": "#c3c9d4", "fillcolor": "#f6f7fa"},
    {"style": "rounded,filled", "color": "#c3c9d4", "fillcolor": "#ebeef4"},
]
FOLD = {"style": "rounded,dashed,filled", "color": FAINT, "fillcolor": "#fbfaf4"}

# One hue that darkens steadily, so that the order survives any colour blindness, or grey print.
RAMP = np.array([(255, 253, 248), (254, 230, 178), (253, 188, 112), (243, 140, 72)])
LONGEST_TEXT = 80


def shown(text: str) -> str:
    """With control characters spelt out, and no longer than fits in a picture."""
    text = text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"
    return "\n".join(map(printable, text.split("\n")))


def escape(text: str) -> str:
    """Graphviz reads entities and backslashes in a label, and takes "]]>" for markup."""
    return html.escape(shown(text)).replace("\\", "\\\\").replace("]", "&#93;") or " "


def span(line: Line) -> str:
    size, colour = TEXT[line.role]
    text = f"<b>{escape(line.text)}</b>" if line.role == "name" else escape(line.text)
    return f'<font point-size="{size}" color="{colour}">{text}</font>'


def table(rows: list[str]) -> str:
    body = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{body}</table>'


def size_of(rows: list[list[Line]]) -> tuple[float, float]:
    """About how many points wide and tall a label is, erring on the large side."""

    def width(line: Line) -> float:
        wide = sum(c in "@mwMW" or unicodedata.east_asian_width(c) in "WF" for c in line.text)
        thin = sum(c in " ,.:()[]|il·-" for c in line.text)
        return TEXT[line.role][0] * (0.6 * len(shown(line.text)) + 0.4 * wide - 0.25 * thin)

    widest = max(sum(width(line) + 4 for line in row) for row in rows)
    return max(widest + 14, 36), sum(1.2 * TEXT[row[0].role][0] + 2 for row in rows) + 7


class Scale:
    """Colours for the norms of gradients, by their logarithm, over whole powers of ten."""

    def __init__(self, norms: Iterable[float]) -> None:
        logs = [math.log10(norm) for norm in norms if 0 < norm < math.inf] or [0]
        self.low = math.floor(min(logs))
        if max(logs) - min(logs) < 1:  # much of a size: none should look as if it had vanished
            self.low -= 1
        self.high = min(max(math.ceil(max(logs)), self.low + 2), sys.float_info.max_10_exp)

    def colour(self, norm: float) -> str:
        if math.isnan(norm):
            norm = math.inf
        log = math.log10(norm) if norm else -math.inf
        stops = np.linspace(self.low, self.high, len(RAMP))
        return "#" + "".join(f"{round(np.interp(log, stops, part)):02x}" for part in RAMP.T)

    def legend(self) -> str:
        powers = dict.fromkeys(np.linspace(self.low, self.high, 6).round().tolist())
        cells = [
            f'<td bgcolor="{self.colour(10**power)}" width="48">{number(10**power, 1)}</td>'
            for power in powers
        ]
        row = f"<tr><td>size of the gradient </td>{''.join(cells)}</tr>"
        return f'<font color="{INK}"><table border="0" cellspacing="0">{row}</table></font>'
