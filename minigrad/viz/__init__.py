"""Pictures and explanations of a recorded graph. Nothing here changes the graph.

`drawing.draw` calls the stages in order:

    replay, unrolling          copy the graph, opening fused ops and splitting recurrent layers
    picture, tokens            choose what to show, as items and links
    repeats, folding           find the loops, and draw their steps once
    boxes, equations           shorten the rest: closed modules, several ops to a node, a gap
    naming, expressions        find a name for each value, and write what it computes
    measuring, labels          find the numbers and the words for each item
    columns, grid, wrapping    arrange it: a column for each token, or lines that fit a slide
    dot, style, rendering      write it for Graphviz, and run that

`player` and `explanation` add the `working`: the ops' `formulas`, filled in, in a `notation`.
"""

from minigrad.viz.drawing import FORMATS, Drawing, draw
from minigrad.viz.explanation import explain

__all__ = ["FORMATS", "Drawing", "draw", "explain"]
