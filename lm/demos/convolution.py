"""Convolution and pooling, on numbers small enough to check by hand.

A convolution slides one filter along a sequence and takes a dot product at each place. Pooling
takes a maximum or a mean instead, and has no weights.
"""

from collections.abc import Callable
from typing import Any

import minigrad as mg
from lm.demos.report import BLUE, GREY, RED, Demo, slide, vector
from lm.tables import Table

X, FILTER = [1.0, 2.0, 3.0, 4.0], [1.0, 0.0, -1.0]
FEATURES = [1.0, 3.0, 2.0, 6.0, 5.0, 1.0]
POOLS: dict[str, Callable[[mg.Tensor], mg.Tensor]] = {
    "max, width 2": lambda x: mg.max_pool1d(x, 2),
    "mean, width 2": lambda x: mg.avg_pool1d(x, 2),
    "max of all": mg.max_pool1d,
    "mean of all": mg.avg_pool1d,
    "running max": mg.running_max,
}


def apply(function: Callable[[mg.Tensor], mg.Tensor], values: list[float]) -> dict[str, Any]:
    """The output for one sequence of one channel, and the gradient of that output's sum."""
    x = mg.tensor(values, requires_grad=True)
    out = function(x.reshape(1, -1, 1)).reshape(-1)  # (batch, time, channels)
    out.sum().backward()
    return {"output": out.tolist(), "gradient": x.grad.tolist()}


def table(first: str, results: dict[str, Any]) -> Table:
    rows = [[name, *(vector(part, 2) for part in each.values())] for name, each in results.items()]
    return Table([first, "output", "gradient of its sum, by the input"], rows, left=3)


def run() -> Demo:
    W = mg.tensor(FILTER).reshape(-1, 1, 1)  # (width, in, out)
    convolved = {
        "none": apply(lambda x: mg.conv1d(x, W), X),
        "same": apply(lambda x: mg.conv1d(x, W, padding="same"), X),
        "causal": apply(lambda x: mg.conv1d(x, W, padding="causal"), X),
    }
    pooled = {name: apply(pool, FEATURES) for name, pool in POOLS.items()}
    parts = [
        f"{vector(X)} convolved with the filter {vector(FILTER)}:",
        table("padding", convolved),
        "Causal padding puts all its zeros in front, so no output sees a later input.",
        f"{vector(FEATURES)} pooled:",
        table("pooling", pooled),
        "A maximum sends its gradient to the winner alone. A mean shares it out.",
    ]
    values = {"convolution": convolved, "pooling": pooled}
    return Demo(parts, values, lambda: draw(convolved["none"]["output"], pooled))


def draw(convolved: list[float], pooled: dict[str, Any]) -> Any:
    figure, (left, right) = slide("Convolution and pooling", columns=2, width_ratios=[4, 5])
    cells(left, 0, "input", X)
    for t, colour in enumerate([BLUE, RED]):
        cells(left, 1.3 + t, f"filter at {t + 1}", FILTER, start=t, colour=colour)
        cells(left, 3.6, "" if t else "output", [convolved[t]], start=t + 1, colour=colour)
        terms = " + ".join(f"{x:g}×{w:g}" for x, w in zip(X[t:], FILTER, strict=False))
        sum_of_terms = f"{terms} = {convolved[t]:g}".replace("×-1", "×(-1)")
        left.text(2, 4.8 + 0.6 * t, sum_of_terms, ha="center", color=colour, fontsize=11)
    cells(right, 0, "input", FEATURES)
    for row, (name, each) in enumerate(pooled.items()):
        width = len(FEATURES) // len(each["output"])  # an output lies under what it pools
        cells(right, 1.3 + row, name, each["output"], width=width, colour=BLUE)
    for axes, length in [(left, len(X)), (right, len(FEATURES))]:
        axes.set(xlim=(-0.1, length + 0.1), ylim=(5.9, -0.6))
        axes.axis("off")
    return figure


def cells(
    axes: Any,
    y: float,
    label: str,
    values: list,
    start: int = 0,
    width: int = 1,
    colour: str = GREY,
) -> None:
    """A labelled row of boxes with numbers in them."""
    edges = [start + i * width + 0.05 for i in range(len(values))]
    boxes = axes.barh(y, width - 0.1, 0.8, edges, color=(colour, 0.2), edgecolor=colour)
    axes.bar_label(boxes, [f"{value:g}" for value in values], label_type="center", fontsize=12)
    axes.text(-0.15, y, label, ha="right", va="center", fontsize=11)
