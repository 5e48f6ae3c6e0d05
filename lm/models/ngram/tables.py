"""Tables of counts, as people type them and spreadsheets save them.

A grid has a history on each row and a next word in each column. A list has an n-gram on each
row, in one cell or in several, and then its count.

              saw   work          I     saw    30
        I     30    20            I     work   20
        the         15            the   work   15
"""

import csv
import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lm.errors import UserError
from lm.models.ngram.counts import MAX_ORDER, Counts
from lm.models.ngram.trie import Trie
from lm.text import BOUNDARY, FilePath, Vocabulary, read_lines

SEPARATORS = "\t;,| "
MAX_COUNT = 10**15  # below 2**53, so a float holds it exactly
NUMBER_LIKE = re.compile(r"[-+(]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?[%)]?")
COUNT_HEADING = re.compile(r"count|freq|occurrences", re.IGNORECASE)
TOTAL = re.compile(r"(?:grand |row |column )?(?:totals?|sum|all|Σ):?", re.IGNORECASE)
BLANK_CELLS = ("", "-", "–", "—")  # ways to write a count of 0

log = logging.getLogger("lm")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_counts(self) -> bool:
        """Whether it is a label followed, somewhere, by a number."""
        return any(map(NUMBER_LIKE.fullmatch, [cell for cell in self.cells if cell][1:]))


class Entry(NamedTuple):
    line: int
    words: tuple[str, ...]
    seen: int


class _BadRow(Exception):
    """Carries a line number and a reason up to `read_table`, which knows the file's name."""


def read_table(path: FilePath, encoding: str = "utf-8") -> tuple[Vocabulary, Counts]:
    lines = list(read_lines(path, encoding))
    rows = _split_cells(lines)
    if not any(row.has_counts for row in rows):
        raise UserError(f"{path} holds no table of counts: no row has a word and then a number")
    try:
        header, body = _find_table(rows)
        is_grid = header is not None and _is_grid(header, body)
        entries = list(_grid_entries(header, body) if header and is_grid else _list_entries(body))
        _check_entries(entries)
    except _BadRow as error:
        line, reason = error.args
        raise UserError(f"{path}, line {line}: {reason}") from None
    if not any(entry.seen for entry in entries):
        raise UserError(f"{path} has no count above 0")
    return _count(entries)


