"""The chain rule of probability, on "I love food".

p(I love food) = p(I) p(love | I) p(food | I love). A trigram model sees all of each history here,
so its factors are exact. A bigram model keeps only the last word.
"""

import math
from typing import Any

from lm.demos.report import BLUE, GREY, Demo, slide
from lm.models import NGram
from lm.tables import Table
from lm.training import train

TEXT = [
    "I love food",
    "I love food",
    "I love music",
    "I cook food",
    "I hate rain",
    "you love music",
    "you love rain",
    "we love music",
]
WORDS = ["I", "love", "food"]
HISTORIES = [" ".join(WORDS[:t]) for t in range(len(WORDS))]


def counted(order: int) -> NGram:
    return train("ngram", TEXT, order=order, smoothing="none", min_count=1, progress=False)


def run() -> Demo:
    trigram, bigram = counted(3), counted(2)
    ids = trigram.vocabulary.encode(" ".join(WORDS))
    exact, markov = trigram.fractions(ids), bigram.fractions(ids)
    names = [f"p({w} | {h})" if h else f"p({w})" for w, h in zip(WORDS, HISTORIES, strict=True)]
    rows = [[name, str(p), str(q)] for name, p, q in zip(names, exact, markov, strict=True)]
    values = {
        "factors": exact,
        "probability": math.prod(exact),
        "bigram_factors": markov,
        "bigram_probability": math.prod(markov),
    }
    total = ["p(I love food)", str(values["probability"]), str(values["bigram_probability"])]
    parts = [
        "A text of eight sentences:\n  " + "\n  ".join(TEXT),
        Table(["factor", "whole history", "last word only"], rows, total=total),
        f'The first product is the share of sentences that are "I love food": '
        f"{TEXT.count(' '.join(WORDS))} of {len(TEXT)}.\n"
        "`lm score` has one factor more, for the sentence's end. Here that factor is "
        f"{trigram.fraction('</s>', ' '.join(WORDS))}.",
    ]
    return Demo(parts, values, lambda: draw(trigram, names, values))


def draw(model: NGram, names: list[str], values: dict[str, Any]) -> Any:
    product = " × ".join(map(str, values["factors"]))
    title = f"p(I love food) = {product} = {values['probability']}"
    figure, panels = slide(title, columns=3, height=3.8, sharey=True)
    for axes, name, word, history in zip(panels, names, WORDS, HISTORIES, strict=True):
        tokens, probabilities = zip(*model.predict(history), strict=True)
        bars = axes.bar(tokens, probabilities, color=[BLUE if t == word else GREY for t in tokens])
        axes.bar_label(bars, [str(model.fraction(token, history)) for token in tokens], padding=2)
        after = f'after "{history}"' if history else "first word"
        axes.set(title=name, xlabel=after, ylim=(0, 0.8))
    panels[0].set_ylabel("probability")
    return figure
