"""Where the parameters of Bengio's model are.

softmax(b + x A + tanh(u + x T) W), where x concatenates the embeddings of the last n - 1 words.
Each model is built, and its arrays are counted.
"""

import math
from typing import Any

import numpy as np

from lm.demos.report import BLUE, GREY, ORANGE, SKY, Demo, slide
from lm.models import Bengio
from lm.tables import Table
from lm.text import Vocabulary

V, ORDER = 18_000, 6
SIZES = [(30, 50), (30, 100), (60, 50), (60, 100)]  # d, H
BLOCKS = {"M": "V d", "b": "V", "A": "(n-1) d V", "W": "H V", "u": "H", "T": "(n-1) d H"}


def count(vocabulary: Vocabulary, d: int, H: int) -> dict[str, int]:
    model = Bengio(vocabulary, options=Bengio.Options(order=ORDER, dim=d, hidden=(H,)))
    sizes = {path.split(".")[-1]: math.prod(shape) for path, shape in model.blocks().items()}
    return sizes | {"all": model.parameter_count}


def run() -> Demo:
    words = [f"word{i}" for i in range(V - 2)]  # the boundary and the unknown token make up V
    vocabulary = Vocabulary(words)
    counts = {f"d={d}, H={H}": count(vocabulary, d, H) for d, H in SIZES}
    *rows, total = (
        [block, size, *(f"{each[block]:,}" for each in counts.values())]
        for block, size in (BLOCKS | {"all": ""}).items()
    )
    parts = [
        f"{Bengio.equation}\nV = {V:,} words, and n - 1 = {ORDER - 1} words of history.",
        Table(["block", "size", *counts], rows, left=2, total=total),
        "Nearly all of them are in blocks that grow with V, and most in A, the direct connections."
        f"\nA table of {ORDER}-gram counts would have V^{ORDER} = {V**ORDER:.1e} cells.",
    ]
    return Demo(parts, counts, lambda: draw(counts))


def draw(counts: dict[str, dict[str, int]]) -> Any:
    figure, axes = slide(f"Bengio's model, with V = {V:,} and {ORDER - 1} words of history")
    groups = [
        ("M", "M: embeddings", SKY),
        ("A", "A: direct", BLUE),
        ("W", "W: hidden to output", ORANGE),
        ("buT", "b, u and T", GREY),
    ]
    ends = np.zeros(len(counts))
    for blocks, label, colour in groups:
        millions = [sum(each[block] for block in blocks) / 1e6 for each in counts.values()]
        bars = axes.barh(list(counts), millions, 0.65, ends, color=colour, label=label)
        if len(blocks) == 1:
            ink = "white" if colour == BLUE else "black"
            axes.bar_label(bars, [blocks] * len(counts), label_type="center", color=ink)
        ends += millions
    axes.bar_label(bars, [f"{each['all']:,}" for each in counts.values()], padding=4)
    axes.set(xlabel="parameters (millions)", xlim=(0, 1.16 * ends.max()))
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure
