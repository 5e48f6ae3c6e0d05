"""The texts of a plot: a short one to show, and a long one to search."""

import contextlib
import logging
import os
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lm.errors import UserError
from lm.models.base import LanguageModel, NeuralModel
from lm.tables import brief_list, visible
from lm.text import BOUNDARY, CORPORA, END_TOKEN, START_TOKEN, Reading, Source, Text, load_texts

log = logging.getLogger("lm")


class Sentence(NamedTuple):
    ids: np.ndarray
    tokens: list[str]  # as typed, even those that the model reads as <unk>


def split(model: LanguageModel, text: str, most: int) -> list[str]:
    """The tokens of a text, if there are few enough for a legible picture."""
    lines = text.replace("\r\n", "\n").strip("\n").split("\n")
    if model.unit == "line" or model.vocabulary.kind == "word":  # these skip blank lines
        lines = [line for line in lines if line.strip()]
    tokens = model.vocabulary.split("\n".join(lines))
    if not tokens:
        raise UserError("the text holds no tokens, so there is nothing to plot")
    if len(tokens) > most:
        raise UserError(
            f"this plot has room for {most:,} tokens, and the text has {len(tokens):,}: "
            "give less of it"
        )
    return tokens


def room(model: NeuralModel) -> int:
    """How many tokens can follow the start marker, before a model begins another window."""
    limit = model.context_limit()
    return sys.maxsize if limit is None else limit - 1


def read(model: NeuralModel, text: str, most: int) -> Sentence:
    """A short text, without the end that follows it."""
    tokens = split(model, text, most)
    if len(tokens) > room(model):
        raise UserError(
            f"{model.name} reads at most {room(model):,} tokens in one pass, after the start "
            f"marker, and the text has {len(tokens):,}: give less of it"
        )
    if unseen := model.vocabulary.unseen(text):
        log.warning("not in the vocabulary, so read as <unk>: %s", brief_list(unseen))
    ids = model.vocabulary.ids_of(tokens)
    ends = (ids == BOUNDARY).tolist()
    return Sentence(ids, [END_TOKEN if end else t for t, end in zip(tokens, ends, strict=True)])


def read_row(model: NeuralModel, text: str, most: int) -> Sentence:
    """A text as the network reads it in one pass: the start marker, and then its tokens."""
    ids, tokens = read(model, text, most)
    if model.unit == "line" and BOUNDARY in ids:
        raise UserError(f"{model.name} reads each line afresh, so give this plot a single line")
    return Sentence(np.insert(ids, 0, BOUNDARY), [START_TOKEN, *tokens])


def label(token: str) -> str:
    """A token on an axis."""
    shown = "↵" if token == END_TOKEN else visible(token.replace("\n", "↵").replace(" ", "␣"))
    return shown if len(shown) <= 16 else shown[:15] + "…"


def labels(model: LanguageModel, tokens: list[str]) -> list[str]:
    """The tokens of a text on an axis."""
    return [*map(label, model.vocabulary.tokeniser.legible(tokens))]


@dataclass(frozen=True)
class SearchOptions(Reading):
    on: Any = None  # the text to search: a file, a corpus or a list of lines


def to_search(model: LanguageModel, options: SearchOptions, text: str | None) -> Text:
    """The text of --on, or else the training text if that is at hand, or else the one shown."""

    def load(source: Source) -> Text:
        return load_texts(source, [(model.vocabulary, model.unit)], None, options)[0]

    if options.on is not None:
        return load(options.on)
    trained_on = str(model.record.get("text", ""))
    if (corpus := trained_on.removesuffix(" (train)")) in CORPORA:
        return load(corpus)
    with contextlib.suppress(UserError):  # it may have changed, or be in another encoding
        if os.path.isfile(trained_on) and model.has_learnt(found := load(trained_on)):
            return found
    if text is None:
        raise UserError("the training text is not at hand: name a text to search with --on")
    log.warning("the training text is not at hand, so only this text is searched; see --on")
    return load(text.splitlines())
