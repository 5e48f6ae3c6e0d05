"""A text as token ids."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from lm.errors import UserError
from lm.text.reading import as_lines, string_blocks
from lm.text.spelling import LineMeter, Spelling, token_bits
from lm.text.tokens import BOUNDARY, END_TOKEN, LINE_BREAK, UNKNOWN, UNKNOWN_TOKEN, Tokeniser
from lm.text.vocabulary import Vocabulary

UNITS = ("line", "stream")
CHUNK = 1 << 18  # ids handled at a time, so that no temporary array is as long as the text
LONG_LINE = 100  # tokens: a line beyond this is more than a sentence
NEW_LINE = -1  # in a scan, a line break: told apart from a written </s> until its place is noted


@dataclass(frozen=True, eq=False)
class Text:
    """Exactly the tokens to predict, in order, as flat int32 `ids`.

    With unit "line", each line ends in BOUNDARY and is read from a fresh start marker.
    A "stream" is read from one start marker, and BOUNDARY is its line break.
    """

    ids: np.ndarray
    unit: str = "line"
    name: str = "the text"
    # For each line of the source, how many tokens come before its end. Messages use this.
    line_ends: np.ndarray | None = field(default=None, repr=False)
    vocabulary: Vocabulary | None = None  # whose ids these are, if that is known
    spelling: Spelling | None = field(default=None, repr=False)  # for bits per byte

    @classmethod
    def from_string(
        cls, text: str | Iterable[str], vocabulary: Vocabulary, unit: str, name: str = "the text"
    ) -> "Text":
        """A string, or a list of lines, read as a file would be: its last line ends too."""
        blocks = string_blocks(text if isinstance(text, str) else as_lines(text))
        return scan(blocks, vocabulary.tokeniser, unit, name).renumber(vocabulary)

    def __len__(self) -> int:
        return len(self.ids)

    def chunks(self) -> Iterator[np.ndarray]:
        return (self.ids[i : i + CHUNK] for i in range(0, len(self), CHUNK))

    def counts(self, V: int) -> np.ndarray:
        """How often each of V ids occurs."""
        counts = np.zeros(V, np.int64)
        for chunk in self.chunks():
            np.add.at(counts, chunk, 1)
        return counts

    def check_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Refuse a model's vocabulary in which these ids stand for other tokens."""
        if self.vocabulary not in (None, vocabulary):
            raise UserError(
                f"{self.name} is encoded with another vocabulary than the model's. Read it with "
                "lm.text.load_text(source, model.vocabulary, model.unit)"
            )

    def line_of(self, position: int) -> int:
        """The line of the source, counted from 1, that holds `ids[position]`."""
        if self.line_ends is None:
            return 1 + int(np.count_nonzero(self.ids[:position] == BOUNDARY))
        return 1 + int(np.searchsorted(self.line_ends, position, side="right"))

    def split_end(self, fraction: float) -> tuple["Text", "Text"]:
        """The text without its end, and that end: about `fraction` of it, in whole lines."""
        if len(self) < 2:
            raise UserError(f"{self.name} is too short to hold out its end: that takes 2 tokens")
        cut = len(self) - min(max(round(fraction * len(self)), 1), len(self) - 1)
        if self.unit == "line":
            cut = self._line_start_near(cut)
        cuts, head = np.array([0, cut, len(self)]), np.array([True, False])
        return self.part(cuts, head, self.name), self.part(cuts, ~head, f"the end of {self.name}")

    def part(self, cuts: np.ndarray, kept: np.ndarray, name: str) -> "Text":
        """The pieces ids[cuts[i] : cuts[i + 1]] for which kept[i] is true, joined."""
        lengths = np.diff(cuts)
        ids = self.ids[np.repeat(kept, lengths)]
        if self.unit == "line" and ids[-1] != BOUNDARY:
            ids = np.append(ids, np.int32(BOUNDARY))
        line_ends = self.line_ends
        if line_ends is not None:  # messages still name the lines of the file
            line_ends = np.interp(line_ends, cuts, np.cumsum(np.insert(lengths * kept, 0, 0)))
        spelling = self.spelling and self.spelling.part(cuts, kept)
        return replace(self, ids=ids, name=name, line_ends=line_ends, spelling=spelling)

    def _line_start_near(self, position: int) -> int:
        """The nearest start of a line, or `position` itself if that is deep in an enormous line."""
        reach = max((len(self) - position) // 2, LONG_LINE)
        first = max(position - reach, 0)
        nearby = self.ids[first : min(position + reach, len(self) - 1)]
        starts = first + 1 + np.flatnonzero(nearby == BOUNDARY)
        return int(starts[np.abs(starts - position).argmin()]) if len(starts) else position


@dataclass
class Scan:
    """A text read before its vocabulary is known: ids number its `types` as they first appear."""

    text: Text
    types: list[str]

    def counts(self) -> dict[str, int]:
        """How often each type occurs."""
        return dict(zip(self.types, self.text.counts(len(self.types)).tolist(), strict=True))

    def refuse_empty(self) -> "Scan":
        if all(token.isspace() for token in self.types[2:]) and not self.counts()[UNKNOWN_TOKEN]:
            raise UserError(f"{self.text.name} is empty: it holds no text to read")
        return self

    def renumber(self, vocabulary: Vocabulary) -> Text:
        """The text in the ids of `vocabulary`. This works in place, so call it only once."""
        new_ids = np.insert(vocabulary.ids_of(self.types[2:]), 0, [BOUNDARY, UNKNOWN])
        bits = np.array([token_bits(t, t in vocabulary, vocabulary.tokeniser) for t in self.types])
        assert self.text.spelling
        for start, chunk in zip(count(0, CHUNK), self.text.chunks()):
            self.text.spelling.charge(start, bits[chunk])
            chunk[:] = new_ids[chunk]
        return replace(self.text, vocabulary=vocabulary)


def scan(blocks: Iterable[str], tokeniser: Tokeniser, unit: str, name: str) -> Scan:
    """Split and number a text in one pass, holding one block of it at a time."""
    if unit not in UNITS:
        raise UserError(f"--unit is line or stream, not {unit!r}")
    # GPT-2 reads a stream's line breaks as ordinary tokens, and some of those hold two.
    marked = unit == "line" or tokeniser.boundary == LINE_BREAK
    markers = tokeniser.markers | ({LINE_BREAK: NEW_LINE} if marked else {})
    number_of = defaultdict(count(2).__next__, markers)
    ids, line_ends = array("i"), array("q")  # these grow in place; joining arrays would copy
    meter, last = LineMeter(tokeniser), NEW_LINE
    for block in _before_spaces(blocks) if tokeniser.kind == "bpe" else blocks:
        meter.read(block)
        if unit == "line" and tokeniser.kind != "word":
            block = _empty_the_blank_lines(block, mid_line=last != NEW_LINE)
        tokens = _split(block, tokeniser, unit)
        numbers = np.fromiter(map(number_of.__getitem__, tokens), np.int32, len(tokens))
        keep = _predicted(numbers, last, tokeniser, unit)
        breaks = numbers == NEW_LINE if marked else [token.count(LINE_BREAK) for token in tokens]
        line_ends.frombytes((len(ids) + np.cumsum(keep, dtype=np.int64)).repeat(breaks).tobytes())
        ids.frombytes(np.maximum(numbers[keep], BOUNDARY).tobytes())
        last = numbers[-1] if tokens else last
    types = [END_TOKEN, UNKNOWN_TOKEN, *(token for token in number_of if token not in markers)]
    line_ends.append(len(ids))  # of what follows the last line break, if anything does
    spelling = meter.spelling(np.asarray(line_ends))
    return Scan(Text(np.asarray(ids), unit, name, spelling.ends[:-1], spelling=spelling), types)


def _predicted(numbers: np.ndarray, last: int, tokeniser: Tokeniser, unit: str) -> np.ndarray:
    """Which of a block's tokens a model is to predict. `last` is the token before the block."""
    breaks, previous = numbers == NEW_LINE, np.insert(numbers, 0, last)[:-1]
    keep = np.ones_like(breaks) if tokeniser.line_tokens else ~breaks
    if unit == "line" or tokeniser.kind == "word":
        # Blank lines, and markers written round a line, make a run of boundaries: keep one.
        blank = breaks & (previous == NEW_LINE)
        keep &= (numbers > BOUNDARY) | (previous > BOUNDARY) | (blank & tokeniser.blank_lines)
    return keep


def _split(block: str, tokeniser: Tokeniser, unit: str) -> list[str]:
    if unit == "stream" or tokeniser.boundary == LINE_BREAK:
        return tokeniser.split(block)
    lines = map(tokeniser.split, block.split(LINE_BREAK))  # no token may run over a line's end
    return [token for line in lines for token in (*line, LINE_BREAK)][:-1]


def _before_spaces(blocks: Iterable[str]) -> Iterator[str]:
    """Cut the blocks afresh, since white space goes with the subword after it."""
    spaces = ""
    for block in blocks:
        if body := block.rstrip():
            yield spaces + body
            spaces = ""
        spaces += block[len(body) :]
    yield spaces


def _empty_the_blank_lines(block: str, mid_line: bool) -> str:
    """Take the spaces out of lines that hold nothing else."""
    lines = block.split(LINE_BREAK)
    for i in range(1 if mid_line else 0, len(lines) - 1):
        if lines[i].isspace():
            lines[i] = ""
    return LINE_BREAK.join(lines)
