"""ARPA files, the text format that KenLM, SRILM and speech recognisers share.

After a header that gives the number of n-grams of each order, each order has a section of lines

    log10 p(w | h)   TAB   h w   TAB   log10 γ(h w)

In a file, <s> and </s> are two unigrams. Here they are one token, with the probability of </s>
and the γ of <s>.
"""

import logging
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np

from lm.errors import UserError
from lm.models.ngram.backoff import Backoff
from lm.models.ngram.counts import MAX_NGRAMS, MAX_ORDER
from lm.models.ngram.markers import respelt_markers
from lm.models.ngram.trie import Trie
from lm.text import (
    BOUNDARY,
    END_TOKEN,
    START_TOKEN,
    FilePath,
    Tokeniser,
    Vocabulary,
    read_lines,
)
from lm.text.tokens import SPLITTING, escape, unescape

LN_10 = math.log(10)
IMPOSSIBLE = -99  # how the format writes log10 0
UNLISTED = -100  # log10 p of a marker that a file leaves out, as in KenLM
START = -1  # the id of <s>, while it is kept apart from </s>
IRSTLM = {  # first lines of files that look like ARPA, but whose numbers mean something else
    "iARPA": "intermediate format. Convert it with IRSTLM's `compile-lm --text yes IN OUT`",
    "qARPA": "quantised format. Use the ARPA file that it was made from",
}
BATCH = 1 << 16

log = logging.getLogger("lm")


def arpa_lines(backoff: Backoff, vocabulary: Vocabulary) -> Iterator[str]:
    """The lines of the model's ARPA file, each with its line end."""
    trie = backoff.trie
    listed = [np.flatnonzero(rows) for rows in _listed(backoff)]
    yield from vocabulary.tokeniser.comment()
    yield "\\data\\\n"
    for order, rows in enumerate(listed, 1):
        size = len(rows) + 1 if order == 1 else len(rows)  # <s> has a line of its own
        yield f"ngram {order}={size}\n"
    tokens = vocabulary.tokens if vocabulary.kind == "word" else map(escape, vocabulary.tokens)
    names = np.array(list(tokens), dtype=object)
    for order, rows in enumerate(listed, 1):
        yield f"\n\\{order}-grams:\n"
        log_gamma = backoff.log_gamma[order - 1] if order < trie.order else None
        if order == 1:
            start_gamma = "" if log_gamma is None else f"\t{_log10(log_gamma[:1])[0]:.8g}"
            yield f"{IMPOSSIBLE}\t{START_TOKEN}{start_gamma}\n"
        for batch in np.split(rows, range(BATCH, len(rows), BATCH)):
            ids = trie.spell(order, batch)
            words = names[ids]
            words[(ids[:, 0] == BOUNDARY) & (order > 1), 0] = START_TOKEN
            columns = [_log10(backoff.log_p[order - 1][batch]), map(" ".join, words.tolist())]
            if log_gamma is not None:
                columns.append(_log10(np.where(ids[:, -1] == BOUNDARY, 0, log_gamma[batch])))
            layout = "{:.8g}\t{}\n" if log_gamma is None else "{:.8g}\t{}\t{:.8g}\n"
            yield from map(layout.format, *columns)
    yield "\n\\end\\\n"


def _listed(backoff: Backoff) -> Iterator[np.ndarray]:
    """By order: which n-grams a file lists. It cannot hold those that run across a line break."""
    goes_on = np.ones(1, dtype=bool)
    for order, log_p in enumerate(backoff.log_p, 1):
        in_line = goes_on[backoff.trie.contexts(order)]
        yield in_line & ~np.isnan(log_p)
        goes_on = in_line & ((backoff.trie.tokens(order) != BOUNDARY) | (order == 1))


def _log10(natural: np.ndarray) -> list[float]:
    return np.where(np.isneginf(natural), IMPOSSIBLE, natural / LN_10).tolist()


