"""Tables of counts.

A grid has a history on each row and a next word in each column. A list has an n-gram on each
row, in one cell or in several, and its count. It may hold one order, or every order from 1.

              saw   work          I     saw    30
        I     30    20            I     work   20
        the         15            the   work   15
"""

import logging
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from lm.errors import UserError
from lm.models.ngram.columns import (
    COUNT_LIKE,
    NOTES,
    Column,
    columns_of,
    count_column,
    is_grid,
    is_header,
    word_columns,
)
from lm.models.ngram.counts import MAX_ORDER, Counts
from lm.models.ngram.markers import respelt_markers
from lm.models.ngram.sheets import NUMBER_LIKE, BadRow, Row, find_table, read_counts, split_rows
from lm.models.ngram.trie import Trie
from lm.text import BOUNDARY, END_TOKEN, START_TOKEN, FilePath, Vocabulary, read_lines

TOTAL = re.compile(r"(?:grand |row |column )?(?:totals?|sum|all|Σ):?", re.IGNORECASE)

log = logging.getLogger("lm")


class Entry(NamedTuple):
    line: int
    words: tuple[str, ...]
    seen: int


def read_table(path: FilePath, encoding: str = "utf-8") -> tuple[Vocabulary, Counts]:
    rows = split_rows(list(read_lines(path, encoding)))
    if not any(row.has_counts for row in rows):
        raise UserError(f"{path} holds no table of counts: no row has a word and a number")
    try:
        table = find_table(rows)
        entries, notes = (_read_grid if is_grid(table[0], table[1:]) else _read_list)(table)
        if not any(entry.seen for entry in entries):
            raise UserError(f"{path} has no count above 0")
        entries = _with_our_markers(entries)
        _check_entries(entries)
    except BadRow as error:
        line, reason = error.args
        raise UserError(f"{path}, line {line}: {reason}") from None
    _note_left_out([row for row in rows if not table[0].line <= row.line <= table[-1].line])
    for note in notes:
        log.warning("%s", note)
    return _count(entries)


def _note_left_out(rows: list[Row]) -> None:
    for row in rows[:5]:
        log.info("line %d is left out of the table: %s", row.line, row)
    if len(rows) > 5:
        log.info("so are %d more, up to line %d", len(rows) - 5, rows[-1].line)


def _unused(columns: list[Column]) -> list[str]:
    """A note on the columns that hold neither words nor counts, if there are any."""
    return [f"left out of the table: {', '.join(map(str, columns))}"] if columns else []


def _read_grid(table: list[Row]) -> tuple[list[Entry], list[str]]:
    """The entries, and notes on how they were read."""
    header, *body = table
    columns = columns_of(header, body)[1:]
    remarks = [column for column in columns if column.is_headed(NOTES) and column.is_text]
    columns = [column for column in columns if column not in remarks]
    words = [column.heading or "" for column in columns]
    for word in words:
        if (len(word.split(" ")) != 1 and not TOTAL.fullmatch(word)) or not word:
            raise BadRow(header.line, f"each column needs one word at its head, not {word!r}")
    for row in body:
        if len(row.cells) <= columns[-1].place:
            found = len(row.cells[1:])
            raise BadRow(row.line, f"{found} counts, but the header has {len(words)} words")
        if not row.cells[0]:
            raise BadRow(row.line, "these counts have no word in front of them")
    grid = np.array(read_counts([_cells_in(row, columns) for row in body]))
    if TOTAL.fullmatch(body[-1].cells[0]) and (grid[-1] == grid[:-1].sum(axis=0)).all():
        body, grid = body[:-1], grid[:-1]
    if TOTAL.fullmatch(words[-1]) and (grid[:, -1] == grid[:, :-1].sum(axis=1)).all():
        words, grid = words[:-1], grid[:, :-1]
    histories = _split([row.cells[0] for row in body])
    entries = [
        Entry(row.line, (*history, word), seen)
        for row, history, counts in zip(body, histories, grid.tolist(), strict=True)
        for word, seen in zip(words, counts, strict=True)
    ]
    return entries, _unused(remarks)


