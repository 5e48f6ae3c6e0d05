"""Pictures and explanations of a recorded graph. Nothing here changes the graph.

A drawing is made in stages, a file to each: `replay` copies the graph, `picture` chooses what to
show, `folding` and `boxes` shorten that, `measuring` finds the numbers and `dot` lays it out.
"""

from minigrad.viz.drawing import FORMATS, Drawing, draw
from minigrad.viz.explanation import explain

__all__ = ["FORMATS", "Drawing", "draw", "explain"]
