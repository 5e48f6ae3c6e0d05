"""Gradient size against distance: RNN against GRU.

How much does the last state depend on the input so many steps back? In an RNN the gradient is
multiplied by U and by tanh′ at each step, so it vanishes or explodes. A GRU also passes it through
h ← z ∘ h + ..., multiplied only by the gate z, which can learn to stay near 1.
"""

from typing import Any

import numpy as np

import minigrad as mg
from lm.demos.report import BLUE, GREY, ORANGE, RED, SKY, Demo, slide
from lm.tables import Table

BATCH, TIME, INPUTS, HIDDEN = 32, 51, 8, 64


def gradient_sizes(layer: mg.nn.Module) -> np.ndarray:
    """The typical norm of ∂(sum of the last h)/∂x at each distance, over that at distance 0."""
    x = mg.randn(BATCH, TIME, INPUTS, dtype=np.float64, requires_grad=True)
    outputs, _ = layer.astype(np.float64)(x)
    outputs[:, -1].sum().backward()
    sizes = np.median(np.linalg.norm(x.grad.numpy(), axis=2), axis=0)[::-1]
    return sizes / sizes[0]


def run() -> Demo:
    rnn, large = mg.nn.RNN(INPUTS, HIDDEN), mg.nn.RNN(INPUTS, HIDDEN)
    gru, keeping = mg.nn.GRU(INPUTS, HIDDEN), mg.nn.GRU(INPUTS, HIDDEN)
    with mg.no_grad():
        large.layers[0].U[...] *= 6
        _, _, b = keeping.parameters()
        b[0] += 4  # the update gate's bias: z is about σ(4) = 0.98
    layers = {"RNN": rnn, "RNN, U × 6": large, "GRU, z ≈ 0.5": gru, "GRU, z ≈ 0.98": keeping}
    sizes = {name: gradient_sizes(layer) for name, layer in layers.items()}
    rows = [[str(d), *(f"{each[d]:.1e}" for each in sizes.values())] for d in (0, 1, 5, 10, 20, 50)]
    parts = [
        "The gradient that reaches an earlier input, over that at the last one, before training:",
        Table(["steps back", *sizes], rows, left=0),
        "An RNN's gradient vanishes, or with large weights explodes. A GRU's vanishes too while\n"
        "its update gate is half open. But the gate is learnt, and near 1 it lets the gradient by.",
    ]
    return Demo(parts, sizes, lambda: draw(sizes))


def draw(sizes: dict[str, np.ndarray]) -> Any:
    figure, axes = slide("How far back a gradient reaches")
    axes.axhline(1, color=GREY, lw=0.8)
    styles = [(RED, "--"), (ORANGE, "--"), (SKY, "-"), (BLUE, "-")]
    for (name, each), (colour, dashes) in zip(sizes.items(), styles, strict=True):
        axes.semilogy(each, dashes, color=colour, lw=2.5)
        axes.text(TIME - 0.3, each[-1], name, va="center", fontsize=11)
    axes.set(xlabel="steps back", ylabel="size of the gradient, relative", xlim=(0, TIME - 1))
    return figure
