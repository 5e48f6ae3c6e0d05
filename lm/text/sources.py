"""What may be given as a text, and how each becomes blocks of clean text."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from lm.errors import UserError
from lm.options import BaseOptions, option
from lm.text.corpora import BUILT_IN, CORPORA
from lm.text.reading import as_lines, decode_blocks, gathered, string_blocks
from lm.text.records import has_records, read_field
from lm.text.unpacking import Document, FilePath, check_size, documents, files_in, is_packed, unpack

# A file, a folder or the name of a corpus; a list of Paths; a list of lines; or None for the
# built-in text.
Source = FilePath | Iterable[FilePath] | None

STDIN = "standard input"

log = logging.getLogger("lm")


class Files(tuple[FilePath, ...]):
    """Files, folders or corpora, to read as one text. In a plain list, a string is a line."""


@dataclass(frozen=True)
class Reading(BaseOptions):
    """How files become text. Every command that takes a text has these options."""

    encoding: str = option("utf-8", "the encoding of files that have no byte-order mark")
    field: str | None = option(None, "the field or column to read, in JSON Lines, CSV or TSV")
    raw: bool = option(False, "read JSON Lines, CSV or TSV as it stands, punctuation and all")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.raw and self.field is not None:
            raise UserError("give --field or --raw, not both")


def as_source(source: Source) -> Source:
    """One name, `Files`, a list of lines or None: a form that can be looked at more than once."""
    if source is None or isinstance(source, str | os.PathLike):
        return source
    items: list = list(source)
    if isinstance(source, Files) or any(isinstance(item, os.PathLike) for item in items):
        return Files(items) if len(items) > 1 else next(iter(items), None)
    if items and all(isinstance(s, str) and "." in s and os.path.isfile(s) for s in items):
        raise UserError(
            f"the strings in a list are lines of text, but {items[0]!r} is a file. "
            f"To read files, give each as a Path, as in [Path({items[0]!r})]"
        )
    return items


def names_in(source: Source) -> list[FilePath]:
    """The files, folders and corpora that a source names, once `as_source` has had it."""
    if isinstance(source, str | os.PathLike):
        return [source]
    return [BUILT_IN] if source is None else list(source) if isinstance(source, Files) else []


def files_of(*sources: Source) -> list[str]:
    """Every file that these sources read, and that no output may replace."""
    names = (name for source in sources for name in names_in(source) if not corpus_name(name))
    return [file for name in names for file in files_in(name)]


def corpus_name(source: Source) -> str | None:
    """The named corpus that `source` means, if any. A file of the same name comes first."""
    if source is None:
        return BUILT_IN
    if isinstance(source, str) and source in CORPORA and not os.path.isfile(source):
        return source
    return None


def split_of(source: Source, split: str) -> str | None:
    """`split`, if the source names a corpus that it can apply to."""
    return split if source is None or any(map(corpus_name, names_in(source))) else None


def read_corpus(name: str) -> dict[str, str]:
    """The text of each split."""
    if os.path.isdir(name):
        log.warning("%s is read as the named corpus. For the folder, write %s/", name, name)
    return CORPORA[name].read()


def read_split(name: str, split: str | None) -> tuple[str, str]:
    """The name and the text of one split: by default test, or valid if there is no test."""
    splits = read_corpus(name)
    split = split or list(splits)[-1]
    if split not in splits:
        raise UserError(f"{name} has no {split} split, only {' and '.join(splits)}")
    return split, splits[split]


def open_source(source: Source, reading: Reading, split: str | None) -> tuple[str, Iterator[str]]:
    """The name of a text, and its blocks. Each file in it, and each record, ends a line."""
    if not (names := names_in(source)):
        name, blocks = "the text", string_blocks(as_lines(source))  # type: ignore[arg-type]
    else:
        name = os.fspath(names[0]) + f" and {len(names) - 1:,} more" * (len(names) > 1)
        _check_files(name, names)
        blocks = gathered(chain.from_iterable(_blocks(each, reading, split) for each in names))
    if split and not split_of(source, split):
        raise UserError(f"--split is for a named corpus, and {name} is not one")
    return name, blocks


def _check_files(title: str, names: list[FilePath]) -> None:
    """Refuse now what would otherwise be found wrong only after long reading."""
    for name in names:
        if not corpus_name(name) and not os.path.exists(name):
            raise UserError(f"{name} is neither a file nor a named corpus ({', '.join(CORPORA)})")
    sizes = (os.path.getsize(file) for file in files_of(*names) if os.path.isfile(file))
    check_size(title, sum(sizes))


def _blocks(path: FilePath, reading: Reading, split: str | None) -> Iterator[str]:
    if corpus := corpus_name(path):
        yield from string_blocks(read_split(corpus, split)[1])
    else:
        yield from _read(path, chain.from_iterable(map(documents, files_in(path))), reading)


def input_blocks(reading: Reading) -> Iterator[str]:
    """Standard input. Plain text gives each line as soon as it arrives, so lines can be typed."""
    stream = getattr(sys.stdin, "buffer", None)
    if isinstance(stream, io.BufferedReader) and not stream.isatty() and is_packed(stream):
        yield from _read(STDIN, unpack(STDIN, stream), reading)
        return
    try:
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding=reading.encoding, errors="strict", newline=None)
        lines = (line.removeprefix("\ufeff").rstrip("\n") + "\n" for line in sys.stdin)
        first = next(lines, "")
        yield from _field_blocks(STDIN, first, lines, reading) or chain([first], lines)
    except (LookupError, UnicodeError) as error:
        raise UserError(f"cannot read {STDIN}: {error}. Check --encoding") from None


def _read(path: FilePath, contents: Iterable[Document], reading: Reading) -> Iterator[str]:
    plain = 0
    for name, read in contents:
        blocks = decode_blocks(name, read, reading.encoding)
        opening = next(blocks, "")
        records = _field_blocks(name, opening, blocks, reading)
        plain += records is None
        yield from records or chain([opening], blocks)
    if plain and reading.field is not None:
        what = f"{plain:,} of the files in {path} have" if os.path.isdir(path) else f"{path} has"
        log.warning("%s no fields, so all of that is read", what)


def _field_blocks(
    name: str, opening: str, rest: Iterator[str], reading: Reading
) -> Iterator[str] | None:
    """If a document holds records, the clean text of the field that is to be read."""
    if reading.raw or not has_records(name, opening, reading.field):
        return None
    texts = read_field(name, opening, rest, reading.field)
    return chain.from_iterable(string_blocks(text or "\n") for text in texts)
