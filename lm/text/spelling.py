"""What a text costs beyond its tokens, so that bits per byte are fair whatever the tokens are.

    bits per byte = (-Σ log2 p(token | history) + the bits of a fixed code) / bytes of the text

The fixed code pays for what the tokens leave out: how an unknown token is spelt, the capitals under
--lower, and so on. It is the same for every model, and learns nothing. docs/scoring.md lists it.
"""

import math
from array import array
from dataclasses import dataclass

import numpy as np

from lm.text.tokens import LINE_BREAK, UNKNOWN_TOKEN, Tokeniser, is_mark

SYMBOL = math.log2(257)  # a byte of a spelling, or its end, all equally likely
RARE, USUAL = -math.log2(1 / 16), -math.log2(15 / 16)  # a capital or not; a line break or not


def token_bits(token: str, known: bool, tokeniser: Tokeniser) -> float:
    """The cost of a token, once the model has predicted it or has predicted <unk> for it."""
    bits = unknown_bits(token, tokeniser) if token == UNKNOWN_TOKEN or not known else 0.0
    if tokeniser.split_punctuation and len(token) == 1 and is_mark(token):
        bits += 2  # a space or none, on either side
    return bits


def unknown_bits(token: str, tokeniser: Tokeniser) -> float:
    """One bit says whether the text itself has <unk>. If not, the bytes follow, and an end."""
    return 1 + (token != UNKNOWN_TOKEN) * (len(tokeniser.bytes_of(token)) + 1) * SYMBOL


def case_bits(text: str) -> float:
    """The cost of saying which letters are capitals."""
    return RARE * sum(map(str.isupper, text)) + USUAL * sum(map(str.islower, text))


def line_break_bits(words: np.ndarray) -> np.ndarray:
    """The cost of saying after each word whether the line ends, for lines of so many words."""
    return np.where(words > 0, USUAL * (words - 1) + RARE, 0)


@dataclass(frozen=True, eq=False)
class Spelling:
    """The size of a text in bytes, and its cost in the fixed code, line by line."""

    ends: np.ndarray  # (lines,): how many tokens come before the end of each
    sizes: np.ndarray  # (lines,)
    bits: np.ndarray  # (lines,)

    def charge(self, start: int, bits: np.ndarray) -> None:
        """Add the cost of each token from position `start` on."""
        paying = np.flatnonzero(bits)
        np.add.at(self.bits, self.ends.searchsorted(start + paying, "right"), bits[paying])

    def before(self, positions: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """The bytes and the bits up to these tokens. A line that is cut is shared by its tokens."""
        ends = np.insert(self.ends, 0, 0)
        sizes, bits = (
            np.interp(positions, ends, np.insert(each.cumsum(), 0, 0)) * np.greater(positions, 0)
            for each in (self.sizes, self.bits)
        )
        return sizes, bits

    def part(self, cuts: np.ndarray, kept: np.ndarray) -> "Spelling":
        """The same for some pieces of the text, as in `Text.part`."""
        edges = np.union1d(self.ends[self.ends < cuts[-1]], cuts)
        kept = kept[cuts.searchsorted(edges[:-1], "right") - 1]
        sizes, bits = self.before(edges)
        return Spelling(np.diff(edges)[kept].cumsum(), np.diff(sizes)[kept], np.diff(bits)[kept])


class LineMeter:
    """Measures the lines of a text as its blocks go by."""

    def __init__(self, tokeniser: Tokeniser) -> None:
        self.tokeniser = tokeniser
        self.sizes, self.bits = array("d", [0]), array("d", [0])  # the last line is unfinished

    def read(self, block: str) -> None:
        for i, line in enumerate(block.split(LINE_BREAK)):
            if i:
                self.sizes[-1] += len(LINE_BREAK)
                self.sizes.append(0)
                self.bits.append(0)
            self.sizes[-1] += len(line.encode("utf-8", "replace"))
            if self.tokeniser.lower:
                self.bits[-1] += case_bits(line)

    def spelling(self, ends: np.ndarray) -> Spelling:
        bits = np.asarray(self.bits)
        if not self.tokeniser.line_tokens:
            bits += line_break_bits(np.diff(ends, prepend=0))
        return Spelling(ends, np.asarray(self.sizes), bits)
