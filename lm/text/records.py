"""The text in one field of each record of a JSON Lines, JSON, CSV or TSV file."""

import csv
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from lm.errors import UserError
from lm.options import suggest
from lm.tables import brief_list
from lm.text.reading import lines_of

SEPARATORS = "\t,;|"
NO_SEPARATOR = "\0"  # for a table of one column, whose commas are part of the text
SAMPLE = 100  # the first rows or records, from which the fields are told
AS_IT_STANDS = "--raw reads the file as it stands"

log = logging.getLogger("lm")


def read_field(name: str, opening: str, rest: Iterator[str], field: str | None) -> Iterator[str]:
    """The texts in a file of records, given its first block and the others."""
    lines = lines_of(chain([opening], rest))
    reader = _json_texts if _is_json(name, opening) else _table_texts
    lacking = 0
    for text in reader(name, lines, field):
        if text is None:
            lacking += 1
        else:
            yield text
    if lacking:
        log.warning("%s: records with no text in %r were left out: %s", name, field, f"{lacking:,}")


def has_records(name: str, opening: str, field: str | None) -> bool:
    """Whether a file's name says so or, as in a pipe, the way it starts."""
    header = opening.partition("\n")[0]
    headed = any(len(row := _cells(header, s)) > 1 and _columns(row, field) for s in SEPARATORS)
    return _suffix(name) in ("csv", "tsv") or _is_json(name, opening) or headed


def _is_json(name: str, opening: str) -> bool:
    starts_an_object = re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', opening)
    return _suffix(name) in ("jsonl", "ndjson", "json") or bool(starts_an_object)


def _suffix(name: str) -> str:
    return re.sub(r"\.(gz|bz2|xz)$", "", name.lower()).rpartition(".")[2]


def _which_field(name: str, field: str | None, fields: list[str], more: str = "") -> UserError:
    listed = brief_list(fields, most=30) or "none that holds text"
    if field is None:
        problem = f"{name} holds records, whose fields are {listed}."
    else:
        problem = f"{name} has no field {field!r}, only {listed}.{suggest(field, fields)}"
    return UserError(f"{problem} Name the one to read with --field NAME{more}; {AS_IT_STANDS}")


# JSON


def _json_texts(name: str, lines: Iterator[str], field: str | None) -> Iterator[str | None]:
    records = _json_records(name, lines)
    first = list(islice(records, SAMPLE))
    leaves = [leaf for _, record in first for leaf in _leaves(record)]
    if leaves and not any(path == (field or "") for path, _ in leaves):  # bare strings have none
        fields = dict.fromkeys(path for path, value in leaves if path and isinstance(value, str))
        raise _which_field(name, field, list(fields))
    for place, record in chain(first, records):
        for value in [v for path, v in _leaves(record) if path == (field or "")] or [None]:
            if not isinstance(value, str | None):
                raise UserError(f"{name}, {place}: {json.dumps(value)[:40]} is no string of text")
            # JSON can hold half of a character, as when a tweet was cut short in an emoji.
            yield value and re.sub("[\ud800-\udfff\0]", "\ufffd", value)


