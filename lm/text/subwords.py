"""Learning a vocabulary of subwords from a text, but not from the part that may be held out."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lm.errors import UserError
from lm.text import bpe
from lm.text.choosing import VocabularyOptions
from lm.text.encoded import Scan, Text, scan
from lm.text.reading import clean
from lm.text.splitting import choose
from lm.text.tokens import BOUNDARY, Tokeniser
from lm.text.vocabulary import Vocabulary

USUAL_SIZE = 4000
BYTES = 256  # the line break among them, which is the boundary
SPARE = 0.1  # the most that is ever held out by default
TOY_TEXT = 5000  # bytes: a shorter text is an exercise, and all of it is learnt from


class _StretchTokeniser(Tokeniser):
    """Cuts after each run of letters and digits, where no merge crosses.

    A run far longer than any word, as in DNA, is cut too, so that some of it can be held out.
    """

    def split(self, text: str) -> list[str]:
        text = clean(text.lower() if self.lower else text)
        return re.findall(r"(?:[^\w\n]|_)*+[^\W_]{1,256}|[^\n]+|\n", text)


@dataclass(frozen=True)
class Stretches:
    """A text that waits for its subwords."""

    scan: Scan
    spare: np.ndarray  # for each stretch, whether it is kept from the merges

    @classmethod
    def read(
        cls, blocks: Iterable[str], rules: Tokeniser, unit: str, name: str, holdout: float | None
    ) -> "Stretches":
        """A tenth is spare, or `holdout` if that is more or is 0.

        So the models of one text share a vocabulary, whether or not they validate on part of it.
        """
        tokeniser = _StretchTokeniser("bpe", rules.lower, blank_lines=rules.blank_lines)
        part = scan(blocks, tokeniser, unit, name).refuse_empty()
        return cls(part, _spare(part.text, holdout))

    def counts(self) -> dict[str, int]:
        """How often each stretch occurs outside the spare part."""
        text = replace(self.scan.text, ids=self.scan.text.ids[~self.spare])
        counts = Scan(text, self.scan.types).counts()
        return {stretch: counts[stretch] for stretch in self.scan.types[2:] if counts[stretch]}

    def encode(self, vocabulary: Vocabulary) -> tuple[Text, np.ndarray]:
        """The text in subwords, and which of them are spare. Each stretch is encoded once."""
        text, types = self.scan.text, self.scan.types
        spelt = [[BOUNDARY], [], *(vocabulary.encode(stretch).tolist() for stretch in types[2:])]
        lengths = np.array([*map(len, spelt)], np.int32)[text.ids]
        ids = np.fromiter(chain.from_iterable(map(spelt.__getitem__, text.ids)), np.int32)
        assert text.spelling
        ends = np.insert(lengths.cumsum(dtype=np.int64), 0, 0)[text.spelling.ends]
        spelling = replace(text.spelling, ends=ends)
        encoded = Text(ids, text.unit, text.name, ends[:-1], vocabulary, spelling)
        return encoded, self.spare.repeat(lengths)


def learn_subwords(texts: Iterable[Stretches], options: VocabularyOptions) -> Vocabulary:
    size, tokeniser = options.max_vocab or USUAL_SIZE, options.tokeniser()
    if size < BYTES:
        raise UserError(f"--max-vocab must be at least {BYTES} for bpe, which has every byte")
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text.counts())
    merges = bpe.learn(counts, size - BYTES, options.min_count or 2)
    return Vocabulary.of_merges(replace(tokeniser, merges=tuple(merges)))


def _spare(text: Text, holdout: float | None) -> np.ndarray:
    assert text.spelling
    if holdout == 0 or (holdout is None and text.spelling.sizes.sum() < TOY_TEXT):
        return np.zeros(len(text), bool)
    share = max(holdout or 0, SPARE)
    if chosen := choose(text, share):
        return chosen[1].repeat(np.diff(chosen[0]))
    return np.arange(len(text)) >= len(text) - len(text.split_end(share)[1])
