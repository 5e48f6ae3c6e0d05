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

    def padded(self, rows: int) -> "Batch":
        """With so many rows, each as long as its bucket, so that few shapes get compiled."""

        def pad(x: np.ndarray) -> np.ndarray:
            whole = np.zeros((rows, int(bucket(x.shape[1]))), x.dtype)
            whole[: len(x), : x.shape[1]] = x
            return whole

        inputs = (
            tuple(map(pad, self.inputs)) if isinstance(self.inputs, tuple) else pad(self.inputs)
        )
        scored = np.ones(self.targets.shape, bool) if self.scored is None else self.scored
        return Batch(inputs, pad(self.targets), pad(scored), self.fresh)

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


def pieces(text: Text, starts: np.ndarray, stops: np.ndarray, time: int = 0) -> Batch:
    """Row i predicts the tokens from starts[i] up to stops[i], and is padded to at least `time`."""
    lengths = stops - starts
    time = max(time, lengths.max())
    ids = tokens_at(text, starts[:, None] + np.arange(-1, time))
    scored = np.arange(time) < lengths[:, None]
    return Batch(ids[:, :-1].copy(), ids[:, 1:].copy(), None if scored.all() else scored)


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


BUCKETS = np.array([size << n for n in range(1, 30) for size in (2, 3)])  # 4, 6, 8, 12, 16, ...


def bucket(lengths: Any) -> Any:
    """Each length, rounded up to one of a few."""
    return BUCKETS[np.searchsorted(BUCKETS, lengths)]


def by_length(lengths: np.ndarray, positions: int) -> Iterator[np.ndarray]:
    """Bucketing: indices of rows in groups of like length, longest first, to save padding.

    Once padded, a group fills at most `positions`, unless one row does.
    """
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        rows = max(positions // int(lengths[order[0]]), 1)
        yield order[:rows]
        order = order[rows:]
