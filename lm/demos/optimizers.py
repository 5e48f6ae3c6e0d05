"""SGD, momentum, Adam and Adadelta in a narrow valley.

The valley's walls are 25 times as curved as its floor. One rate must serve both, so plain SGD
zigzags. Adam and Adadelta size each weight's step by that weight's own past gradients.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from lm.demos.report import BLUE, GREEN, GREY, PINK, RED, Demo, slide
from lm.tables import Table

OPTIMIZERS: dict[str, tuple[Callable[..., mg.optim.Optimizer], dict[str, float]]] = {
    "SGD": (mg.optim.SGD, {"lr": 0.075}),
    "momentum": (mg.optim.SGD, {"lr": 0.02, "momentum": 0.7}),
    "Adam": (mg.optim.Adam, {"lr": 0.2}),
    "Adadelta": (mg.optim.Adadelta, {"lr": 1.0, "eps": 0.001}),
}
START, STEPS = (-4.0, 1.0), 60


def f(w: Any) -> Any:
    return (w[0] ** 2 + 25 * w[1] ** 2) / 2


def descend(name: str) -> np.ndarray:
    """w at the start and after each step: (2, STEPS + 1)."""
    kind, settings = OPTIMIZERS[name]
    w = mg.tensor(START, dtype=np.float64, requires_grad=True)
    optimizer = kind([w], **settings)
    path = [w.numpy()]
    for _ in range(STEPS):
        optimizer.zero_grad()
        f(w).backward()
        optimizer.step()
        path.append(w.numpy())
    return np.array(path).T


def settings_of(name: str) -> str:
    return ", ".join(f"{key} {value:g}" for key, value in OPTIMIZERS[name][1].items())


def run() -> Demo:
    paths = {name: descend(name) for name in OPTIMIZERS}
    shown = [0, 1, 10, STEPS]
    rows = [[n, settings_of(n), *(f"{x:.3g}" for x in f(path)[shown])] for n, path in paths.items()]
    parts = [
        f"f(w) = (w₁² + 25 w₂²) / 2, from w = {START}:",
        Table(["", "settings", *(f"step {step}" for step in shown)], rows, left=2),
        "The paths show each rule's habits. Which one ends lowest depends on the settings.",
    ]
    values = {name: {"path": path.T, "losses": f(path)} for name, path in paths.items()}
    return Demo(parts, values, lambda: draw(paths))


def draw(paths: dict[str, np.ndarray]) -> Any:
    figure, panels = slide(f"{STEPS} steps down a narrow valley", 2, 2, sharex=True, sharey=True)
    grid = np.meshgrid(np.linspace(-4.4, 1.4, 100), np.linspace(-1.2, 1.2, 100))
    for axes, name, colour in zip(panels.flat, paths, [BLUE, GREEN, RED, PINK], strict=True):
        axes.contour(*grid, f(grid), np.arange(1, 8) ** 2 / 2, colors=GREY, linewidths=0.7)
        axes.plot(*paths[name], ".-", color=colour, lw=1.2, ms=5)
        axes.plot(0, 0, "+", color="black", ms=12)
        axes.set(title=f"{name} ({settings_of(name)})", xlabel="$w_1$", ylabel="$w_2$")
        axes.label_outer()
    return figure
