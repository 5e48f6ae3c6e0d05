"""XOR: a linear network cannot learn it, and one with tanh can.

Two affine maps in a row are one affine map, and no line separates XOR's classes. With tanh between
them, the hidden layer moves the four points to where a plane does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from lm.demos.report import BLUE, GREY, RED, Demo, slide
from lm.tables import Table

X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
Y = np.array([[0.0], [1.0], [1.0], [0.0]])
STARTS = 10


def fit(activation: Callable[[mg.Tensor], mg.Tensor]) -> mg.nn.Sequential:
    """Three hidden units, trained on the summed squared error."""
    network = mg.nn.Sequential(mg.nn.Linear(2, 3), activation, mg.nn.Linear(3, 1))
    optimizer = mg.optim.SGD(network.astype(np.float64).parameters(), lr=0.03, momentum=0.9)
    for _ in range(400):
        optimizer.zero_grad()
        error(network).backward()
        optimizer.step()
    return network


def error(network: mg.nn.Sequential) -> mg.Tensor:
    return ((network(X) - Y) ** 2).sum()


def run() -> Demo:
    starts = [fit(mg.tanh) for _ in range(STARTS)]
    networks = {"linear": fit(lambda x: x), "tanh": starts[0]}
    outputs = {name: network(X).numpy()[:, 0] for name, network in networks.items()}
    errors = {name: error(network).item() for name, network in networks.items()}
    solved = sum(error(network).item() < 0.01 for network in starts)
    rows = [
        [f"{a:g} {b:g}", f"{Y[i, 0]:g}", *(f"{y[i]:z.4f}" for y in outputs.values())]
        for i, (a, b) in enumerate(X)
    ]
    total = ["squared error", "", *(f"{each:.4f}" for each in errors.values())]
    parts = [
        Table(["input", "XOR", *networks], rows, total=total),
        "The best that a linear network can do is 0.5 everywhere.\n"
        f"With tanh, {solved} of {STARTS} random starts reach an error below 0.01.",
    ]
    values = {"outputs": outputs, "errors": errors, "starts": STARTS, "solved": solved}
    return Demo(parts, values, lambda: draw(networks))


def draw(networks: dict[str, mg.nn.Sequential]) -> Any:
    figure, panels = slide("XOR needs a nonlinear hidden layer", columns=3, height=3.7)
    ticks = np.linspace(-0.4, 1.4, 100)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1)
    for axes, (name, network) in zip(panels, networks.items(), strict=False):
        y = network(grid).numpy()[..., 0]
        axes.imshow(y, "RdBu", vmin=-0.7, vmax=1.7, origin="lower", extent=(-0.4, 1.4) * 2)
        if np.ptp(y) > 0.01:
            axes.contour(ticks, ticks, y, [0.5], colors="black", linestyles="--")
        else:
            axes.text(0.5, 0.5, f"{y.mean():.1f} everywhere", ha="center", va="center")
        axes.set(xticks=[0, 1], yticks=[0, 1], xlabel="$x_1$", ylabel="$x_2$")
        axes.set_title(f"{name}: error {error(network).item():.2f}")
        mark(axes, X)
    draw_hidden(panels[2], networks["tanh"])
    handles, labels = panels[2].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_hidden(axes: Any, network: mg.nn.Sequential) -> None:
    """The three hidden units, seen so that the output layer's dividing plane is edge on."""
    w, b = network[2].W.numpy()[:, 0], network[2].b.item()
    length = np.linalg.norm(w)
    ticks = np.linspace(0, 1, 41)
    hidden = mg.tanh(network[0](np.stack(np.meshgrid(ticks, ticks), axis=-1))).numpy()
    corners = mg.tanh(network[0](X)).numpy()
    in_plane = (corners - corners.mean(axis=0)) @ (np.eye(3) - np.outer(w, w) / length**2)
    view = np.stack([w / length, np.linalg.svd(in_plane)[2][0]], axis=1)  # and their widest spread
    for line in [*hidden[::8], *hidden.swapaxes(0, 1)[::8]]:  # the input's square, as it is bent
        axes.plot(*(line @ view).T, color=GREY, lw=0.7)
    seen = corners @ view
    mark(axes, seen)
    axes.axvline((0.5 - b) / length, color="black", ls="--", label="output = 0.5")
    for (x1, x2), y, point in zip(X, Y[:, 0], seen, strict=True):
        offset = (26, 6 if point[1] > seen[1:3, 1].mean() else -6) if y else (-22, 0)
        place = {"textcoords": "offset points", "ha": "center", "va": "center"}
        axes.annotate(f"({x1:g}, {x2:g})", point, offset, **place)
    axes.margins(0.5, 0.1)
    axes.set(title="tanh's hidden space", xticks=[], yticks=[], box_aspect=1)
    axes.set(xlabel="along the output's weights", ylabel="across them")


def mark(axes: Any, points: np.ndarray) -> None:
    for y, colour, marker in [(0, RED, "o"), (1, BLUE, "^")]:
        style = {"marker": marker, "edgecolors": "white", "zorder": 3, "label": f"XOR = {y}"}
        axes.scatter(*points[Y[:, 0] == y].T, s=110, color=colour, **style)
