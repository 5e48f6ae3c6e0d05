"""What a table's columns hold: whether it is a grid or a list, and a list's words and counts.

Numbers can be counts, words, ranks or row numbers. Where the headings and the cells don't settle
which, the table is refused, with the heading that would.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lm.models.ngram.sheets import NUMBER_LIKE, BadRow, Row, mostly_numbers


def _heading(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


COUNT = _heading(r"counts?|cnt|freq\.?|frequency|occurrences")
COUNT_LIKE = _heading(r".*(?:count|freq|occurrences).*")
NGRAM = _heading(r"(?:uni|bi|tri|n|\d)[-_ ]?grams?|phrase")
WORD = _heading(
    r"(?:w|word|token)[-_ ]?\d*|(?:first|second|third|prev|previous|next)(?:[-_ ]?word)?"
    rf"|history|context|{NGRAM.pattern}"
)
ROW_NUMBER = _heading(r"|#|id|idx|index|no\.?|rank|unnamed: \d+")
NOTES = _heading(r"notes?|comments?|remarks?")
PLACES = (
    r"(?<![-\d])1$|^first|^prev|^history|^context",
    r"(?<![-\d])2$|^second|^next",
    "3$|^third",
)
FRACTION = re.compile(r"-.+|0[.,]\d*[1-9].*|.*%")  # a probability, its logarithm, or a percentage


class Column(NamedTuple):
    place: int
    heading: str | None  # None if there is no header, or it doesn't reach this far
    cells: list[str]  # those that aren't empty

    def __str__(self) -> str:
        return repr(self.heading) if self.heading else f"column {self.place + 1}"

    def is_headed(self, pattern: re.Pattern[str]) -> bool:
        return self.heading is not None and bool(pattern.fullmatch(self.heading))

    def is_mostly(self, pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.fullmatch(cell)) for cell in self.cells) > len(self.cells)

    @property
    def only_numbers(self) -> bool:
        return bool(self.cells) and all(map(NUMBER_LIKE.fullmatch, self.cells))

    @property
    def is_text(self) -> bool:
        letters = sum(any(map(str.isalpha, cell)) for cell in self.cells)
        return 2 * letters > len(self.cells) and not self.is_mostly(NUMBER_LIKE)


def columns_of(header: Row | None, body: list[Row]) -> list[Column]:
    """A header that is too short lacks its first cells, as when R writes the names of rows."""
    width = max(len(row.cells) for row in body)
    headings: Sequence[str | None] = [None] * width
    if header is not None:
        lacking = min(len(row.cells) for row in body) - len(header.cells)
        ends_in_notes = any(map(str.isalpha, body[0].cells[-1]))
        headings = [""] * (0 if ends_in_notes else lacking) + header.cells
        headings = [*headings, *[None] * (width - len(headings))]
    return [
        Column(i, heading, [row.cells[i] for row in body if any(row.cells[i : i + 1])])
        for i, heading in enumerate(headings)
    ]


def is_grid(header: Row, body: list[Row]) -> bool:
    """Whether the header's cells are words that follow, rather than the names of columns."""
    if not body:
        return False
    first, *others = columns_of(header, body)
    others = [column for column in others if not (column.is_headed(NOTES) and column.is_text)]
    named = any(column.is_headed(COUNT) for column in others)
    if len(others) < 2 or (any(c.is_text for c in others) and (named or first.only_numbers)):
        return False
    corner = first.heading or ""
    if corner and not mostly_numbers(body):
        return False
    histories = [cell.split()[-1] for cell in first.cells]
    headings = [column.heading for column in others]
    if "\\" in corner or (not named and (not corner or "/" in corner)):
        return True
    if corner and mostly_numbers([header]):
        raise _grid_or_list(header)
    # In most grids, the same words run down the side and across the top.
    if _mostly_among(histories, headings):
        if not (corner and named) or _mostly_among(headings, histories):
            return True
    elif not (corner and others[-1].is_headed(COUNT_LIKE)) and not (corner and named):
        raise _grid_or_list(header)
    return False


def _mostly_among(words: Sequence[str | None], others: Sequence[str | None]) -> bool:
    return 2 * sum(map(set(others).__contains__, words)) > len(words)


def _grid_or_list(header: Row) -> BadRow:
    return BadRow(
        header.line,
        "this could be a grid or a list, so it is unclear which numbers are the counts. Write "
        "'history\\word' in a grid's first cell, or head a list's columns 'ngram' and 'count'",
    )


def is_header(row: Row) -> bool:
    """Whether a list's first row names its columns. With no names, pandas numbers them."""
    filled = [cell for cell in row.cells if cell]
    numbered = filled == [str(i) for i in range(len(filled))]
    return (
        numbered or bool(COUNT.fullmatch(filled[-1])) or not any(map(NUMBER_LIKE.fullmatch, filled))
    )


def count_column(columns: list[Column], line: int) -> Column:
    """The column that is headed as the counts, or else the only one that could hold them."""
    numeric = [c for c in columns if c.is_mostly(NUMBER_LIKE) and not c.is_headed(ROW_NUMBER)]
    possible = [c for c in numeric if c.only_numbers or c is numeric[-1]]
    possible = [c for c in possible if not c.is_mostly(FRACTION)] or possible
    named = [column for column in columns if column.is_headed(COUNT)]
    named = [column for column in named if not column.is_mostly(FRACTION)] or named
    if not named and len(numeric) == len(columns):  # the words are numbers too
        named = [column for column in columns[-1:] if column.is_headed(COUNT_LIKE)]
    stray = [c for c in numeric if c.heading is None]  # as where a comma splits 1,200 in two
    found = named + stray if named else possible
    if len(found) == 1:
        return found[0]
    doubt = f"{' or '.join(map(str, found))} could be" if found else "no column seems to be"
    raise BadRow(line, f"{doubt} the counts. Give each column a heading, and that one 'count'")


def word_columns(columns: list[Column], counts: Column, line: int) -> list[Column]:
    """The columns that spell the n-grams, from left to right."""
    found = _possible_words(columns, counts, line)
    headings = [(column.heading or "").lower() for column in found]
    places = [i for h in headings for i, name in enumerate(PLACES) if re.search(name, h)]
    if sorted(places) == list(range(len(found))) != places:
        raise BadRow(line, f"words are read from left to right, so put {headings} in that order")
    return found


def _possible_words(columns: list[Column], counts: Column, line: int) -> list[Column]:
    """The columns before the counts, without row numbers and notes; failing that, those after."""
    whole = [c for c in columns if c.is_headed(NGRAM) and any(" " in cell for cell in c.cells)]
    if len(whole) == 1:
        return whole
    others = [
        column
        for column in columns
        if column is not counts
        and not column.is_headed(NOTES)
        and not (column.is_headed(ROW_NUMBER) and column.only_numbers)
    ]
    if any(column.place < counts.place for column in others):
        others = [c for c in others if c.place < counts.place or c.is_headed(WORD)]
    words = [column for column in others if column.is_headed(WORD) or not column.only_numbers]
    if not words or len(words) == len(others):
        return others
    if all(column.is_headed(WORD) for column in words):
        return words
    unclear = next(column for column in others if column not in words)
    raise BadRow(
        line, f"{unclear} holds only numbers. Head it 'word' if they are words, or else delete it"
    )
