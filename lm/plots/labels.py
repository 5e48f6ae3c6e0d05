"""Labelling points so that no label covers another, or a point. All lengths are in points.

Each label in turn takes the free place nearest to its point. Unlike pushing labels apart, that
leaves no overlap however dense the cluster.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lm.errors import UserError
from lm.plots import fonts

CELL = 2  # the side of a cell of the grid that records what is taken
COVERED = 0.2  # the share of the map that labels should cover
LEADER = 5  # a label further than this from its point is joined to it by a line


def label_points(
    axes: Any, points: np.ndarray, labels: Sequence[str], colours: Sequence[str]
) -> None:
    """Draw points (n, 2) with their labels, on axes whose limits are their size."""
    frame = np.array([axes.get_xlim()[1], axes.get_ylim()[1]])
    shapes = np.array([(fonts.width(label) + 0.3, 1.15) for label in labels])
    size = min(math.sqrt(COVERED * frame.prod() / shapes.prod(axis=1).sum()), 14)
    axes.scatter(*points.T, s=0.7 * size, c=colours, alpha=0.4, linewidths=0)
    centres = place(points, size * shapes, frame)
    for i, (point, centre, shape) in enumerate(zip(points, centres, shapes, strict=True)):
        x, y = centre
        axes.text(x, y - 0.3 * size, labels[i], size=size, color=colours[i], ha="center")
        nearest = np.clip(point, centre - size * shape / 2, centre + size * shape / 2)
        if math.dist(point, nearest) > LEADER:
            axes.plot(*zip(point, nearest, strict=True), c="#bbbbbb", lw=0.4, zorder=0)


def place(points: np.ndarray, sizes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """The centre (n, 2) for each box of the sizes (n, 2)."""
    taken = np.zeros((frame // CELL).astype(int), np.int32)
    for x, y in (points / CELL).round().astype(int):
        taken[x - 1 : x + 1, y - 1 : y + 1] = 1
    centres = []
    for (px, py), (w, h) in zip(points / CELL, np.ceil(sizes / CELL).astype(int), strict=True):
        # A summed-area table gives the number of taken cells under a box at every corner.
        S = np.pad(taken.cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0)])
        x, y = np.nonzero(S[w:, h:] - S[:-w, h:] - S[w:, :-h] + S[:-w, :-h] == 0)
        if not len(x):
            raise UserError("there is no room for so many labels: give fewer tokens")
        dx, dy = np.abs(x + w / 2 - px), np.abs(y + h / 2 - py)
        gap = np.hypot(np.maximum(dx - w / 2, 0), np.maximum(dy - h / 2, 0))
        best = np.argmin(gap + 0.1 * np.hypot(dx, dy))  # of the nearest, one that is centred
        taken[x[best] : x[best] + w, y[best] : y[best] + h] = 1
        centres.append((x[best] + w / 2, y[best] + h / 2))
    return CELL * np.array(centres)
