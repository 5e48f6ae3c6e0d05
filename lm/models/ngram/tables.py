"""Tables of counts.

A grid has a history on each row and a next word in each column. A list has an n-gram on each
row, in one cell or in several, and then its count.

              saw   work          I     saw    30
        I     30    20            I     work   20
        the         15            the   work   15
"""

import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lm.errors import UserError
from lm.models.ngram.counts import MAX_ORDER, Counts
from lm.models.ngram.sheets import (
    NUMBER_LIKE,
    BadRow,
    Row,
    find_table,
    mostly_numbers,
    read_counts,
    split_rows,
)
from lm.models.ngram.trie import Trie
from lm.text import BOUNDARY, FilePath, Vocabulary, read_lines

COUNT_HEADING = re.compile(r"count|freq|occurrences", re.IGNORECASE)
TOTAL = re.compile(r"(?:grand |row |column )?(?:totals?|sum|all|Σ):?", re.IGNORECASE)

log = logging.getLogger("lm")


class Entry(NamedTuple):
    line: int
    words: tuple[str, ...]
    seen: int


def read_table(path: FilePath, encoding: str = "utf-8") -> tuple[Vocabulary, Counts]:
    rows = split_rows(list(read_lines(path, encoding)))
    if not rows:
        raise UserError(f"{path} holds no table of counts: no row has a word and a number")
    try:
        table = find_table(rows)
        is_grid = _is_grid(table)
        entries = list(_grid_entries(table)) if is_grid else _list_entries(table)
        if not any(entry.seen for entry in entries):
            raise UserError(f"{path} has no count above 0")
        _check_entries(entries)
    except BadRow as error:
        line, reason = error.args
        raise UserError(f"{path}, line {line}: {reason}") from None
    _note_left_out([row for row in rows if not table[0].line <= row.line <= table[-1].line])
    top = table[0]
    if not is_grid and top.line < entries[0].line and not COUNT_HEADING.search(top.cells[-1]):
        log.warning("line %d has no count, so it is taken as a header: %s", top.line, top)
    return _count(entries)


def _note_left_out(rows: list[Row]) -> None:
    for row in rows[:5]:
        log.info("line %d is left out of the table: %s", row.line, row)
    if len(rows) > 5:
        log.info("so are %d more, up to line %d", len(rows) - 5, rows[-1].line)


def _is_grid(table: list[Row]) -> bool:
    """A grid has an empty corner, or else words across its top and numbers under them."""
    header, *body = table
    if not body or not header.cells[0]:
        return bool(body)
    last = header.cells[-1]
    heads_a_list = COUNT_HEADING.search(last) and all(row.cells[0] != last for row in body)
    if heads_a_list or not mostly_numbers(body):
        return False
    if mostly_numbers([header]):
        raise BadRow(
            header.line,
            "with numbers for words, this could be a grid or a list. Leave a grid's first cell "
            "empty, or give a list a header that ends in 'count'",
        )
    return True


def _grid_entries(table: list[Row]) -> Iterator[Entry]:
    header, *body = table
    no_corner = header.cells[0] and len(body[0].cells) == len(header.cells) + 1  # as R writes it
    columns = header.cells if no_corner else header.cells[1:]
    for column in columns or [""]:
        if len(column.split()) != 1 and not TOTAL.fullmatch(column):
            raise BadRow(header.line, f"each column needs one word at its head, not {column!r}")
    for row in body:
        if len(row.cells) != 1 + len(columns):
            found = len(row.cells[1:])
            raise BadRow(row.line, f"{found} counts, but the header has {len(columns)} words")
        if not row.cells[0]:
            raise BadRow(row.line, "these counts have no word in front of them")
    grid = np.array(read_counts([Row(line, cells[1:]) for line, cells in body]))
    if TOTAL.fullmatch(body[-1].cells[0]) and (grid[-1] == grid[:-1].sum(axis=0)).all():
        body, grid = body[:-1], grid[:-1]
    if TOTAL.fullmatch(columns[-1]) and (grid[:, -1] == grid[:, :-1].sum(axis=1)).all():
        columns, grid = columns[:-1], grid[:, :-1]
    for row, counts in zip(body, grid.tolist(), strict=True):
        for word, seen in zip(columns, counts, strict=True):
            yield Entry(row.line, (*row.cells[0].split(), word), seen)


def _list_entries(table: list[Row]) -> list[Entry]:
    header, *body = table
    if not body or NUMBER_LIKE.fullmatch(header.cells[-1]):
        body = table
    for row in body:
        if not any(row.cells[-1:]):
            raise BadRow(row.line, f"{row} has no count")
    counts = read_counts([Row(line, cells[-1:]) for line, cells in body])
    entries = [
        Entry(line, tuple(" ".join(cells[:-1]).split()), seen)
        for (line, cells), (seen,) in zip(body, counts, strict=True)
    ]
    *others, last = entries
    is_total = TOTAL.fullmatch(" ".join(last.words)) and last.seen == sum(e.seen for e in others)
    return others if others and is_total else entries


def _check_entries(entries: list[Entry]) -> None:
    first = entries[0]
    lines: dict[tuple[str, ...], int] = {}
    if not 1 <= len(first.words) <= MAX_ORDER:
        raise BadRow(first.line, f"an n-gram has 1 to {MAX_ORDER} words, not {len(first.words)}")
    for line, words, _ in entries:
        if len(words) != len(first.words):
            found = f"{' '.join(words)!r} is {len(words)} words"
            raise BadRow(line, f"{found}, but line {first.line} has {len(first.words)}")
        if words in lines:
            raise BadRow(line, f"{' '.join(words)!r} already has a count, on line {lines[words]}")
        lines[words] = line


def _count(entries: list[Entry]) -> tuple[Vocabulary, Counts]:
    """The lower orders are sums: c(w) = Σ_v c(v w), and so on."""
    vocabulary = Vocabulary(sorted({word for entry in entries for word in entry.words}))
    ids = np.array([[vocabulary.id_of(word) for word in entry.words] for entry in entries])
    seen = np.array([entry.seen for entry in entries])
    predictable = np.zeros(len(vocabulary), dtype=bool)
    predictable[ids] = True
    ngrams, counts = [], []
    for order in range(1, ids.shape[1] + 1):
        # "<s> <s> I" is padding: it counts as "<s> I".
        keep = (seen > 0) & (ids[:, -order:][:, 1:-1] != BOUNDARY).all(axis=1)
        ngrams.append(ids[keep, -order:])
        counts.append(seen[keep])
    trie, rows = Trie.of_ngrams(ngrams, len(vocabulary))
    sums = [np.bincount(rows[k], counts[k], trie.size(k + 1)) for k in range(trie.order)]
    return vocabulary, Counts(trie, [c.astype(np.int64) for c in sums], predictable)
