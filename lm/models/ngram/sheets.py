"""Finding a table of counts in a file, as people type one and spreadsheets save one."""

import csv
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import product
from typing import NamedTuple

SEPARATORS = "\t;,| "  # in order of preference
MAX_COUNT = 10**15  # below 2**53, so a float holds it exactly
NUMBER_LIKE = re.compile(r"[-+(]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?[%)]?")
BLANKS = ("", "-", "–", "—")  # ways to write a count of 0
MOST_REMARKS = 20  # lines of titles and notes round a table, unless it is longer itself


class BadRow(Exception):
    """Carries a line number and a reason up to the caller that knows the file's name."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    def __str__(self) -> str:
        return repr(" ".join(filter(None, self.cells)))

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def width(self) -> int:
        """How many cells are filled, up to the last number. Notes may follow it."""
        filled = [cell for cell in self.cells if cell]
        return max((i for i, c in enumerate(filled, 1) if NUMBER_LIKE.fullmatch(c)), default=0)

    @property
    def has_counts(self) -> bool:
        """Whether it is a label followed, somewhere, by a number."""
        return self.width > 1


def split_rows(lines: list[str]) -> list[Row]:
    """The rows that aren't empty, split in the first way that gives most of them counts."""
    sample = [line for line in lines if line.strip()][:200]
    ways = list(product((False, True), SEPARATORS))
    scores = [sum(Row(0, _cells(line, *way)).has_counts for line in sample) for way in ways]
    good = [way for way, score in zip(ways, scores, strict=True) if 2 * score > max(scores)]
    if not good:
        return []
    count_first, separator = good[0]
    records = list(_records(lines, separator))
    # Toolkits write tabs and quote nothing. One stray quotation mark shows that all are words.
    literal = separator == "\t" and any(_quoted(s, "\t") is None for _, s in records if "\t" in s)
    rows = (Row(line, _cells(text, count_first, separator, literal)) for line, text in records)
    empty = re.compile(r"(:?-{3,}:?)?")  # or the rule under a Markdown table's header
    return [row for row in rows if not all(map(empty.fullmatch, row.cells))]


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, str]]:
    """Each row's line number and text. A quoted note may run over several lines."""
    i = 0
    while i < len(lines):
        size = 1
        if _quoted(lines[i], separator) is None and not lines[i][-1].isdigit():
            sizes = range(2, MOST_REMARKS)
            size = next((n for n in sizes if _quoted(" ".join(lines[i : i + n]), separator)), 1)
        yield i + 1, " ".join(lines[i : i + size])
        i += size


def _quoted(line: str, separator: str) -> list[str] | None:
    """The cells of a line of CSV, or None if it has a quotation mark that quotes nothing."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _cells(line: str, count_first: bool, separator: str, literal: bool = False) -> list[str]:
    """The cells of a line. A count that comes first, as `uniq -c` writes it, moves to the end."""
    line = line.strip() if separator == " " else line
    cells = None if literal else _quoted(line, separator)
    cells = [cell.strip() for cell in cells or line.split(separator)]
    return cells[1:] + cells[:1] if count_first else cells


def find_table(rows: list[Row]) -> list[Row]:
    """The table, with its header if it has one: no titles above, notes below or empty columns.

    A title has fewer cells than the table's rows. Any wider row belongs to it, so that a row with
    a mistake is reported, not dropped.
    """
    counted = [i for i, row in enumerate(rows) if row.has_counts]
    width = max(rows[i].width for i in counted[:3])
    widths = {rows[i].width for i in counted[3:]}  # several, if each order is listed
    start = next(
        i for i, r in enumerate(rows) if r.width in widths or _width_from(rows, i) >= width
    )
    end = counted[-1] + 1
    while end < len(rows) and rows[end].filled >= max(width - 1, 2):
        end += 1
    left_out = rows[:start] + rows[end:]
    if len(left_out) > max(end - start, MOST_REMARKS):  # prose, in which a line ends in a number
        raise BadRow(left_out[0].line, f"this and {len(left_out) - 1:,} more lines are in no table")
    table = rows[start:end]
    used = {i for row in table for i, cell in enumerate(row.cells) if cell}
    return [Row(line, [c for i, c in enumerate(cells) if i in used]) for line, cells in table]


def _width_from(rows: list[Row], i: int) -> int:
    """The width of a table that starts at this row. A grid's header lacks a cell: its corner."""
    row, below = rows[i], rows[i + 1 : i + 2]
    heads_a_grid = not row.cells[0] or (row.filled > 1 and mostly_numbers(below))
    return row.filled + 1 if heads_a_grid else row.filled


def mostly_numbers(rows: list[Row]) -> bool:
    """Whether the cells between the first column and the last are counts rather than words."""
    inner = [cell for row in rows for cell in row.cells[1:-1]]
    return 2 * sum(c in BLANKS or bool(NUMBER_LIKE.fullmatch(c)) for c in inner) > len(inner)


def read_counts(rows: list[Row]) -> list[list[int]]:
    """The whole numbers in rows that hold nothing else."""
    # Beside a plain 20, a count of 1,200 is grouped in thousands. Otherwise it may be a decimal.
    has_plain = any(cell.isdecimal() for row in rows for cell in row.cells)
    return [[_read_count(cell, row.line, has_plain) for cell in row.cells] for row in rows]


def _read_count(cell: str, line: int, has_plain: bool) -> int:
    """1200 may also be written 1200.0, 1200,00, 1.2E+03, or grouped as in 1,200 and 1 200."""
    if cell in BLANKS:
        return 0
    if not has_plain and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        raise BadRow(line, f"{cell} could be a decimal or thousands; write counts in plain digits")
    if grouped := re.fullmatch(r"([1-9]\d{0,2}([.,'’\s])\d{3}(?:\2\d{3})*)([.,]0+)?", cell):
        number = Decimal(grouped[1].replace(grouped[2], ""))
    elif re.fullmatch(r"\+?\d+([.,]\d*)?([eE][-+]?\d{1,3})?", cell):
        number = Decimal(cell.replace(",", "."))
    else:
        number = None
    if number is None or number != number.to_integral():
        raise BadRow(line, f"{cell!r} is not a count: a whole number, 0 or more")
    if number > MAX_COUNT:
        raise BadRow(line, f"{cell} is above the largest count, {MAX_COUNT:,}")
    return int(number)
