"""The endless sequence of batches that a model trains on.

Batches are made a block at a time, which spreads the cost of each NumPy call over many steps.
Block n is a function of the seed and n alone, so a run resumes from two numbers. No array here is
as large as the text: the shuffled order is computed by a formula, and never stored.
"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from lm.models import Batch, NeuralModel, WindowModel
from lm.models.base.batch import bucket, by_length, tokens_at
from lm.text import BOUNDARY, Text

WINDOW_BLOCK = 1 << 16  # token ids in a block of windows
STREAM_BLOCK = 16  # steps over which a state is carried, so the model also learns to start afresh
LINE_BLOCK = 64  # about how many batches' worth of lines are sorted by length together
LONG_LINE = 256  # tokens: a line that is longer than this, and than --length, may be cut


class Shuffle:
    """For each epoch, a permutation of range(size): i → (a i + c) mod size, a coprime to size."""

    def __init__(self, size: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        candidates = rng.integers(1, max(size, 2), 1000)
        self.size = size
        self.a = candidates[np.gcd(candidates, size) == 1]
        self.c = rng.integers(0, size, 1009)

    def __call__(self, first: int, count: int) -> np.ndarray:
        """`count` entries, from the `first`, of all the epochs' permutations one after another."""
        epoch, i = np.divmod(np.arange(first, first + count), self.size)
        return (self.a[epoch % len(self.a)] * i + self.c[epoch % len(self.c)]) % self.size


class Batches:
    """An endless iterable. `place` says how far it has gone; set it first to resume from there."""

    def __init__(self, model: NeuralModel, text: Text, batch: int, length: int, seed: int) -> None:
        text.check_vocabulary(model.vocabulary)
        self.model, self.text, self.seed = model, text, seed
        self.length = min(length, len(text))
        self.rows = min(batch, len(text) // self.length)  # a tiny text shrinks the batch
        self.place = (0, 0)  # the block, and how many of its batches are used
        self.prepare()

    @staticmethod
    def of(model: NeuralModel, text: Text, batch: int, length: int = 1, seed: int = 0) -> "Batches":
        """The kind of batches that suits a model and a text."""
        if isinstance(model, WindowModel):
            return Windows(model, text, batch, 1, seed)
        kind = Stream if text.unit == "stream" and model.causal else Pieces
        return kind(model, text, batch, length, seed)

    def prepare(self) -> None:
        """Work out what all the blocks share."""

    def block(self, number: int) -> list[Batch]:
        raise NotImplementedError

    def shapes(self) -> dict[tuple[int, ...], float]:
        """About what fraction of the batches have targets of each shape."""
        counts = Counter(batch.targets.shape for batch in self.block(0))
        return {shape: count / counts.total() for shape, count in counts.items()}

    def __iter__(self) -> Iterator[Batch]:
        number, used = self.place
        while True:
            for done, batch in enumerate(self.block(number)[used:], start=used + 1):
                self.place = (number, done)
                yield batch
            number, used = number + 1, 0


class Windows(Batches):
    """Positions in shuffled order, each with the tokens before it."""

    model: WindowModel

    def prepare(self) -> None:
        self.shuffle = Shuffle(len(self.text), self.seed)
        self.order = self.model.options.order

    def block(self, number: int) -> list[Batch]:
        steps = max(WINDOW_BLOCK // (self.rows * self.order), 1)
        positions = self.shuffle(number * steps * self.rows, steps * self.rows)
        block = self.model.batch_at(self.text, positions)
        inputs = block.inputs.reshape(steps, self.rows, -1)
        return list(map(Batch, inputs, block.targets.reshape(steps, -1)))


class Stream(Batches):
    """For truncated backpropagation through time. The rows start evenly spaced in the text.

    At each step every row reads on by `length` tokens, from the state in which it stopped.
    A row that reaches the end of the text wraps round to its start. A model with a limited
    context starts afresh at every step, so that each row is one window.
    """

    def block(self, number: int) -> list[Batch]:
        size, span = len(self.text), STREAM_BLOCK * self.length
        starts = np.arange(self.rows) * size // self.rows + number * span
        positions = (starts[:, None] + np.arange(span)) % size
        inputs = np.split(tokens_at(self.text, positions - 1), STREAM_BLOCK, axis=1)
        targets = np.split(self.text.ids[positions], STREAM_BLOCK, axis=1)
        fresh = [t == 0 or bool(self.model.context_limit()) for t in range(STREAM_BLOCK)]
        return [Batch(inputs[t], targets[t], fresh=fresh[t]) for t in range(STREAM_BLOCK)]


class Pieces(Batches):
    """Lines, each read afresh, bucketed by length into batches of `batch × length` positions.

    The text is divided into equal segments. A block takes some of them in shuffled order, and
    with each the lines that start in it. For a cloze model on a stream, a segment is a piece.
    """

    def prepare(self) -> None:
        positions = self.rows * self.length
        lines = self.text.unit == "line"
        self.segment = max(self.length, LONG_LINE) if lines else self.length
        self.segments = math.ceil(len(self.text) / self.segment)
        self.blocks = min(math.ceil(len(self.text) / (LINE_BLOCK * positions)), self.segments)
        self.shuffle = Shuffle(self.segments, self.seed)

    def block(self, number: int) -> list[Batch]:
        first, last = (n * self.segments // self.blocks for n in (number, number + 1))
        starts, stops = self._pieces_in(self.shuffle(first, last - first) * self.segment)
        rng = np.random.default_rng([self.seed, number])
        mixed = rng.permutation(len(starts))  # so that each epoch buckets the lines differently
        starts, stops = starts[mixed], stops[mixed]
        is_lines, positions = self.text.unit == "line", self.rows * self.length
        groups = list(by_length(bucket(stops - starts) if is_lines else stops - starts, positions))
        groups = [groups[i] for i in rng.permutation(len(groups))]
        batches = [self.model.pieces(self.text, starts[rows], stops[rows]) for rows in groups]
        if not is_lines:
            return batches
        return [b.padded(max(positions // int(bucket(b.targets.shape[1])), 1)) for b in batches]

    def _pieces_in(self, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The starts and stops of the pieces that start in the segments that begin at `firsts`."""
        size, n = len(self.text), self.segment
        if self.text.unit == "stream":
            return firsts, np.minimum(firsts + n, size)
        # A piece starts after a boundary, or after a whole segment that has none. So it ends within
        # the next segment, and a look at this one and its two neighbours tells everything.
        positions = firsts[:, None] + np.arange(-n, 2 * n)
        ends = (tokens_at(self.text, positions) == BOUNDARY).reshape(-1, 3, n)
        ends[:, :, -1] |= ~ends.any(axis=2)
        ends = ends.reshape(-1, 3 * n) | (positions == size - 1)
        last = np.flatnonzero(ends)  # the last token of every piece in view
        after = positions.ravel()[last] + 1
        column = last[:-1] % (3 * n) + 1
        ours = (n <= column) & (column < 2 * n) & (after[:-1] < size)
        return after[:-1][ours], after[1:][ours]