def _split_cells(lines: list[str]) -> list[Row]:
    """The rows that aren't empty, split at the separator that makes most rows of counts."""
    sample = [line for line in lines if line.strip()][:200]
    separator = max(SEPARATORS, key=lambda s: sum(Row(0, _cells(x, s)).has_counts for x in sample))
    rows = (Row(number, _cells(line, separator)) for number, line in enumerate(lines, 1))
    rules = re.compile(r":?-{3,}:?|")  # the line under a Markdown table's header
    return [row for row in rows if not all(map(rules.fullmatch, row.cells))]


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    try:
        (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
    except csv.Error:
        cells = line.split(separator)  # a quotation mark that quotes nothing is a word
    return [cell.strip() for cell in cells]


def _find_table(rows: list[Row]) -> tuple[Row | None, list[Row]]:
    """The header and the body, without titles above, notes below and empty columns."""
    counted = [i for i, row in enumerate(rows) if row.has_counts]
    # A title such as "Table, 1" looks like a row of counts, but no such row comes next to it.
    first = next((i for i in counted[:2] if not _is_title(rows, i)), counted[0])
    start = first - 1 if first and rows[first - 1].filled > 1 else first
    table = rows[start : counted[-1] + 1]
    for row in rows[counted[-1] + 1 :]:
        if row.filled > 1 and len(row.cells) == len(table[-1].cells):
            table.append(row)
        else:
            log.warning("line %d has no count, and is left out: %r", row.line, " ".join(row.cells))
    used = {i for row in table for i, cell in enumerate(row.cells) if cell}
    table = [Row(line, [c for i, c in enumerate(cells) if i in used]) for line, cells in table]
    if table[0].has_counts and table[0].cells[0] and not _is_corner(table):
        return None, table
    return table[0], table[1:]


def _is_title(rows: list[Row], i: int) -> bool:
    return i + 1 < len(rows) and not rows[i + 1].has_counts and rows[i + 1].filled > rows[i].filled


def _is_corner(table: list[Row]) -> bool:
    """Whether the first row heads a grid, though it has a label and some numbers for words."""
    return len(table) > 1 and _mostly_numbers(table[1:]) and not _mostly_numbers(table[:1])


def _mostly_numbers(rows: list[Row]) -> bool:
    """Whether the cells between the first column and the last are counts rather than words."""
    inner = [cell for row in rows for cell in row.cells[1:-1]]
    return 2 * sum(c in BLANK_CELLS or bool(NUMBER_LIKE.fullmatch(c)) for c in inner) > len(inner)


def _is_grid(header: Row, body: list[Row]) -> bool:
    if not header.cells[0]:
        return True
    return _mostly_numbers(body) and not (
        COUNT_HEADING.search(header.cells[-1]) and header.cells[-1] not in _labels(body)
    )


def _labels(rows: list[Row]) -> set[str]:
    return {row.cells[0] for row in rows}


def _grid_entries(header: Row, body: list[Row]) -> Iterator[Entry]:
    no_corner = bool(header.cells[0]) and len(body[0].cells) == len(header.cells) + 1  # as R writes
    columns = header.cells if no_corner else header.cells[1:]
    for column in columns:
        if len(column.split()) != 1 and not TOTAL.fullmatch(column):
            raise _BadRow(header.line, f"each column needs one word at its head, not {column!r}")
    for line, (label, *cells) in body:
        if len(cells) != len(columns):
            raise _BadRow(line, f"{len(cells)} counts, but the header has {len(columns)} words")
        if not label:
            raise _BadRow(line, "these counts have no word in front of them")
    grid = np.array([[_read_count(cell, row.line) for cell in row.cells[1:]] for row in body])
    if TOTAL.fullmatch(body[-1].cells[0]) and (grid[-1] == grid[:-1].sum(axis=0)).all():
        body, grid = body[:-1], grid[:-1]
    if TOTAL.fullmatch(columns[-1]) and (grid[:, -1] == grid[:, :-1].sum(axis=1)).all():
        columns, grid = columns[:-1], grid[:, :-1]
    for row, counts in zip(body, grid.tolist(), strict=True):
        for word, seen in zip(columns, counts, strict=True):
            yield Entry(row.line, (*row.cells[0].split(), word), seen)


def _list_entries(body: list[Row]) -> list[Entry]:
    entries = [
        Entry(line, tuple(" ".join(cells[:-1]).split()), _read_count(cells[-1], line))
        for line, cells in body
    ]
    *others, last = entries
    is_total = TOTAL.fullmatch(" ".join(last.words)) and last.seen == sum(e.seen for e in others)
    return others if others and is_total else entries


def _read_count(cell: str, line: int) -> int:
    """A whole number: 1200, 1200.0, 1200,00, or grouped in threes as in 1,200 and 1 200."""
    if cell in BLANK_CELLS:
        return 0
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", cell):
        raise _BadRow(line, f"{cell} could be {cell[:-4]} or {cell[:-4]}000; write one of these")
    grouped = re.fullmatch(r"([1-9]\d{0,2}(?:([.,'’\s])\d{3})(?:\2\d{3})*)(?:[.,]0+)?", cell)
    whole = grouped or re.fullmatch(r"\+?(\d+)(?:[.,]0*)?", cell)
    if not whole:
        raise _BadRow(line, f"{cell!r} is not a count: a whole number, 0 or more")
    digits = re.sub(r"\D", "", whole[1])
    if float(digits) > MAX_COUNT:
        raise _BadRow(line, f"{cell} is above the largest count, {MAX_COUNT:,}")
    return int(digits)


def _check_entries(entries: list[Entry]) -> None:
    first = entries[0]
    lines: dict[tuple[str, ...], int] = {}
    if not 1 <= len(first.words) <= MAX_ORDER:
        raise _BadRow(first.line, f"an n-gram has 1 to {MAX_ORDER} words, not {len(first.words)}")
    for line, words, _ in entries:
        if len(words) != len(first.words):
            found = f"{' '.join(words)!r} is {len(words)} words"
            raise _BadRow(line, f"{found}, but line {first.line} has {len(first.words)}")
        if words in lines:
            raise _BadRow(line, f"{' '.join(words)!r} already has a count, on line {lines[words]}")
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
