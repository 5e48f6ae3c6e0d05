"""What a demo hands back, and the look that the figures share."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import minigrad as mg
from lm.display import PALETTE
from lm.errors import UserError
from lm.outputs import check_output
from lm.tables import Table, paragraph
from lm.text import FilePath

BLUE, RED, GREEN, PINK, SKY, ORANGE = PALETTE
GREY = "#BBBBBB"


@dataclass(frozen=True)
class Demo:
    """`print` it to read it. `values` holds the numbers, and `figure()` draws them."""

    parts: Sequence[object]  # paragraphs and Tables
    values: dict[str, Any]
    figure: Callable[[], Any] | None = None  # gives a matplotlib Figure, or a graph from mg.draw

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.parts))

    def _repr_html_(self) -> str:
        parts = [p.html() if isinstance(p, Table) else paragraph(str(p)) for p in self.parts]
        if self.figure is not None:
            image = base64.b64encode(self.figure().render("png")).decode()
            source = f"data:image/png;base64,{image}"
            parts.append(f'<img src="{source}" alt="figure" style="max-width: min(100%, 800px)">')
        return "".join(parts)

    def save(self, path: FilePath, force: bool = False) -> Path:
        """Write the figure as .png, .svg or .pdf; a graph also as .dot or .html."""
        if self.figure is None:
            raise UserError(f"cannot write {path}: this demo has no figure")
        path, figure = check_output(path, force=force), self.figure()
        if hasattr(figure, "savefig"):
            return figure.save(path, force)
        try:
            with mg.replacing(path) as scratch:
                figure.save(scratch)
        except ValueError as error:
            raise UserError(f"cannot write {path}: {error}") from None
        return path


def slide(title: str, rows: int = 1, columns: int = 1, height: float = 4.5, **grid: Any) -> Any:
    """A figure and its axes, small enough that the lettering is large once it fills a slide."""
    from lm.plots.figure import Plot

    figure = Plot(title, 72 * height)
    axes = figure.subplots(rows, columns, **grid)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def vector(values: Any, digits: int = 4) -> str:
    """(1, -0.5)"""
    return f"({', '.join(f'{round(value, digits):zg}' for value in values)})"
