"""Pictures and explanations of a recorded graph. Nothing here changes the graph.

`drawing.draw` calls the stages in order:

    replay, unrolling          copy the graph, opening fused ops and splitting recurrent layers
    picture, tokens            choose what to show, as items and links
    repeats, folding, boxes    shorten that: repeated steps, closed modules, a gap
    measuring, titles, labels  find the numbers and the words
    columns, grid, wrapping    arrange it: a column for each token, or lines that fit a slide
    dot, style, rendering      write it for Graphviz, and run that

`player` and `explanation` add the derivatives in `formulas`, written in a `notation`.
"""

from minigrad.viz.drawing import FORMATS, Drawing, draw
from minigrad.viz.explanation import explain

__all__ = ["FORMATS", "Drawing", "draw", "explain"]
