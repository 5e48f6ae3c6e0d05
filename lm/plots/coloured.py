"""Setting coloured texts on a slide, side by side or one below another, as large as they fit."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.collections import PolyCollection

from lm.display import Passage, Span
from lm.plots import fonts
from lm.plots.figure import HEIGHT, WIDTH, Plot, fitting

MOST_TOKENS = 1000
# In points: round the texts, between two of them, and for the title, a heading and the key.
MARGIN, GUTTER, TITLE, HEADING, KEY = 16, 10, 32, 17, 38
SPACE, PADDING = 0.2, 0.3  # between words and within their boxes, in units of the font's size


class Style(NamedTuple):
    font: str
    size: float
    columns: int
    numbered: bool  # whether a line has room for numbers below it

    @property
    def room(self) -> float:
        """The width of a column."""
        return (WIDTH - 2 * MARGIN + GUTTER) / self.columns - GUTTER

    @property
    def leading(self) -> float:
        return self.size * (2.15 if self.numbered else 1.35)

    def box(self, span: Span) -> float:
        """The width of a token's background."""
        width = fonts.width(span.text, self.font) + PADDING * (span.after == " ")
        return self.size * max(width, 1.5 if span.note else 0.2)


class Placed(NamedTuple):
    line: int
    x: float


def wrap(spans: Sequence[Span], style: Style) -> list[Placed]:
    """Where each token goes. A line breaks between words, or within one longer than itself."""
    places, line, x = [], 0, 0.0
    for word in _words(spans):
        if x and x + sum(map(style.box, word)) > style.room:
            line, x = line + 1, 0.0
        for span in word:
            if x and x + style.box(span) > style.room:
                line, x = line + 1, 0.0
            places.append(Placed(line, x))
            x += style.box(span) + SPACE * style.size * (span.after == " ")
            if span.after == "\n":
                line, x = line + 1, 0.0
    return places


def _words(spans: Sequence[Span]) -> Iterator[list[Span]]:
    word: list[Span] = []
    for span in spans:
        if word and (word[-1].after or span.text.startswith(" ") or word[-1].text.endswith(" ")):
            yield word
            word = []
        word.append(span)
    yield word


def arrange(passages: Sequence[Passage]) -> tuple[Style, float]:
    """The best style, and the height that a passage takes in it.

    It is the largest that fits on a slide, but keeping the text's own lines is worth a few points,
    above all in narrow columns. If none fits, the figure grows downwards.
    """
    spans = [span for passage in passages for span in passage.spans]
    letters = all(len(span.text) == 1 and span.after != " " for span in spans)
    numbered = any(span.note for span in spans)
    own_lines = max(1 + sum(s.after == "\n" for s in passage.spans[:-1]) for passage in passages)
    options = []
    for columns in range(1, min(len(passages), 3) + 1):
        for size in range(7, 19):
            style = Style(fonts.MONO if letters else fonts.SANS, size, columns, numbered)
            lines = max(wrap(passage.spans, style)[-1].line + 1 for passage in passages)
            height = HEADING + lines * style.leading + GUTTER
            excess = TITLE + KEY + math.ceil(len(passages) / columns) * height - HEIGHT
            merit = size + 5 if lines == own_lines else size - 2 * (columns - 1)
            options.append((-max(excess, 0), merit, style, height))
    return max(options, key=lambda option: option[:2])[2:]


def coloured_texts(title: str, passages: Sequence[Passage]) -> tuple[Plot, Any]:
    """The figure, and axes for its key."""
    style, each = arrange(passages)
    height = TITLE + KEY + math.ceil(len(passages) / style.columns) * each
    figure = Plot(title, height, layout="none")
    figure.heading.set_y(1 - 8 / height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height, 0))  # in points
    axes.set_axis_off()
    size = fitting([passage.heading for passage in passages], style.room, 10.5)
    for i, passage in enumerate(passages):
        row, column = divmod(i, style.columns)
        left, top = MARGIN + column * (style.room + GUTTER), TITLE + row * each
        axes.text(left, top + HEADING - 5, passage.heading, size=size, color="#333333")
        _set(axes, passage.spans, style, left, top + HEADING)
    figure.passages = passages
    key = figure.add_axes((0.5, 22 / height, 0.4, 8 / height))
    key.tick_params(labelsize=8, length=2)
    return figure, key


def _set(axes: Any, spans: Sequence[Span], style: Style, left: float, top: float) -> None:
    boxes, size, mirrored = [], style.size, _right_to_left(spans)
    for span, (line, x) in zip(spans, wrap(spans, style), strict=True):
        width = min(style.box(span), style.room)
        x, y = left + (style.room - x - width if mirrored else x), top + line * style.leading
        boxes.append([(x, y), (x + width, y), (x + width, y + 1.25 * size), (x, y + 1.25 * size)])
        font = {"family": style.font, "style": "italic" if span.unknown else "normal"}
        own_size = size * width / style.box(span)  # less, for a token longer than the line
        axes.text(x + width / 2, y + 0.93 * size, span.text, size=own_size, ha="center", **font)
        if span.note:
            small = {"size": 0.6 * size, "color": "#555555", "ha": "center"}
            axes.text(x + width / 2, y + 1.85 * size, span.note, **small)
    colours = [span.colour for span in spans]
    axes.add_collection(PolyCollection(boxes, facecolors=colours, edgecolors="white", lw=0.4))


def _right_to_left(spans: Sequence[Span]) -> bool:
    """Unicode's rule: a text runs in the direction of its first letter."""
    directions = (unicodedata.bidirectional(c) for span in spans for c in span.text)
    return next((each for each in directions if each in ("L", "R", "AL")), "L") != "L"


def add_key(figure: Plot, key: Any, colours: Any, label: str, **settings: Any) -> None:
    """A colour bar in the axes that `coloured_texts` left for it, with its label on its left."""
    figure.colorbar(colours, cax=key, orientation="horizontal", **settings)
    key.text(-0.03, 0.5, label, size=9, ha="right", va="center", transform=key.transAxes)
