"""What a demo hands back, and the look that the figures share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import minigrad as mg
from lm.errors import UserError
from lm.outputs import check_output
from lm.plots import save_figure
from lm.text import FilePath

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREEN, PINK = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
SKY, ORANGE, GREY = "#56B4E9", "#E69F00", "#BBBBBB"


@dataclass(frozen=True)
class Demo:
    """`print` it to read it. `values` holds the numbers, and `figure()` draws them."""

    parts: Sequence[object]  # paragraphs and Tables
    values: dict[str, Any]
    figure: Callable[[], Any] | None = None  # gives a matplotlib Figure, or a graph from mg.draw

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.parts))

    def save(self, path: FilePath, force: bool = False) -> Path:
        """Write the figure as .png, .svg or .pdf; a graph also as .dot or .html."""
        if self.figure is None:
            raise UserError(f"cannot write {path}: this demo has no figure")
        path, figure = check_output(path, force=force), self.figure()
        if hasattr(figure, "savefig"):
            save_figure(figure, path)
            return path
        try:
            with mg.replacing(path) as scratch:
                figure.save(scratch)
        except ValueError as error:
            raise UserError(f"cannot write {path}: {error}") from None
        return path


def slide(title: str, rows: int = 1, columns: int = 1, height: float = 4.5, **grid: Any) -> Any:
    """A figure and its axes, small enough that the lettering is large once it fills a slide."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, height), layout="constrained")
    figure.suptitle(title, fontsize=13, fontweight="bold")
    axes = figure.subplots(rows, columns, **grid)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def vector(values: Any, digits: int = 4) -> str:
    """(1, -0.5)"""
    return f"({', '.join(f'{round(value, digits):zg}' for value in values)})"
