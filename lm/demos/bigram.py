"""A bigram table, and greedy decoding against beam search.

Greedy decoding takes the likeliest word at each step, which may lead to unlikely words later.
A beam keeps several candidates, and so can find the likeliest continuation as a whole.
"""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from lm.demos.report import BLUE, GREY, RED, Demo, slide
from lm.models import NGram
from lm.tables import Table

TABLE = Path(__file__).with_name("bigrams.tsv")
WORDS = ["I", "finished", "work", "saw", "the", "beautiful", "gift"]
LENGTHS = {"I": 2, "Is the work": 1, "I saw": 3, "the": 4}  # a prefix, and how many words to add


def search(model: NGram, prefix: str, beam: int) -> dict[str, Any]:
    length = LENGTHS[prefix]
    read = model.vocabulary.decode(model.vocabulary.encode(prefix))  # "Is" becomes <unk>
    best = model.beam_search(read, beam=beam, length=length)[0]
    factors = model.fractions(model.vocabulary.encode(best.text))[-length:]
    return {"words": " ".join(best.tokens), "probability": math.prod(factors)}


def run() -> Demo:
    model = NGram.from_table(TABLE)
    add_one = NGram.from_table(TABLE, smoothing="add-k", k=1)
    table = {h: {w: model.fraction(w, h) for w in WORDS} for h in WORDS}
    found = {p: {"greedy": search(model, p, 1), "beam": search(model, p, 10)} for p in LENGTHS}
    smoothed = add_one.fraction("work", "finished")
    rows = [
        [prefix, *(f"{each['words']} ({each['probability']})" for each in both.values())]
        for prefix, both in found.items()
    ]
    parts = [
        "p(column | row): each count over the total of its row.",
        Table(["", *WORDS], [[h, *map(str, row.values())] for h, row in table.items()]),
        f"p(work | finished) = {table['finished']['work']}, or {smoothed} with add-one smoothing.",
        Table(["prefix", "greedy", "beam search"], rows, left=3),
        '"Is" is an unknown word, which does no harm: a bigram sees only the last one.',
    ]
    values = {"table": table, "add_one": smoothed, "continuations": found}
    return Demo(parts, values, lambda: draw(table, found["I"]))


def draw(table: dict[str, dict[str, Fraction]], found: dict[str, Any]) -> Any:
    figure, (left, right) = slide("The likeliest word need not start the likeliest text", columns=2)
    left.imshow([[float(p) for p in row.values()] for row in table.values()], cmap="Blues")
    left.set_aspect("auto")
    for i, j in np.ndindex(len(WORDS), len(WORDS)):
        if p := table[WORDS[i]][WORDS[j]]:
            colour = "white" if p > 0.55 else "black"
            left.text(j, i, str(p), ha="center", va="center", color=colour, fontsize=9)
    left.set_xticks(range(len(WORDS)), WORDS, rotation=45, ha="right", rotation_mode="anchor")
    left.set_yticks(range(len(WORDS)), WORDS)
    left.set_title("p(column | row)")
    draw_tree(right, table, found)
    return figure


def draw_tree(axes: Any, table: dict[str, dict[str, Fraction]], found: dict[str, Any]) -> None:
    """Every two words that can follow "I", each with the probability of its whole path."""
    paths = [(a, b) for a in WORDS for b in WORDS if table["I"][a] * table[a][b]]
    marked = {
        found["greedy"]["words"]: (" (greedy)", RED),
        found["beam"]["words"]: (" (beam)", BLUE),
    }
    box = {"fc": "white", "ec": "none", "pad": 2}
    root = (len(paths) - 1) / 2
    forks = {a: np.mean([y for y, path in enumerate(paths) if path[0] == a]) for a, _ in paths}
    for y, (a, b) in enumerate(paths):
        name, colour = marked.get(f"{a} {b}", ("", GREY))
        weight = {"lw": 2.5, "zorder": 2} if name else {"lw": 1, "zorder": 1}
        axes.plot([0, 1, 1.9], [root, forks[a], y], c=colour, **weight)
        p = float(table["I"][a] * table[a][b])
        style = {"color": colour, "weight": "bold"} if name else {}
        axes.text(1.95, y, f"{p:.2f}  {b}{name}", va="center", **style)
    for a, fork in forks.items():
        axes.text(1, fork, f"{a}\n{table['I'][a]}", ha="center", va="center", bbox=box)
    axes.text(0, root, "I", ha="center", va="center", bbox=box)
    axes.set(xlim=(-0.1, 3.7), ylim=(len(paths) - 0.5, -0.5), title='two words after "I"')
    axes.axis("off")
