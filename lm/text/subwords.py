"""Learning a vocabulary of subwords from a text, but not from the part that may be held out."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from lm.errors import UserError
from lm.text import bpe
from lm.text.choosing import VocabularyOptions
from lm.text.encoded import Text, scan
from lm.text.reading import clean
from lm.text.splitting import choose
from lm.text.tokens import BOUNDARY, Tokeniser
from lm.text.vocabulary import Vocabulary

USUAL_SIZE = 4000
BYTES = 256  # the line break among them, which is the boundary
SPARE = 0.1  # the most that is ever held out by default
TOY_TEXT = 5000  # bytes: a shorter text is an exercise, and all of it is learnt from


class _Stretches(Tokeniser):
    """Cuts after each run of letters and digits. No merge crosses such a cut."""

    def split(self, text: str) -> list[str]:
        text = clean(text.lower() if self.lower else text)
        return re.findall(r"(?:[^\w\n]|_)*+[^\W_]+|[^\n]+|\n", text)


def learn_subwords(
    blocks: Iterable[str],
    tokeniser: Tokeniser,
    unit: str,
    name: str,
    options: VocabularyOptions,
    holdout: float | None,
) -> tuple[Vocabulary, Text, np.ndarray]:
    """The vocabulary, the text in it, and which of its tokens were kept from the merges.

    A tenth is kept from them whether or not a model then validates on it, so that the models of
    one text share a vocabulary.
    """
    size = options.max_vocab or USUAL_SIZE
    if size < BYTES:
        raise UserError(f"--max-vocab must be at least {BYTES} for bpe, which has every byte")
    part = scan(blocks, _Stretches(**tokeniser.to_dict()), unit, name).refuse_empty()
    text, spare = part.text, _spare(part.text, holdout)
    counts = replace(text, ids=text.ids[~spare]).counts(len(part.types))
    seen = {stretch: n for stretch, n in zip(part.types[2:], counts[2:].tolist(), strict=True) if n}
    merges = bpe.learn(seen, size - BYTES, options.min_count or 2)
    vocabulary = Vocabulary.of_merges(replace(tokeniser, merges=tuple(merges)))

    # Each distinct stretch is encoded once.
    spelt = [[BOUNDARY], [], *(vocabulary.encode(stretch).tolist() for stretch in part.types[2:])]
    lengths = np.array([*map(len, spelt)], np.int32)[text.ids]
    ids = np.fromiter(chain.from_iterable(map(spelt.__getitem__, text.ids)), np.int32)
    assert text.spelling
    ends = np.insert(lengths.cumsum(dtype=np.int64), 0, 0)[text.spelling.ends]
    text = Text(ids, unit, name, ends[:-1], vocabulary, replace(text.spelling, ends=ends))
    return vocabulary, text, spare.repeat(lengths)


def _spare(text: Text, holdout: float | None) -> np.ndarray:
    assert text.spelling
    if holdout == 0 or (holdout is None and text.spelling.sizes.sum() < TOY_TEXT):
        return np.zeros(len(text), bool)
    share = max(holdout or 0, SPARE)
    if chosen := choose(text, share):
        return chosen[1].repeat(np.diff(chosen[0]))
    return np.arange(len(text)) >= len(text) - len(text.split_end(share)[1])