def _read_list(table: list[Row]) -> tuple[list[Entry], list[str]]:
    """The entries, and notes on how they were read."""
    top = table[0]
    header, body = (top, table[1:]) if table[1:] and is_header(top) else (None, table)
    uneven = len({len(row.cells) for row in body}) > 1 and not (header and header.filled > 2)
    if uneven and all(NUMBER_LIKE.fullmatch(row.cells[-1]) for row in body):
        # Spaces separate both the words and the count, and the n-grams differ in length.
        body = [Row(line, [" ".join(cells[:-1]), cells[-1]]) for line, cells in body]
    columns = columns_of(header, body)
    counted = count_column(columns, top.line)
    worded = word_columns(columns, counted, top.line)
    for row in body:
        if not _cells_in(row, [counted]).filled:
            raise BadRow(row.line, f"{row} has no count")
    counts = read_counts([_cells_in(row, [counted]) for row in body])
    ngrams = _split([" ".join(_cells_in(row, worded).cells) for row in body])
    entries = [Entry(r.line, w, n) for r, w, (n,) in zip(body, ngrams, counts, strict=True)]
    *others, last = entries
    label = next(filter(None, body[-1].cells))
    is_total = TOTAL.fullmatch(" ".join(last.words) or label)
    if others and is_total and last.seen == sum(entry.seen for entry in others):
        entries = others
    notes = _unused([column for column in columns if column not in [counted, *worded]])
    if header and not counted.is_headed(COUNT_LIKE):
        notes.append(f"line {top.line} has no count, so it is taken as a header: {top}")
    return entries, notes


def _cells_in(row: Row, columns: list[Column]) -> Row:
    return Row(row.line, [row.cells[c.place] if c.place < len(row.cells) else "" for c in columns])


def _split(ngrams: list[str]) -> list[tuple[str, ...]]:
    """Their words. A no-break space is part of a word, unless splitting there evens them out."""
    split = [tuple(ngram.split()) for ngram in ngrams]
    if len(set(map(len, split))) == 1:
        return split
    return [tuple(filter(None, ngram.replace("\t", " ").split(" "))) for ngram in ngrams]


def _with_our_markers(entries: list[Entry]) -> list[Entry]:
    ours = respelt_markers({word for entry in entries for word in entry.words})
    return [e._replace(words=tuple(ours.get(word, word) for word in e.words)) for e in entries]


def _check_entries(entries: list[Entry]) -> None:
    """Each n-gram comes once. If their orders differ, each one's history is listed too."""
    lines: dict[tuple[str, ...], int] = {}
    for line, words, _ in entries:
        if not 1 <= len(words) <= MAX_ORDER:
            raise BadRow(line, f"an n-gram has 1 to {MAX_ORDER} words, not {len(words)}")
        if words in lines:
            raise BadRow(line, f"{' '.join(words)!r} already has a count, on line {lines[words]}")
        lines[words] = line
    first = entries[0]
    other = next((entry for entry in entries if len(entry.words) != len(first.words)), None)
    if other is None:
        return
    for _, words, _ in entries:
        if words[:-1] not in lines and set(words[:-1]) - {START_TOKEN}:
            raise BadRow(
                other.line,
                f"{' '.join(other.words)!r} is {len(other.words)} words, but line {first.line} has "
                f"{len(first.words)}. A table of several orders lists them all from 1, and this "
                f"one lacks {' '.join(words[:-1])!r}",
            )


def _count(entries: list[Entry]) -> tuple[Vocabulary, Counts]:
    """The counts of every order. One that isn't listed is a sum: c(w) = Σ_v c(v w), and so on."""
    vocabulary = Vocabulary(sorted({word for entry in entries for word in entry.words}))
    predictable = np.zeros(len(vocabulary), dtype=bool)
    listed: list[Counter] = [Counter() for _ in range(max(len(e.words) for e in entries))]
    has_end = any(END_TOKEN in entry.words for entry in entries)
    for _, words, seen in entries:
        ids = tuple(map(vocabulary.id_of, words))
        predictable[list(ids)] = True
        # Nothing predicts <s>, or a second </s>. But with no </s> at all, <s> does for both.
        is_padding = (words[-1] == START_TOKEN and has_end) or words[-2:] == (END_TOKEN,) * 2
        if seen and not is_padding:
            listed[len(ids) - 1][ids] += seen
    if (BOUNDARY,) in listed[0]:  # its count includes the padding
        padding = sum(entry.seen for entry in entries if entry.words == (END_TOKEN,) * 2)
        listed[0] -= Counter({(BOUNDARY,): padding})
    ngrams: list[np.ndarray] = []
    counts: list[list[int]] = []
    sums: Counter = Counter()
    for order in range(len(listed), 0, -1):
        found, sums = {**sums, **listed[order - 1]}, Counter()
        for ids, seen in found.items():
            sums[ids[1:]] += seen
        # "<s> <s> I" is padded: it counts only as "<s> I".
        found = {ids: seen for ids, seen in found.items() if BOUNDARY not in ids[1:-1]}
        ngrams.insert(0, np.array(list(found), np.int64).reshape(-1, order))
        counts.insert(0, list(found.values()))
    trie, rows = Trie.of_ngrams(ngrams, len(vocabulary))
    totals = [np.bincount(rows[k], counts[k], trie.size(k + 1)) for k in range(trie.order)]
    return vocabulary, Counts(trie, [c.astype(np.int64) for c in totals], predictable)