def _json_records(name: str, lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Each record with its place: one to a line, or in an array that fills the file."""
    begun = False
    for number, line in enumerate(lines, 1):
        if not (line := line.strip("\ufeff \t")):  # joined files keep their byte-order marks
            continue
        if not begun and line.endswith(("[", "{", ",")):  # the value goes on below
            line = "\n".join(chain([line], lines))
        begun = True
        try:
            found = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            number += getattr(error, "lineno", 1) - 1
            reason = getattr(error, "msg", error)
            raise UserError(
                f"{name}, line {number:,}: this is not JSON ({reason}). {AS_IT_STANDS}"
            ) from None
        if isinstance(found, list) and (_suffix(name) == "json" or dict in map(type, found)):
            yield from ((f"record {i:,}", record) for i, record in enumerate(found, 1))
        else:
            yield f"line {number:,}", found


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its field. In {"a": [{"b": 1}, {"b": 2}]}, both are in the field a.b."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and all(isinstance(inner, dict) for inner in value):
        for inner in value:
            yield from _leaves(inner, path)
    else:
        yield path, value


# CSV and TSV


def _table_texts(name: str, lines: Iterator[str], field: str | None) -> Iterator[str | None]:
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole book
    first = list(islice(lines, SAMPLE))
    if not any(map(str.strip, first)):
        return
    separator, start, column, width = _layout(name, first, field)
    header = _cells(first[start - 1], separator) if start else None
    for number, row in _rows(name, chain(first[start:], lines), separator, start):
        if any(map(str.strip, row[width:])):
            raise UserError(
                f"{name}, line {number:,}: the row has {len(row)} cells, and the table {width} "
                f"columns. Put quotes round a text that holds {separator!r}"
            )
        if any(map(str.strip, row)) and not (width > 1 and row == header):  # joined files repeat it
            yield (row[column] or None) if column < len(row) else None


def _layout(name: str, lines: list[str], field: str | None) -> tuple[str, int, int, int]:
    """The separator, the first line of data, the field's column, and the number of columns."""
    for i, line in enumerate(lines):  # the header may have titles above it
        headers = [(s, _cells(line, s)) for s in NO_SEPARATOR + SEPARATORS]
        for separator, header in headers:
            if len(columns := _columns(header, field)) > 1:
                raise UserError(f"{name} has {len(columns)} columns named {field!r}; rename one")
            if columns and not (field and field.isdecimal() and i):  # there, it is a value
                return separator, i + 1, columns[0], len(header)
    separator, start, header = _first_row(lines)
    if field and field.isdecimal() and 1 <= int(field) <= len(header):
        return separator, start, int(field) - 1, len(header)
    more = ", or by its number if there is no header. For a table of counts, use `lm table`"
    raise _which_field(name, field, [cell.strip() for cell in header if cell.strip()], more)


def _first_row(lines: list[str]) -> tuple[str, int, list[str]]:
    """The separator that gives the most rows one width, and the first such row with its place."""
    shapes = Counter((s, len(_cells(line, s))) for s in SEPARATORS for line in lines if s in line)
    for (separator, width), _ in shapes.most_common():
        for i, line in enumerate(lines):
            row = _cells(line, separator)
            if len(row) == width and sum(map(bool, row)) > 1 and 2 * i <= len(lines):
                return separator, i, row
    return NO_SEPARATOR, 0, _cells(lines[0], NO_SEPARATOR)


def _columns(header: list[str], field: str | None) -> list[int]:
    """Those with this name or, if none has it, with this name in another case."""
    names = [cell.strip() for cell in header]
    exact = [i for i, cell in enumerate(names) if cell == field]
    return exact or [i for i, cell in enumerate(names) if field and cell.lower() == field.lower()]


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])


def _rows(
    name: str, lines: Iterable[str], separator: str, start: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. A quoted cell may run over several."""
    if separator == "\t" or _suffix(name) == "tsv":
        lines = list(lines)
        if not _is_quoted(lines, separator):
            yield from enumerate((line.split(separator) for line in lines), start + 1)
            return
    reader, number = _quoted(lines, separator), start + 1
    try:
        for row in reader:
            yield number, row
            number = start + reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{name}, line {number:,}: a cell opens with a quotation mark, and doesn't end with "
            'one. Inside a quoted cell, write each " twice'
        ) from None


def _is_quoted(lines: list[str], separator: str) -> bool:
    """Whether a TSV file quotes as Excel does. Most toolkits write quotation marks as they are."""
    try:
        return not any(
            separator in cell for row in _quoted(lines, separator) for cell in row if "\n" in cell
        )
    except csv.Error:
        return False


def _quoted(lines: Iterable[str], separator: str) -> Any:
    ended = (line + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
