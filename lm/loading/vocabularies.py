"""Vocabularies that models share: `lm.vocab` writes one as a list, and `--vocab` reads one."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import minigrad as mg
from lm.errors import UserError
from lm.loading.files import load
from lm.models.base import LanguageModel, ModelFile
from lm.models.base.model_file import is_safetensors
from lm.outputs import check_output
from lm.text import (
    FilePath,
    Source,
    Tokeniser,
    Vocabulary,
    VocabularyOptions,
    as_source,
    build_vocabulary,
    files_of,
    read_lines,
)
from lm.text.reading import as_string
from lm.text.tokens import SPLITTING, escape, unescape
from lm.text.unpacking import check_size

# A list of tokens or its file; a model or its file; or a tokenizer.json like GPT-2's.
Vocab = FilePath | Vocabulary | LanguageModel | Iterable[str] | None


def vocab(
    text: Source = None, output: FilePath | None = None, force: bool = False, **keywords: Any
) -> Vocabulary:
    """One vocabulary for several texts, to give to `lm.train` as `vocab`.

    A corpus gives its training split. `keywords` are the flags of `lm vocab`. With `output`, the
    tokens are written there, one to a line.
    """
    text = as_source(text)
    path = None if output is None else check_output(output, inputs=files_of(text), force=force)
    vocabulary = build_vocabulary(text, **keywords)
    if path is not None:
        with mg.replacing(path) as scratch:
            scratch.write_text("".join(_lines(vocabulary)), encoding="utf-8", newline="\n")
    return vocabulary


def _lines(vocabulary: Vocabulary) -> Iterator[str]:
    yield from vocabulary.tokeniser.comment()
    for token in vocabulary.tokens:
        yield (token if vocabulary.kind == "word" else escape(token)) + "\n"


def find_vocabulary(given: Vocab, options: VocabularyOptions) -> Vocabulary | None:
    """The vocabulary that `--vocab` names. `options` say how text splits, if a list doesn't."""
    if given is None or isinstance(given, Vocabulary):
        return given
    if isinstance(given, LanguageModel):
        return given.vocabulary
    if not isinstance(given, str | os.PathLike):
        return _of_tokens("the vocabulary", [*map(as_string, given)], options.tokeniser())
    path = Path(given).expanduser()
    if not path.exists():
        raise UserError(f"cannot read the vocabulary {path}: there is no such file")
    if path.is_file() and is_safetensors(path):
        return Vocabulary.from_json(json.dumps(ModelFile.read(path).vocabulary))
    check_size(path, path.stat().st_size)
    if path.suffix.lower() == ".json":
        return Vocabulary.from_tokenizer_json(path.read_text("utf-8-sig", "replace"))[0]
    try:
        return _read_list(path, options.tokeniser())
    except UserError as error:  # --encoding is for the texts
        raise UserError(re.sub(r"Name its encoding.*, or s", "S", str(error))) from error


def _read_list(path: Path, tokeniser: Tokeniser) -> Vocabulary:
    if ".arpa" in path.suffixes:
        return load(path).vocabulary
    several = re.compile(r"\S[\s,;]+\S" if path.suffix.lower() == ".csv" else r"\S\s+\S", re.ASCII)
    tokens = []
    for number, line in enumerate(read_lines(path), 1):
        if line.startswith(SPLITTING):
            tokeniser = Tokeniser.from_comment(line, f"{path}, line {number}")
        elif several.search(line):
            return _of_counts(path, f"line {number} has several: {line[:40]!r}")
        elif token := line.strip():
            tokens.append(token if tokeniser.kind == "word" else unescape(token))
    return _of_tokens(str(path), tokens, tokeniser)


def _of_counts(path: Path, fault: str) -> Vocabulary:
    """The words of a file that is no plain list, if it gives their counts or probabilities."""
    try:
        return load(path).vocabulary
    except UserError as error:
        raise UserError(
            f"{path} is no list of tokens, one to a line: {fault}. `lm vocab` makes one from a text"
        ) from error


def _of_tokens(name: str, tokens: list[str], tokeniser: Tokeniser) -> Vocabulary:
    if tokeniser.kind == "bpe" and not tokeniser.merges and len(tokens) != 256:
        raise UserError(f"{name} has no merges. Make subwords with `lm vocab --tokens bpe`")
    if tokeniser.lower and tokeniser.kind in ("word", "char"):
        tokens = [token.lower() for token in tokens]
    vocabulary = Vocabulary(tokens, tokeniser)
    if len(vocabulary) <= 2:
        raise UserError(f"{name} holds no tokens")
    one = {"word": r"\S+", "char": "(?s)."}.get(tokeniser.kind, "(?s).+")
    for token in vocabulary.tokens[2:]:
        if not re.fullmatch(one, token, re.ASCII):
            raise UserError(f"{name} holds {token!r}, which is not one {vocabulary.noun}")
    return vocabulary
