"""The figure that every plot and demo is: a slide that saves itself, and shows in a notebook."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from matplotlib.figure import Figure
from matplotlib.text import Text

import minigrad as mg
from lm.display import PALETTE, Passage
from lm.outputs import check_output
from lm.plots import fonts
from lm.plots.formats import check_format
from lm.tables import visible
from lm.text import FilePath

WIDTH, HEIGHT = 576, 324  # points: small enough that the lettering is large on a slide
DPI = 150
SMALLEST = 5  # points: lettering below this can't be read on a slide

log = logging.getLogger("lm")


class Plot(Figure):
    """A matplotlib Figure. `values` holds the numbers behind it."""

    def __init__(self, title: str = "", height: float = HEIGHT, **settings: Any) -> None:
        slide: dict[str, Any] = {"figsize": (WIDTH / 72, height / 72), "layout": "constrained"}
        super().__init__(**slide | settings)
        self.heading = self.suptitle(title, fontsize=13, fontweight="bold")
        self.values: dict[str, Any] = {}
        self.passages: Sequence[Passage] = ()  # its coloured texts, for a terminal

    def finished(self, title: str | None = None) -> Self:
        """Make all its lettering plain text, in fonts that have the characters."""
        if title is not None:
            self.heading.set_text(title)
        for each in self.findobj(Text):
            text, first = visible(each.get_text(), keep="\n"), each.get_fontfamily()[0]
            family = fonts.families(text, fonts.MONO if first == fonts.MONO else fonts.SANS)
            each.set(text=text, fontfamily=family, parse_math=False, usetex=False)
        self.heading.set_fontsize(fitting([self.heading.get_text()], 0.85 * WIDTH, 13))
        return self

    def save(self, path: FilePath, force: bool = False) -> Path:
        """Write a .png, .svg or .pdf file. An existing one is replaced only with `force`."""
        check_format(path)
        path = check_output(path, force=force)
        with mg.replacing(path) as scratch:
            scratch.write_bytes(self.render(path.suffix[1:].lower()))
        return path

    def render(self, format: str) -> bytes:
        """The contents of a file: "png", "svg" or "pdf"."""
        self.savefig(file := io.BytesIO(), format=format, dpi=DPI)
        return file.getvalue()

    def savefig(self, *args: Any, **keywords: Any) -> None:
        if complaint := fonts.complaint("".join(each.get_text() for each in self.findobj(Text))):
            log.warning("%s", complaint)
        with fonts.quiet():
            super().savefig(*args, **keywords)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """With more pixels than it is given room for, so that it is sharp on a fine screen."""
        return self.render("png"), {"width": round(100 * self.get_figwidth())}

    def __repr__(self) -> str:
        return f'<Plot {self.heading.get_text()!r}: .save("plot.png") writes it, or .svg or .pdf>'


def fitting(texts: Sequence[str], room: float, largest: float, font: str = fonts.SANS) -> float:
    """The font size, up to `largest`, at which each of the texts fits in so many points."""
    return min(largest, room / max(0.1, *(fonts.width(text, font) for text in texts)))


def mark_tokens(axis: Any, labels: Sequence[str], room: float) -> None:
    """Label an axis of about `room` points with tokens or, if there are too many, positions."""
    each = room / len(labels)
    axis.set_tick_params(length=0, pad=2)
    if each < SMALLEST:
        axis.get_major_locator().set_params(integer=True)
        axis.set_tick_params(labelsize=7)
        return
    places, size = range(len(labels)), min(0.9 * each, 10)
    # The first label is left out, so that a start marker doesn't turn a row of letters on its side.
    level = fitting(labels[1:] or labels, 0.95 * each, min(1.2 * each, 10))
    if axis.axis_name == "y":
        axis.set_ticks(places, labels, fontsize=size)
    elif level >= max(0.75 * size, SMALLEST):
        first = axis.set_ticks(places, labels, fontsize=level)[0].label1
        first.set(ha="right" if fonts.width(labels[0]) * level > each else "center")
    elif each > 1.5 * size:
        axis.set_ticks(places, labels, size=size, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axis.set_ticks(places, labels, fontsize=size, rotation=90)


def legend(owner: Any, handles: Sequence[Any], names: Sequence[str], **settings: Any) -> None:
    """The names go in afterwards, as matplotlib leaves out one that starts with an underscore."""
    made = owner.legend(handles, ["name"] * len(names), frameon=False, **settings)
    for text, name in zip(made.get_texts(), names, strict=True):
        text.set_text(name if len(name) <= 40 else "…" + name[-39:])


def line_style(number: int) -> dict[str, str]:
    """A colour and a marker, which together tell 30 lines apart."""
    return {"c": PALETTE[number % len(PALETTE)], "marker": "os^Dv"[number % 5]}


def plain(axes: Any) -> None:
    """A light frame and grid."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
