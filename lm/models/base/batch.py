"""A batch of predictions, and the ways to cut one out of a text. They are NumPy arrays."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lm.text import BOUNDARY, Text
from lm.text.hashing import line_cuts

Inputs = Any  # what `forward` reads: an array or, for birnn, a tuple of arrays


class Batch(NamedTuple):
    """Token ids to read and to predict.

    For a window model, `inputs` (rows, n - 1) predict `targets` (rows,). For a sequence model both
    are (rows, time), and a row's target at t is the token that follows its input at t.
    """

    inputs: Inputs
    targets: np.ndarray
    scored: np.ndarray | None = None  # a mask like `targets`: False for padding. None: all count
    fresh: bool = True  # False if each row carries on from the same row of the batch before

    @property
    def size(self) -> int:
        """How many predictions it makes."""
        return self.targets.size if self.scored is None else int(np.count_nonzero(self.scored))

    def rows(self, which: slice) -> "Batch":
        """Some of the rows."""
        many = isinstance(self.inputs, tuple)
        inputs = tuple(each[which] for each in self.inputs) if many else self.inputs[which]
        scored = None if self.scored is None else self.scored[which]
        return Batch(inputs, self.targets[which], scored, self.fresh)

    def unpadded(self, values: np.ndarray) -> np.ndarray:
        """From `values` with an entry for each target, those that aren't padding: (size, ...)."""
        return values[np.ones(self.targets.shape, bool) if self.scored is None else self.scored]


def tokens_at(text: Text, positions: np.ndarray) -> np.ndarray:
    """The ids at some positions, with a marker for all that lies before or after the text."""
    ids = text.ids.take(positions, mode="clip")
    ids[(positions < 0) | (positions >= len(text))] = BOUNDARY
    return ids


def within_line(history: np.ndarray) -> np.ndarray:
    """Windows (rows, width), with the tokens of earlier lines replaced by start markers."""
    earlier = np.logical_or.accumulate(history[:, ::-1] == BOUNDARY, axis=1)[:, ::-1]
    return np.where(earlier, BOUNDARY, history)


def histories(text: Text, positions: np.ndarray, width: int) -> np.ndarray:
    """The `width` tokens before each of the positions: (positions, width)."""
    history = tokens_at(text, positions[:, None] + np.arange(-width, 0))
    return within_line(history) if text.unit == "line" else history


def pieces(text: Text, starts: np.ndarray, stops: np.ndarray) -> Batch:
    """Row i predicts the tokens from starts[i] up to stops[i]. Short rows are padded at the end."""
    lengths = stops - starts
    ids = tokens_at(text, starts[:, None] + np.arange(-1, lengths.max()))
    scored = np.arange(lengths.max()) < lengths[:, None]
    return Batch(ids[:, :-1], ids[:, 1:], None if scored.all() else scored)


def units(text: Text) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of the sequences that are read afresh: each line, or the stream."""
    cuts = line_cuts(text.ids) if text.unit == "line" else np.array([0, len(text)])
    return cuts[:-1], cuts[1:]


def cut_up(starts: np.ndarray, stops: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut each range into pieces of `longest` tokens, and one of what is left."""
    counts = -((starts - stops) // longest)
    place = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    cuts = np.repeat(starts, counts) + place * longest
    return cuts, np.minimum(cuts + longest, np.repeat(stops, counts))


def by_length(lengths: np.ndarray, positions: int, fewest: int = 1) -> Iterator[np.ndarray]:
    """Bucketing: indices of rows in groups of like length, longest first, to save padding.

    Once padded, a group fills at most `positions`, unless it takes more to have `fewest` rows.
    """
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        rows = max(positions // int(lengths[order[0]]), fewest)
        yield order[:rows]
        order = order[rows:]