class _Section:
    """The n-grams of one order, as they are read."""

    def __init__(self, order: int, ids: dict[str, int]) -> None:
        self.order, self.id_of = order, ids.__getitem__
        self.ids, self.log10_p, self.log10_gamma = array("i"), array("d"), array("d")

    def add(self, line: str) -> None:
        # Not `split()`: other toolkits allow a no-break space inside a word.
        fields = [field for field in line.replace("\t", " ").split(" ") if field]
        if len(fields) - self.order not in (1, 2):
            raise ValueError(f"expected log10 p, {self.order} token(s) and perhaps a back-off")
        p = float(fields[0])
        gamma = float(fields[-1]) if len(fields) == self.order + 2 else 0
        if not (p <= 1e-5 and gamma < math.inf):  # rounding can leave log10 1 a little above 0
            raise ValueError("that is not the log10 of a probability")
        self.ids.extend(map(self.id_of, fields[1 : self.order + 1]))
        self.log10_p.append(p)
        self.log10_gamma.append(gamma)

    def usable(self, our_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ids, log p and log γ, without the n-grams that no single line can hold."""
        ids = our_ids[np.asarray(self.ids)].reshape(-1, self.order)
        keep = ~((ids[:, 1:] == START).any(axis=1) | (ids[:, :-1] == BOUNDARY).any(axis=1))
        log10 = np.stack([self.log10_p, self.log10_gamma])[:, keep]
        log_p, log_gamma = np.where(log10 == IMPOSSIBLE, -np.inf, log10 * LN_10)
        return ids[keep], log_p, log_gamma


def read_arpa(path: FilePath, encoding: str = "utf-8") -> tuple[Vocabulary, Backoff]:
    lines = enumerate((line.strip(" \t") for line in read_lines(path, encoding)), 1)
    tokeniser = _read_preamble(path, lines)
    numbers: defaultdict[str, int] = defaultdict(count().__next__)  # in the order of the file
    sections = _read_sections(path, lines, numbers)
    respelt = respelt_markers(numbers)
    words = [respelt.get(word, word) for word in numbers]
    if tokeniser.kind != "word":
        words = [unescape(word) for word in words]
    vocabulary = Vocabulary((word for word in words if word != START_TOKEN), tokeniser)
    ids = np.array([START if w == START_TOKEN else vocabulary.id_of(w) for w in words], np.int32)
    if END_TOKEN not in words:
        log.warning("%s has no </s>, so a line's first word and its end are not scored", path)
    return vocabulary, _assemble(path, [section.usable(ids) for section in sections], vocabulary)


def lists_the_end(backoff: Backoff) -> bool:
    """Whether the file that this was read from has </s>."""
    return bool(backoff.log_p[0][BOUNDARY] != UNLISTED * LN_10)


def _read_preamble(path: FilePath, lines: Iterator[tuple[int, str]]) -> Tokeniser:
    """Read up to the header. What comes before it is comment."""
    tokeniser = Tokeniser()
    for number, line in lines:
        if line == "\\data\\":
            return tokeniser
        if line in IRSTLM:
            raise UserError(f"{path} begins {line}, so it is in IRSTLM's {IRSTLM[line]}")
        if line.startswith(SPLITTING):
            tokeniser = Tokeniser.from_comment(line, f"{path}, line {number}")
    raise UserError(f"{path} is not an ARPA file: it has no line that reads \\data\\")


def _read_sections(
    path: FilePath, lines: Iterator[tuple[int, str]], ids: defaultdict[str, int]
) -> list[_Section]:
    promised: list[int] = []
    sections: list[_Section] = []
    for number, line in lines:
        try:
            if not line or line[0] == "#":
                continue
            if line == "\\end\\":
                break
            if line[0] == "\\":
                if line != f"\\{len(sections) + 1}-grams:" or len(sections) == len(promised):
                    raise ValueError("the header leads to no such section here")
                if sections:
                    ids.default_factory = None  # only the 1-grams may bring new words
                sections.append(_Section(len(sections) + 1, ids))
            elif sections:
                sections[-1].add(line)
            else:
                promised.append(_read_size(line, promised))
        except KeyError as error:
            raise UserError(f"{path}, line {number}: {error} is not among the 1-grams") from None
        except ValueError as error:
            raise UserError(f"{path}, line {number}, {line[:80]!r}: {error}") from None
    else:
        raise UserError(f"{path} is cut short: it has no line that reads \\end\\")
    found = [len(section.log10_p) for section in sections]
    if found != promised or not any(found[:1]):
        raise UserError(f"{path} has {found} n-grams of each order, but its header says {promised}")
    return sections


def _read_size(line: str, promised: list[int]) -> int:
    order = len(promised) + 1
    size = re.fullmatch(rf"ngram\s+{order}\s*=\s*(\d+)", line)
    if not size:
        raise ValueError(f"expected 'ngram {order}=' and a number")
    if order > MAX_ORDER or sum(promised) + int(size[1]) > MAX_NGRAMS:
        raise ValueError(f"too large: the limits are order {MAX_ORDER} and {MAX_NGRAMS:,} n-grams")
    return int(size[1])


def _assemble(path: FilePath, sections: list[tuple], vocabulary: Vocabulary) -> Backoff:
    ngrams, log_p, log_gamma = zip(*sections, strict=True)
    trie, rows = Trie.of_ngrams([np.maximum(ids, BOUNDARY) for ids in ngrams], len(vocabulary))
    backoff = Backoff(trie, [], [])
    for k, ids in enumerate(ngrams):
        predicted = ids[:, -1] != START  # <s> gives the boundary its γ alone, and </s> its p
        read = ids[:, -1] != BOUNDARY
        if repeats := np.count_nonzero(np.bincount(rows[k][predicted]) > 1):
            log.warning("%s lists %d of its %d-grams twice; the last counts", path, repeats, k + 1)
        backoff.log_p.append(np.full(trie.size(k + 1), np.nan if k else UNLISTED * LN_10))
        backoff.log_p[k][rows[k][predicted]] = log_p[k][predicted]
        backoff.log_gamma.append(np.zeros(trie.size(k + 1)))
        backoff.log_gamma[k][rows[k][read]] = log_gamma[k][read]
    backoff.log_gamma.pop()
    return backoff
