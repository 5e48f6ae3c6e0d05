"""`draw`: from a tensor to a picture of the graph that made it."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from minigrad.core.tensors import Tensor
from minigrad.files import replacing
from minigrad.viz.boxes import arrange_boxes, shorten
from minigrad.viz.columns import complete_columns
from minigrad.viz.dot import Dot
from minigrad.viz.equations import join_equations
from minigrad.viz.folding import fold_loops, gather_carries
from minigrad.viz.labels import add_titles, name_values
from minigrad.viz.measuring import Measures
from minigrad.viz.picture import read
from minigrad.viz.player import Player
from minigrad.viz.rendering import lay_out
from minigrad.viz.replay import to_open
from minigrad.viz.tokens import add_tokens
from minigrad.viz.unrolling import Unrolled

FORMATS = ("svg", "png", "pdf", "dot", "html")


class Drawing:
    """A picture of a graph as it was when drawn. A notebook shows it; `source` is its DOT."""

    def __init__(self, source: str, page: Callable[[], bytes]) -> None:
        self.source = source
        self._page = page

    def render(self, format: str) -> bytes:
        """The contents of a file in one of the FORMATS."""
        if format not in FORMATS:
            raise ValueError(f"a drawing is saved as {', '.join(FORMATS)}; not as {format!r}")
        if format == "dot":
            return self.source.encode()
        if format == "html":
            return self._page()
        return lay_out(self.source, format)

    def save(self, path: str | os.PathLike) -> Path:
        """Write a .svg, .png, .pdf or .dot file, or an .html page that plays both passes."""
        path = Path(path).expanduser()
        with replacing(path) as scratch:
            scratch.write_bytes(self.render(path.suffix.lower().removeprefix(".")))
        return path

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()

    def __repr__(self) -> str:
        return '<Drawing: .save("graph.svg") writes it, as .png, .pdf, .dot or .html too>'


def draw(
    tensor: Tensor,
    *,
    gradients: bool | None = None,
    depth: int | None = None,
    opened: bool | str | Collection[str] = False,
    fold: bool | None = None,
    tokens: Sequence[str] | None = None,
    plumbing: bool = False,
    limit: int = 100,
    title: str | None = None,
) -> Drawing:
    """Draw the graph behind a tensor, before or after `backward()`. Nothing in it is changed.

    gradients: show them by number and colour. By default, once `backward()` has been called.
    depth:     how many levels of modules to open. By default, as many as read well.
    opened:    draw fused ops as their definitions: all of them, or those named.
    fold:      draw repeated steps once. By default, if there are many, or several loops.
    tokens:    a label for each step of a loop or a recurrent layer.
    plumbing:  give every op a node: reshapes, transposes and casts too, and no equations.
    limit:     the most nodes to draw. Beyond it, a gap stands for the middle of the graph.
    title:     a caption.
    """
    to_be_opened = to_open("draw", tensor, opened)
    if (depth is not None and depth < 0) or limit < 8:
        raise ValueError("draw: the depth must be at least 0, and the limit at least 8")
    tokens = tokens.split() if isinstance(tokens, str) and " " in tokens else tokens
    words = [] if tokens is None else [str(token) for token in tokens]
    replay = Unrolled(tensor, to_be_opened)
    items = add_tokens(read(replay, plumbing), replay, words)
    items = arrange_boxes(fold_loops(items, replay.places, fold, words), depth)
    items = shorten(items if plumbing else join_equations(items, replay.nodes), limit)
    names = name_values(items, replay)
    add_titles(items, replay, names, plumbing)
    items = complete_columns(gather_carries(items))
    measures = Measures(replay)
    if gradients is None:
        gradients = replay.freed or any(leaf.grad is not None for leaf in replay.leaves)
    if title is None and not tensor.requires_grad:
        title = "No graph was recorded: nothing needs a gradient, or no_grad() was on."
    source = Dot(items, measures, gradients, title).source
    return Drawing(source, lambda: Player(items, replay, names, measures).page(title))
