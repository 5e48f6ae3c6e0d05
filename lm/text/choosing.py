"""Choosing a text's vocabulary and its unit, where the user has left that open."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from lm.errors import UserError
from lm.options import option
from lm.text.encoded import LONG_LINE, UNITS, Scan
from lm.text.sources import Reading
from lm.text.tokens import BYTE_TOKENS, END_TOKEN, KINDS, MARKERS, UNKNOWN, UNKNOWN_TOKEN, Tokeniser
from lm.text.vocabulary import Vocabulary

TOY_TEXT = 500  # tokens: a text shorter than this is an exercise, and keeps all its words
WIDEST_WORD = 15  # columns, of which a Chinese character takes two: few words are wider


@dataclass(frozen=True)
class VocabularyOptions(Reading):
    """How a text splits, and which types are kept. None leaves the choice to the text."""

    tokens: str | None = option(
        None, "what a token is (default: word, or the corpus's own)", choices=KINDS
    )
    min_count: int | None = option(
        None, "rarer tokens are unknown (default: 2 for an ordinary text's words, or 1)", minimum=1
    )
    max_vocab: int | None = option(
        None, "the largest vocabulary, counting the markers (default for bpe: 4000)", minimum=3
    )
    lower: bool = option(False, "lower-case the text")
    split_punctuation: bool = option(False, "make each punctuation mark a word of its own")
    blank_lines: bool = option(False, "predict the end of a blank line too, as WikiText does")

    def tokeniser(self, kind: str = "word", line_tokens: bool = True) -> Tokeniser:
        """The rules that these options ask for, with `kind` if they name none."""
        rules = self.lower, self.split_punctuation, line_tokens, self.blank_lines
        return Tokeniser(self.tokens or kind, *rules)


@dataclass(frozen=True)
class TextOptions(VocabularyOptions):
    """How a training text is read."""

    unit: str | None = option(
        None,
        "read each line afresh, or the text as one stream (default: to suit the text)",
        choices=UNITS,
    )


@dataclass(frozen=True)
class Choice:
    vocabulary: Vocabulary
    min_count: int  # how often a type had to occur, to be in the vocabulary
    objection: str | None  # why the default, words, doesn't suit the text


def choose_types(
    scans: Iterable[Scan],
    tokeniser: Tokeniser,
    options: VocabularyOptions,
    name: str,
    usual_count: int | None = None,
) -> Choice:
    """The commonest words, characters or bytes. `usual_count` is the default for --min-count."""
    counts: Counter[str] = Counter()
    for part in scans:
        counts.update(part.counts())
    min_count = options.min_count or usual_count or default_min_count(counts, tokeniser.kind)
    kept = _commonest(counts, min_count)
    if tokeniser.kind == "byte" and options.min_count in (None, 1):
        kept = list(dict.fromkeys(kept + [byte for byte in BYTE_TOKENS if byte not in MARKERS]))
    vocabulary = Vocabulary(kept[: options.max_vocab and options.max_vocab - 2], tokeniser)
    objection = None
    if tokeniser.kind == "word" and not (options.min_count or options.max_vocab):
        objection = _objection_to_words(counts, min_count, options, name)
    if len(vocabulary) == 2:
        raise UserError(
            objection
            or f"no token occurs {min_count} times in {name}, so all of them would be unknown. "
            "Give a lower --min-count, or --tokens char"
        )
    return Choice(vocabulary, min_count, objection)


def counts_needed(vocabulary: Vocabulary, counts: Mapping[str, int]) -> np.ndarray | int:
    """How often each type (V,) had to occur in a text, to get into a vocabulary that is given.

    It may have been chosen from this text, alone or with others, and so have seen the part that
    will be held out. If it lacks the text's common types then it was not, and the answer is 0.
    """
    if vocabulary.kind not in ("word", "char"):
        return 0
    here = np.array([counts.get(token, 0) for token in vocabulary.tokens])
    left_out = max((n for token, n in counts.items() if token not in vocabulary), default=0)
    if left_out > max(1, min(here[UNKNOWN + 1 :], default=0)):
        return 0
    # The commonest come first, so in all the texts a type is as common as any later one is here.
    everywhere = np.maximum.accumulate(here[::-1])[::-1]
    return left_out + 1 - (everywhere - here)


def lines_are_sentences(opening: str) -> bool:
    """Whether a text's lines stand alone, unlike whole paragraphs or hard-wrapped prose."""
    lines = [words for line in opening.split("\n") if (words := line.split())]
    if not lines or np.mean([len(words) for words in lines]) > LONG_LINE:
        return False
    # In wrapped prose, most lines stop just short of one margin.
    widths = np.array([len(" ".join(words)) for words in lines])
    margin = np.percentile(widths, 95)
    wrapped = len(lines) >= 10 and margin >= 55 and np.median(widths) >= 0.8 * margin
    return not wrapped


def default_min_count(counts: Mapping[str, int], kind: str) -> int:
    """Make the words seen once unknown, so that a model learns how often to expect a new word.

    There is no need where a text already marks its rare words as <unk>, as ptb does.
    """
    if kind != "word" or sum(counts.values()) < TOY_TEXT:
        return 1
    seen_once = sum(count == 1 for count in counts.values())
    return 1 if counts[UNKNOWN_TOKEN] >= seen_once else 2


def _objection_to_words(
    counts: Mapping[str, int], min_count: int, options: VocabularyOptions, name: str
) -> str | None:
    """Why words don't suit a text, if they don't: a model that predicts <unk> is of no use."""
    words = {word: count for word, count in counts.items() if word != END_TOKEN}
    once = [word for word, count in words.items() if count == 1 and word not in MARKERS]
    unspaced = sum(len(word) for word in once if _width(word) > WIDEST_WORD)
    if not options.tokens and 2 * unspaced > sum(len(word) * n for word, n in words.items()):
        return (
            f"most of {name} has no spaces between its words, so each phrase would be one word. "
            "Give --tokens char (or --tokens word, if these are words)"
        )
    if min_count > 1 and (share := len(once) / sum(words.values())) > 0.5:
        return (
            f"{share:.0%} of the words in {name} occur only once, and would be unknown. "
            "Give --tokens char, or --min-count 1 to keep every word"
        )
    return None


def _width(word: str) -> int:
    if word.isascii():
        return len(word)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in word)


def _commonest(counts: Mapping[str, int], min_count: int) -> list[str]:
    """The types to keep, commonest first. Ties go by spelling, not by the order of the text."""
    kept = [token for token, count in counts.items() if count >= min_count and token not in MARKERS]
    return sorted(kept, key=lambda token: (-counts[token], token))
