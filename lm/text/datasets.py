"""From a source to a vocabulary and encoded texts: to train on, to validate on, or to score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, tee
from typing import Any

import numpy as np

from lm.errors import UserError
from lm.options import flag, split_options
from lm.text.choosing import (
    TextOptions,
    VocabularyOptions,
    choose_types,
    counts_needed,
    default_min_count,
    lines_are_sentences,
)
from lm.text.corpora import CORPORA
from lm.text.encoded import Scan, Text, scan
from lm.text.reading import string_blocks
from lm.text.sources import (
    Reading,
    Source,
    as_source,
    corpus_name,
    names_in,
    open_source,
    read_corpus,
    read_split,
    split_of,
)
from lm.text.subwords import Stretches, learn_subwords
from lm.text.tokens import Tokeniser
from lm.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Dataset:
    """A vocabulary and the texts encoded with it."""

    vocabulary: Vocabulary
    train: Text
    valid: Text | None = None
    test: Text | None = None
    # How often a type, or each one (V,), had to occur in `train`; 0 if that didn't decide.
    min_count: int | np.ndarray = field(default=1, repr=False)
    objection: str | None = None  # why the default, words, doesn't suit the text
    # For subwords, the tokens of `train` that no merge was learnt from. Only those are held out.
    spare: np.ndarray | None = field(default=None, repr=False)


def load_dataset(
    source: Source = None,
    options: TextOptions | None = None,
    valid: Source = None,
    counted: bool = False,
    strict: bool = True,
    vocabulary: Vocabulary | None = None,
    holdout: float | None = None,
) -> Dataset:
    """Read a training text and, unless it is given, build its vocabulary.

    `valid` replaces a corpus's own validation split. `counted` says that the text is for a
    counted model, which reads words line by line unless told otherwise, as KenLM does. Unless
    `strict`, a text that words don't suit is returned with its `objection`, and not refused.
    `holdout` is the share that will be held out, which subwords must not be learnt from.
    """
    options, source = options or TextOptions(), as_source(source)
    if vocabulary is not None:
        _check_agreement(options, vocabulary.tokeniser)
    if name := corpus_name(source):
        dataset = _load_corpus(name, options, counted, vocabulary)
    else:
        dataset = _load_own_text(source, options, counted, vocabulary, holdout)
    if strict and dataset.objection:
        raise UserError(dataset.objection)
    if vocabulary is not None and dataset.vocabulary.unknown_ids and dataset.train.ids.max() < 2:
        raise UserError(f"no token of {dataset.train.name} is in the vocabulary that was given")
    if valid is not None:
        valid, way = as_source(valid), (dataset.vocabulary, dataset.train.unit)
        (text,) = load_texts(valid, [way], split_of(valid, "valid"), options)
        dataset = replace(dataset, valid=text)
    return dataset


def build_vocabulary(source: Source = None, **keywords: Any) -> Vocabulary:
    """One vocabulary for several texts, of which a corpus gives its training split."""
    (options,) = split_options(keywords, VocabularyOptions, owner="a vocabulary")
    source = as_source(source)
    corpus = corpus_name(source)
    tokeniser = options.tokeniser(CORPORA[corpus].tokens if corpus else "word")
    sources: list[Any] = names_in(source) or [source]
    texts = [open_source(each, options, split_of(each, "train")) for each in sources]
    if tokeniser.kind == "bpe":
        holdouts = [0 if corpus_name(each) else None for each in sources]
        stretches = (
            Stretches.read(blocks, tokeniser, "stream", name, holdout)
            for (name, blocks), holdout in zip(texts, holdouts, strict=True)
        )
        return learn_subwords(stretches, options)
    scans = [scan(blocks, tokeniser, "stream", name).refuse_empty() for name, blocks in texts]
    # One text's written <unk> says nothing about the rare words of another.
    rare = any(default_min_count(part.counts(), tokeniser.kind) > 1 for part in scans)
    choice = choose_types(
        scans, tokeniser, options, " and ".join(name for name, _ in texts), 2 if rare else None
    )
    if choice.objection:
        raise UserError(choice.objection)
    return choice.vocabulary


def load_text(
    source: Source,
    vocabulary: Vocabulary,
    unit: str,
    split: str | None = None,
    encoding: str = "utf-8",
    **reading: Any,
) -> Text:
    """Read a text to score. A corpus gives `split`: by default test, or valid if it has no test."""
    (options,) = split_options(reading | {"encoding": encoding}, Reading, owner="reading a text")
    return load_texts(source, [(vocabulary, unit)], split, options)[0]


def load_texts(
    source: Source, ways: Sequence[tuple[Vocabulary, str]], split: str | None, reading: Reading
) -> list[Text]:
    """One text in several vocabularies and units. It is read once, as it may be a pipe."""
    source = as_source(source)
    if name := corpus_name(source):
        split, text = read_split(name, split)
        return [_scan_split(name, split, text, v.tokeniser, unit).renumber(v) for v, unit in ways]
    name, blocks = open_source(source, reading, split)
    copies = tee(blocks, len(ways)) if len(ways) > 1 else [blocks]
    return [
        scan(copy, vocabulary.tokeniser, unit, name).refuse_empty().renumber(vocabulary)
        for copy, (vocabulary, unit) in zip(copies, ways, strict=True)
    ]


def _check_agreement(options: TextOptions, tokeniser: Tokeniser) -> None:
    """Refuse options that a given vocabulary would override."""
    for name in ("min_count", "max_vocab"):
        if getattr(options, name):
            raise UserError(f"{flag(name)} has no use: the vocabulary is given")
    theirs = tokeniser.to_dict() | {"tokens": tokeniser.kind}
    for name in ("tokens", "lower", "split_punctuation", "blank_lines"):
        if (value := getattr(options, name)) and value != theirs.get(name):
            typed = flag(name) + f" {value}" * (name == "tokens")
            raise UserError(f"the vocabulary that is given was not made with {typed}")
    if options.unit == "line" and not tokeniser.line_tokens:
        raise UserError("the vocabulary that is given has no line ends, so it has no --unit line")


def _load_corpus(
    name: str, options: TextOptions, counted: bool, vocabulary: Vocabulary | None
) -> Dataset:
    corpus, splits = CORPORA[name], read_corpus(name)
    kind = (options.tokens or corpus.tokens) if vocabulary is None else vocabulary.kind
    own_unit = corpus.unit if kind == corpus.tokens else None
    unit = options.unit or own_unit or ("line" if counted and kind == "word" else "stream")
    line_tokens = corpus.line_tokens or options.blank_lines or (kind, unit) != ("word", "stream")
    tokeniser = options.tokeniser(kind, line_tokens)
    if vocabulary is None and kind == "bpe":
        train = Stretches.read(string_blocks(splits["train"]), tokeniser, unit, name, holdout=0)
        vocabulary = learn_subwords([train], options)
    if vocabulary is not None:
        tokeniser = vocabulary.tokeniser
        unit = unit if tokeniser.line_tokens else "stream"
    scans = {s: _scan_split(name, s, text, tokeniser, unit) for s, text in splits.items()}
    min_count = 0
    if vocabulary is None:
        counted_in = scans.values() if corpus.count_all_splits else [scans["train"]]
        choice = choose_types(counted_in, tokeniser, options, f"{name} (train)", corpus.min_count)
        vocabulary, min_count = choice.vocabulary, choice.min_count
    texts: dict[str, Any] = {split: part.renumber(vocabulary) for split, part in scans.items()}
    return Dataset(vocabulary, **texts, min_count=min_count)


def _scan_split(name: str, split: str, text: str, tokeniser: Tokeniser, unit: str) -> Scan:
    # A published split may stop in mid-line, and a stream of characters must not gain a line break.
    exact = unit == "stream" and tokeniser.kind != "word"
    part = scan([text] if exact else string_blocks(text), tokeniser, unit, f"{name} ({split})")
    if part.text.spelling and not exact and not text.endswith("\n"):
        part.text.spelling.sizes[-2] -= 1  # the line break that it gained is no byte of the text
    return part


def _load_own_text(
    source: Source,
    options: TextOptions,
    counted: bool,
    vocabulary: Vocabulary | None,
    holdout: float | None,
) -> Dataset:
    tokeniser = options.tokeniser() if vocabulary is None else vocabulary.tokeniser
    name, blocks = open_source(source, options, split_of(source, "train"))
    unit, blocks = _unit_of(blocks, tokeniser, options, counted)
    if tokeniser.kind == "bpe" and not tokeniser.special:  # ours, perhaps learnt from this text
        stretches = Stretches.read(blocks, tokeniser, unit, name, holdout)
        vocabulary = learn_subwords([stretches], options) if vocabulary is None else vocabulary
        text, spare = stretches.encode(vocabulary)
        return Dataset(vocabulary, text, min_count=0, spare=spare)
    part = scan(blocks, tokeniser, unit, name).refuse_empty()
    if vocabulary is not None:
        needed = counts_needed(vocabulary, part.counts())
        return Dataset(vocabulary, part.renumber(vocabulary), min_count=needed)
    choice = choose_types([part], tokeniser, options, name)
    min_count = 0 if tokeniser.kind == "byte" else choice.min_count
    text = part.renumber(choice.vocabulary)
    return Dataset(choice.vocabulary, text, min_count=min_count, objection=choice.objection)


def _unit_of(
    blocks: Iterator[str], tokeniser: Tokeniser, options: TextOptions, counted: bool
) -> tuple[str, Iterator[str]]:
    """The unit that suits a text's opening, and its blocks again."""
    opening = next(blocks, "")
    has_lines = tokeniser.kind == "word" and tokeniser.line_tokens
    sentences = has_lines and (counted or lines_are_sentences(opening))
    return options.unit or ("line" if sentences else "stream"), chain([opening], blocks)
