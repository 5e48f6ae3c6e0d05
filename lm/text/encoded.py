"""A text as token ids."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from lm.errors import UserError
from lm.text.reading import as_string, string_blocks
from lm.text.tokens import BOUNDARY, END_TOKEN, LINE_BREAK, MARKERS, UNKNOWN_TOKEN, Tokeniser
from lm.text.vocabulary import Vocabulary

UNITS = ("line", "stream")
CHUNK = 1 << 18  # ids handled at a time, so that no temporary array is as long as the text
LONG_LINE = 100  # tokens: a line beyond this is more than a sentence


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

    @classmethod
    def from_string(
        cls, text: str | Iterable[str], vocabulary: Vocabulary, unit: str, name: str = "the text"
    ) -> "Text":
        """A string, or a list of lines, read as a file would be: its last line ends too."""
        blocks = string_blocks(text if isinstance(text, str) else join_lines(text))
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
        head = self.ids[:cut]
        if self.unit == "line" and head[-1] != BOUNDARY:
            head = np.append(head, np.int32(BOUNDARY))
        later_ends = None if self.line_ends is None else self.line_ends - cut
        return (
            replace(self, ids=head),
            replace(self, ids=self.ids[cut:], name=f"the end of {self.name}", line_ends=later_ends),
        )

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

    def renumber(self, vocabulary: Vocabulary) -> Text:
        """The text in the ids of `vocabulary`. This works in place, so call it only once."""
        new_ids = vocabulary.ids_of(self.types)
        for chunk in self.text.chunks():
            chunk[:] = new_ids[chunk]
        return replace(self.text, vocabulary=vocabulary)


def join_lines(lines: Iterable[str]) -> str:
    """One string from lines that may or may not keep their line ends."""
    return "".join(as_string(line).rstrip("\r\n") + LINE_BREAK for line in lines)


def scan(blocks: Iterable[str], tokeniser: Tokeniser, unit: str, name: str) -> Scan:
    """Split and number a text in one pass, holding one block of it at a time."""
    if unit not in UNITS:
        raise UserError(f"--unit is line or stream, not {unit!r}")
    new_line = -1  # a line break, told apart from a written </s> until its place is noted
    number_of = defaultdict(count(2).__next__, MARKERS | {LINE_BREAK: new_line})
    ids, line_ends = array("i"), array("q")  # these grow in place; joining arrays would copy
    for block in blocks:
        if unit == "line" and tokeniser.kind != "word":
            block = _empty_the_blank_lines(block, mid_line=bool(ids) and ids[-1] != BOUNDARY)
        tokens = tokeniser.split(block)
        numbers = np.fromiter(map(number_of.__getitem__, tokens), np.int32, len(tokens))
        breaks = numbers == new_line
        numbers[breaks] = BOUNDARY
        keep = np.ones_like(breaks) if tokeniser.line_tokens else ~breaks
        if unit == "line" or tokeniser.kind == "word":
            # Blank lines, and markers written round a line, make a run of boundaries: keep one.
            previous = np.concatenate([[ids[-1] if ids else BOUNDARY], numbers])[:-1]
            keep &= (numbers != BOUNDARY) | (previous != BOUNDARY)
        line_ends.frombytes((len(ids) + np.cumsum(keep, dtype=np.int64)[breaks]).tobytes())
        ids.frombytes(numbers[keep].tobytes())
    types = [END_TOKEN, UNKNOWN_TOKEN, *(token for token in number_of if token not in MARKERS)]
    return Scan(Text(np.asarray(ids), unit, name, np.asarray(line_ends)), types)


def _empty_the_blank_lines(block: str, mid_line: bool) -> str:
    """Take the spaces out of lines that hold nothing else."""
    lines = block.split(LINE_BREAK)
    for i in range(1 if mid_line else 0, len(lines) - 1):
        if lines[i].isspace():
            lines[i] = ""
    return LINE_BREAK.join(lines)
