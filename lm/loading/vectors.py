"""Word vectors as GloVe, word2vec and fastText write them: a line has a token, then its numbers.

The file is read once, and only the lines of a vocabulary's tokens are parsed and kept.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from lm.errors import UserError
from lm.text import FilePath, Vocabulary
from lm.text.reading import decode_blocks, lines_of
from lm.text.unpacking import documents

Vectors = dict[int, np.ndarray]  # by the id of the token

OPENING = 20  # lines, from which the dimension is told


def read_vectors(path: FilePath, vocabulary: Vocabulary, dim: int | None = None) -> Vectors:
    """The vectors of the tokens that the file has. `dim` chooses among the files of an archive."""
    sizes: list[int] = []
    vectors: Vectors = {}
    for name, read in documents(Path(path).expanduser(), any_size=True):
        lines = _lines(name, decode_blocks(name, read, "utf-8"))
        opening = list(islice(lines, OPENING))
        if size := _dimension([line for _, line in opening]):
            sizes.append(size)
        if size and size == (dim or sizes[0]):
            vectors = _matching(name, chain(opening, lines), vocabulary, size) | vectors
    listed = ", ".join(map(str, sorted(set(sizes))))
    if not sizes:
        raise UserError(
            f"{path} holds no vectors: a line should be a token and numbers, with spaces between"
        )
    if dim is None and len(set(sizes)) > 1:
        raise UserError(f"{path} holds vectors of several sizes ({listed}): choose one with --dim")
    if dim not in (None, *sizes):
        raise UserError(f"the vectors in {path} have {listed} numbers, and --dim is {dim}")
    if not vectors:
        raise UserError(f"{path} has a vector for none of the text's {vocabulary.kind} tokens")
    return vectors


def _lines(name: str, blocks: Iterator[str]) -> Iterator[tuple[int, str]]:
    """The numbered lines, without blank ones or word2vec's header, "COUNT DIMENSION"."""
    try:
        for number, line in enumerate(lines_of(blocks), 1):
            if line.strip() and not (number == 1 and re.fullmatch(r"\s*\d+\s+\d+\s*", line)):
                yield number, line
    except UserError as error:
        if "--encoding" not in str(error):  # that option is for the texts
            raise
        raise UserError(
            f"{name} is not UTF-8 text. Vectors in a binary format must be saved as text first"
        ) from error


def _numbers_at_end(fields: list[str]) -> list[float]:
    numbers = []
    for field in reversed(fields):
        try:
            numbers.append(float(field))
        except ValueError:
            break
    return numbers[::-1]


def _dimension(lines: list[str]) -> int:
    """How many numbers most lines have. A token may be a number too, or end in one."""
    counts = Counter(len(_numbers_at_end(line.split()[1:])) for line in lines)
    return counts.most_common(1)[0][0] if counts else 0


def _matching(
    name: str, lines: Iterator[tuple[int, str]], vocabulary: Vocabulary, dim: int
) -> Vectors:
    """A token's own vector, or else the first one of a word that differs from it only in case."""
    spellings = [token.strip(" ") or token for token in vocabulary.tokens]  # " the" is a subword
    wanted = defaultdict(list)
    for i, spelling in enumerate(spellings):
        wanted[spelling.casefold()].append(i)
    exact: Vectors = {}
    near: Vectors = {}
    for number, line in lines:
        word = line.partition(" ")[0].partition("\t")[0]
        ids = wanted.get(word.casefold(), ())
        if (
            ids
            and (vector := _vector(line[len(word) :], dim, f"{name}, line {number}")) is not None
        ):
            for i in ids:
                (exact if spellings[i] == word else near).setdefault(i, vector)
    return near | exact


def _vector(rest: str, dim: int, place: str) -> np.ndarray | None:
    """The numbers after a line's first word, or None if its token goes on, as "New York" does."""
    fields = rest.split()
    numbers = _numbers_at_end(fields)
    if len(numbers) < dim or any(
        "." in field for field in fields[len(fields) - len(numbers) : -dim]
    ):
        raise UserError(f"{place} ends in {len(numbers)} numbers, and the other lines in {dim}")
    if not all(abs(number) < 1e30 for number in numbers[-dim:]):
        raise UserError(f"{place} has a number that is not finite")
    return np.array(numbers, np.float32) if len(fields) == dim else None
