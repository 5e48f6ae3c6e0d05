"""Learning rates: too small, caught in a local minimum, about right, and too large.

Gradient descent, w ← w - rate f′(w), in a bowl with a dent in its side.
"""

from typing import Any

import numpy as np

import minigrad as mg
from lm.demos.report import BLUE, GREY, RED, Demo, slide
from lm.tables import Table

RATES = {"too slow": 0.003, "caught in a dip": 0.03, "about right": 0.7, "too large": 2.1}
START, STEPS = 4.5, 30


def f(w: Any) -> Any:
    return w**2 / 2 - 3 * mg.exp(-8 * (w - 3) ** 2)


def descend(rate: float) -> np.ndarray:
    """w at the start, and after each step."""
    path = [mg.tensor(START, dtype=np.float64)]
    for _ in range(STEPS):
        path.append(path[-1] - rate * mg.grad(f)(path[-1]))
    return mg.stack(path).numpy()


def run() -> Demo:
    paths = {name: descend(rate) for name, rate in RATES.items()}
    values = {
        name: {"rate": RATES[name], "w": path[-1], "loss": f(path[-1]), "path": path}
        for name, path in paths.items()
    }
    rows = [
        [name, f"{end['rate']:g}", f"{end['w']:z.3f}", f"{end['loss']:z.3f}"]
        for name, end in values.items()
    ]
    parts = [
        f"f(w) = w²/2 - 3 exp(-8 (w - 3)²), after {STEPS} steps from w = {START:g}:",
        Table(["", "rate", "w", "f(w)"], rows),
        "Short steps crawl, and settle in the first dip that they meet. Longer ones step over it.\n"
        "Above a rate of 2, each step lands further from the bottom than it started.",
    ]
    return Demo(parts, values, lambda: draw(paths))


def draw(paths: dict[str, np.ndarray]) -> Any:
    title = f"{STEPS} steps of gradient descent from w = {START:g}"
    figure, panels = slide(title, 2, 2, sharex=True, sharey=True)
    w = np.linspace(-6, 6, 400)
    for axes, (name, path) in zip(panels.flat, paths.items(), strict=True):
        axes.plot(w, f(w), color=GREY, lw=2)
        axes.plot(path, f(path), ".-", color=BLUE, lw=1)
        axes.plot(START, f(START), "o", color="black", mfc="white", label="start")
        axes.plot(path[-1], f(path[-1]), "*", color=RED, ms=12, label="end")
        axes.set(title=f"rate {RATES[name]:g}: {name}", xlabel="w", ylabel="f(w)")
        axes.set(xlim=(-6, 6), ylim=(-1.5, 16.5))
        axes.label_outer()
    panels[0, 0].legend(frameon=False, loc="upper center", ncols=2, handletextpad=0)
    return figure
