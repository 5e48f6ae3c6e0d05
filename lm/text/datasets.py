"""From a file or a corpus name to a vocabulary and encoded texts, with the defaults for both."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, tee

import numpy as np

from lm.errors import UserError
from lm.options import BaseOptions, option
from lm.text.corpora import BUILT_IN, CORPORA, Corpus
from lm.text.encoded import LONG_LINE, UNITS, Scan, Text, join_lines, scan
from lm.text.reading import FilePath, read_blocks, string_blocks
from lm.text.tokens import BYTE_TOKENS, END_TOKEN, KINDS, MARKERS, UNKNOWN_TOKEN, Tokeniser
from lm.text.vocabulary import Vocabulary

# A file, the name of a corpus, a list of lines, or None for the built-in text.
Source = FilePath | Iterable[str] | None

TOY_TEXT = 500  # tokens: a text shorter than this is an exercise, and keeps all its words
WIDEST_WORD = 15  # columns, of which a Chinese character takes two: few words are wider

log = logging.getLogger("lm")


@dataclass(frozen=True)
class TextOptions(BaseOptions):
    """How a training text is read. None leaves the choice to the corpus or the text."""

    tokens: str | None = option(
        None, "what a token is (default: word, or the corpus's own)", choices=KINDS
    )
    unit: str | None = option(
        None,
        "read each line afresh, or the text as one stream (default: to suit the text)",
        choices=UNITS,
    )
    min_count: int | None = option(
        None, "rarer tokens are unknown (default: 2 for an ordinary text's words, or 1)", minimum=1
    )
    max_vocab: int | None = option(
        None, "the largest vocabulary, counting the end and the unknown token", minimum=3
    )
    lower: bool = option(False, "lower-case the text")
    split_punctuation: bool = option(False, "make each punctuation mark a word of its own")
    encoding: str = option("utf-8", "the encoding of files that have no byte-order mark")


@dataclass(frozen=True)
class Dataset:
    """A vocabulary and the texts encoded with it."""

    vocabulary: Vocabulary
    train: Text
    valid: Text | None = None
    test: Text | None = None
    min_count: int = 1  # how often a type had to occur, to be in the vocabulary
    objection: str | None = None  # why the default, words, doesn't suit the text


def load_dataset(
    source: Source = None,
    options: TextOptions | None = None,
    valid: Source = None,
    counted: bool = False,
    strict: bool = True,
) -> Dataset:
    """Read a training text and build its vocabulary.

    `valid` replaces a corpus's own validation split. `counted` says that the text is for a
    counted model, which reads words line by line unless told otherwise, as KenLM does. Unless
    `strict`, a text that words don't suit is returned with its `objection`, and not refused.
    """
    options = options or TextOptions()
    if name := corpus_name(source):
        corpus = CORPORA[name]
        tokeniser, scans = _scan_corpus(name, corpus, options, counted)
        for_vocabulary = list(scans.values()) if corpus.count_all_splits else [scans["train"]]
        min_count = options.min_count or corpus.min_count
    else:
        tokeniser, train = _scan_own_text(source, options, counted)
        scans, for_vocabulary = {"train": train}, [train]
        min_count = options.min_count
    counts: Counter[str] = Counter()
    for part in for_vocabulary:
        counts.update(part.counts())
    min_count = min_count or _default_min_count(counts, tokeniser.kind)
    kept = _commonest(counts, min_count)
    if tokeniser.kind == "byte" and options.min_count in (None, 1):
        kept = list(dict.fromkeys(kept + [byte for byte in BYTE_TOKENS if byte not in MARKERS]))
    vocabulary = Vocabulary(kept[: options.max_vocab and options.max_vocab - 2], tokeniser)
    objection = None
    if tokeniser.kind == "word" and not (name or options.min_count or options.max_vocab):
        objection = _objection_to_words(counts, min_count, options, scans["train"].text.name)
    if objection and (strict or len(vocabulary) == 2):
        raise UserError(objection)
    if len(vocabulary) == 2:
        raise UserError(
            f"no token occurs {min_count} times in {scans['train'].text.name}, so all of them "
            "would be unknown. Give a lower --min-count, or --tokens char"
        )
    texts = {split: part.renumber(vocabulary) for split, part in scans.items()}
    if valid is not None:
        split = "valid" if corpus_name(valid) else None
        texts["valid"] = load_text(valid, vocabulary, texts["train"].unit, split, options.encoding)
    return Dataset(vocabulary, **texts, min_count=min_count, objection=objection)


def load_text(
    source: Source,
    vocabulary: Vocabulary,
    unit: str,
    split: str | None = None,
    encoding: str = "utf-8",
) -> Text:
    """Read a text to score. A corpus gives `split`: by default test, or valid if it has no test."""
    return load_texts(source, vocabulary, [unit], split, encoding)[unit]


def load_texts(
    source: Source, vocabulary: Vocabulary, units: Sequence[str], split: str | None, encoding: str
) -> dict[str, Text]:
    """One text in several units. The source is read once, as it may be a pipe."""
    tokeniser = vocabulary.tokeniser
    if name := corpus_name(source):
        splits = CORPORA[name].read()
        split = split or list(splits)[-1]
        if split not in splits:
            raise UserError(f"{name} has no {split} split, only {' and '.join(splits)}")
        parts = [_scan_split(name, split, splits[split], tokeniser, unit) for unit in units]
    else:
        name, blocks = _open(source, encoding)
        if split:
            raise UserError(f"--split is for a named corpus, and {name} is not one")
        copies = zip(tee(blocks, len(units)) if len(units) > 1 else [blocks], units, strict=True)
        parts = [_refuse_empty(scan(copy, tokeniser, unit, name)) for copy, unit in copies]
    return {part.text.unit: part.renumber(vocabulary) for part in parts}


def corpus_name(source: Source) -> str | None:
    """The named corpus that `source` means, if any. A file of the same name comes first."""
    if source is None:
        return BUILT_IN
    if isinstance(source, str) and source in CORPORA and not os.path.isfile(source):
        return source
    return None


def _open(source: Source, encoding: str) -> tuple[str, Iterator[str]]:
    """The name and the blocks of a file or a list of lines."""
    if not isinstance(source, str | os.PathLike):
        return "the text", string_blocks(join_lines(source or []))
    if not os.path.exists(source):
        raise UserError(f"{source} is neither a file nor a named corpus ({', '.join(CORPORA)})")
    return os.fspath(source), read_blocks(source, encoding)


def _scan_corpus(
    name: str, corpus: Corpus, options: TextOptions, counted: bool
) -> tuple[Tokeniser, dict[str, Scan]]:
    kind = options.tokens or corpus.tokens
    own_unit = corpus.unit if kind == corpus.tokens else None
    unit = options.unit or own_unit or ("line" if counted and kind == "word" else "stream")
    line_tokens = corpus.line_tokens or (kind, unit) != ("word", "stream")
    tokeniser = Tokeniser(kind, options.lower, options.split_punctuation, line_tokens)
    splits = corpus.read().items()
    scans = {split: _scan_split(name, split, text, tokeniser, unit) for split, text in splits}
    return tokeniser, scans


def _scan_split(name: str, split: str, text: str, tokeniser: Tokeniser, unit: str) -> Scan:
    # A published split may stop in mid-line, and a stream of characters must not gain a line break.
    exact = unit == "stream" and tokeniser.kind != "word"
    return scan([text] if exact else string_blocks(text), tokeniser, unit, f"{name} ({split})")


def _scan_own_text(source: Source, options: TextOptions, counted: bool) -> tuple[Tokeniser, Scan]:
    tokeniser = Tokeniser(options.tokens or "word", options.lower, options.split_punctuation)
    name, blocks = _open(source, options.encoding)
    if name.lower().endswith((".tsv", ".csv")):
        log.warning("%s is read as running text. If it is a table of counts, use `lm table`", name)
    opening = next(blocks, "")
    sentences = tokeniser.kind == "word" and (counted or _lines_are_sentences(opening))
    unit = options.unit or ("line" if sentences else "stream")
    return tokeniser, _refuse_empty(scan(chain([opening], blocks), tokeniser, unit, name))


def _lines_are_sentences(opening: str) -> bool:
    """Whether a text's lines stand alone, unlike whole paragraphs or hard-wrapped prose."""
    lines = [words for line in opening.split("\n") if (words := line.split())]
    if not lines or np.mean([len(words) for words in lines]) > LONG_LINE:
        return False
    # In wrapped prose, most lines stop just short of one margin.
    widths = np.array([len(" ".join(words)) for words in lines])
    margin = np.percentile(widths, 95)
    wrapped = len(lines) >= 10 and margin >= 55 and np.median(widths) >= 0.8 * margin
    return not wrapped


def _refuse_empty(part: Scan) -> Scan:
    if all(token.isspace() for token in part.types[2:]) and not part.counts()[UNKNOWN_TOKEN]:
        raise UserError(f"{part.text.name} is empty: it holds no text to read")
    return part


def _default_min_count(counts: Mapping[str, int], kind: str) -> int:
    """Make the words seen once unknown, so that a model learns how often to expect a new word.

    There is no need where a text already marks its rare words as <unk>, as ptb does.
    """
    if kind != "word" or sum(counts.values()) < TOY_TEXT:
        return 1
    seen_once = sum(count == 1 for count in counts.values())
    return 1 if counts[UNKNOWN_TOKEN] >= seen_once else 2


def _objection_to_words(
    counts: Mapping[str, int], min_count: int, options: TextOptions, name: str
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
