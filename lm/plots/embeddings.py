"""A labelled map of the embeddings, in which words that the model treats alike lie close."""

import itertools
import logging
import re
from dataclasses import dataclass

import numpy as np

from lm.display import PALETTE
from lm.errors import UserError
from lm.models.base import LanguageModel
from lm.options import BaseOptions, option
from lm.plots.figure import HEIGHT, WIDTH, Plot
from lm.plots.labels import label_points
from lm.plots.projection import pca, tsne
from lm.plots.reading import label
from lm.tables import brief_list
from lm.text import Vocabulary

MOST_WORDS = 400
FEW = 30  # words: with fewer, t-SNE has no neighbourhoods to keep
TITLE, FOOT, MARGIN = 28, 16, 22  # points

log = logging.getLogger("lm")


@dataclass(frozen=True)
class Options(BaseOptions):
    top: int = option(120, "how many of the commonest tokens", minimum=3, maximum=MOST_WORDS)
    method: str | None = option(
        None, f"the projection (default: tsne, or pca for under {FEW})", choices=("tsne", "pca")
    )


def draw(model: LanguageModel, text: str | None, options: Options) -> Plot:
    table = model.embeddings()
    if table is None:
        raise UserError(f"{model.name} has no embeddings to plot")
    vocabulary = model.vocabulary
    if text is None:
        colours = dict.fromkeys(commonest(vocabulary, options.top), "#12395b")
    else:
        colours = given(vocabulary, text)
    if not 3 <= len(colours) <= MOST_WORDS:
        raise UserError(f"a map takes from 3 to {MOST_WORDS} known tokens, not {len(colours):,}")
    rows = table[list(colours)].astype(np.float64)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)  # as `lm neighbours`
    if (options.method or ("pca" if len(rows) < FEW else "tsne")) == "pca":
        points, kept = pca(rows)
        method = f"The first two principal components, with {kept:.0%} of the variance"
    else:
        points, method = tsne(rows), "t-SNE: neighbours stay close, but long distances mean little"
    noun = "word starts" if vocabulary.kind == "bpe" else "tokens"
    which = f"the {len(rows)} commonest {noun}" if text is None else f"{len(rows)} tokens"
    figure = Plot(f"{model.name}: the embeddings of {which}", layout="none")
    figure.text(0.5, 5 / HEIGHT, method, size=8, color="#555555", ha="center")
    size = np.array([WIDTH, HEIGHT - TITLE - FOOT])
    axes = figure.add_axes((0, FOOT / HEIGHT, 1, size[1] / HEIGHT))
    axes.set(xlim=(0, size[0]), ylim=(0, size[1]))  # in points
    axes.set_axis_off()
    spread = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    tokens = [vocabulary.tokens[i] for i in colours]
    places = MARGIN + spread * (size - 2 * MARGIN)
    labels = [label(token.removeprefix(" ") or token) for token in tokens]
    label_points(axes, places, labels, list(colours.values()))
    figure.values = {"tokens": tokens, "points": points}
    return figure


def commonest(vocabulary: Vocabulary, count: int) -> list[int]:
    """A vocabulary lists its tokens from the commonest down, and subwords nearly so.

    Of words, it leaves out punctuation. Of subwords, it takes those that start a word.
    """
    pattern = {"word": r"(?!<unk>$).*\w.*", "bpe": r" \w\w+"}.get(vocabulary.kind, r"(?!<unk>$).+")
    ids = (i for i, token in enumerate(vocabulary.tokens) if i and re.fullmatch(pattern, token))
    return list(itertools.islice(ids, count))


def given(vocabulary: Vocabulary, text: str) -> dict[int, str]:
    """The id of each word of the text, with a colour for each of its lines."""
    colours: dict[int, str] = {}
    lines, missing = filter(str.strip, text.splitlines()), []
    for line, colour in zip(lines, itertools.cycle(PALETTE)):
        for token in (token for word in line.split() for token in _tokens_of(vocabulary, word)):
            if token in vocabulary:
                colours.setdefault(vocabulary.id_of(token), colour)
            else:
                missing.append(token)
    if missing:
        log.warning("not in the vocabulary, so left out: %s", brief_list([*dict.fromkeys(missing)]))
    return colours


def _tokens_of(vocabulary: Vocabulary, word: str) -> list[str]:
    """Among subwords, a word is the one token that spells it after a space, if there is one."""
    if vocabulary.kind != "bpe":
        return vocabulary.split(word)
    spellings = (vocabulary.split(spelt) for spelt in (f" {word}", word))
    return next((tokens for tokens in spellings if len(tokens) == 1), [word])
