"""Which tokens a model has learnt to treat alike."""

from typing import NamedTuple

import numpy as np

from lm.errors import UserError
from lm.inference.decoding import likeliest
from lm.options import suggest
from lm.text import BOUNDARY, Vocabulary


class Neighbour(NamedTuple):
    token: str
    similarity: float


def nearest(table: np.ndarray, vocabulary: Vocabulary, word: str, top: int) -> list[Neighbour]:
    """The tokens whose rows of `table` (V, d) have the highest cosine with the word's."""
    if " " + word in vocabulary:  # a subword that is a whole word has the space before it
        word = " " + word
    tokens = [word] if word in vocabulary else vocabulary.split(word)
    if len(tokens) != 1:
        raise UserError(f"{word!r} is not one token: the model reads a {vocabulary.noun} at a time")
    if tokens[0] not in vocabulary:
        raise UserError(f"{word!r} is not in the vocabulary.{suggest(word, vocabulary.tokens)}")
    own = vocabulary.id_of(tokens[0])
    norms = np.maximum(np.linalg.norm(table, axis=1), 1e-12)
    cosines = np.clip(table @ table[own] / (norms * norms[own]), -1, 1)
    cosines[[own, BOUNDARY, *vocabulary.unknown_ids]] = -np.inf
    return [Neighbour(vocabulary.tokens[i], float(cosines[i])) for i in likeliest(cosines, top)]
