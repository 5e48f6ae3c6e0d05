"""The activation functions, and their derivatives by backpropagation.

Where a derivative is near 0, little gradient passes: everywhere for step, at both ends for sigmoid
and tanh, and below 0 for relu.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from lm.demos.report import BLUE, GREY, RED, Demo, slide, vector
from lm.tables import Table

ACTIVATIONS: dict[str, Callable[[mg.Tensor], mg.Tensor]] = {
    "step": mg.step,
    "sigmoid": mg.sigmoid,
    "tanh": mg.tanh,
    "relu": mg.relu,
    "prelu": mg.prelu,
    "elu": mg.elu,
    "gelu": mg.gelu,
    "maxout": lambda x: mg.maxout(mg.stack([-x - 1, x / 4, 2 * x - 2], axis=-1), 3)[:, 0],
}
POINTS = [-2.0, 0.0, 2.0]


def evaluate(name: str, points: Any) -> tuple[np.ndarray, np.ndarray]:
    """f and f′ at the points. Each output has one input, so the gradient of the sum is f′."""
    x = mg.tensor(points, dtype=np.float64, requires_grad=True)
    y = ACTIVATIONS[name](x)
    y.sum().backward()
    return y.numpy(), x.grad.numpy()


def run() -> Demo:
    found = {name: evaluate(name, POINTS) for name in ACTIVATIONS}
    rows = [[name, vector(f, 3), vector(slope, 3)] for name, (f, slope) in found.items()]
    parts = [
        Table(["", f"f at {vector(POINTS)}", "f′ there"], rows, left=3),
        "prelu's slope below 0 is 0.25 here, and may be learnt. maxout is the largest of several\n"
        "lines, here -x - 1, x/4 and 2x - 2. At a corner, f′ is a convention.",
    ]
    values = {name: {"value": f, "derivative": slope} for name, (f, slope) in found.items()}
    return Demo(parts, {"x": POINTS, **values}, draw)


def draw() -> Any:
    figure, panels = slide("Activation functions", 2, 4, sharex=True, sharey=True)
    x = np.linspace(-3, 3, 600)
    for axes, name in zip(panels.flat, ACTIVATIONS, strict=True):
        axes.axhline(0, color=GREY, lw=0.8)
        axes.axvline(0, color=GREY, lw=0.8)
        curves = zip(evaluate(name, x), ["f(x)", "f′(x)"], [BLUE, RED], ["-", "--"], strict=True)
        for y, label, colour, dashes in curves:
            y[1:][abs(np.diff(y)) > 0.2] = np.nan  # a jump is a gap, not a steep line
            axes.plot(x, y, dashes, color=colour, lw=2, label=label)
        axes.set(title=name, xlim=(-3, 3), ylim=(-1.3, 2.3), xticks=[-2, 0, 2])
    panels[0, 0].legend(frameon=False, loc="upper left", handlelength=1.5, borderaxespad=0)
    return figure
