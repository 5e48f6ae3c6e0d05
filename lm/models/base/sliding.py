"""A model that can read only so many tokens, as GPT-2 can, reads a longer text in windows.

When its context is full, the older half is forgotten, and the newer half is read again from
position 0. So past the first window, every token has half a context or more before it:

    window 1   p p p p p p p p                    p: predicted
    window 2           r r r r p p p p            r: only read
    window 3                   r r r r p p p p

`read_in_windows` defines that. `SlidingModel` gets the same numbers with less work.
"""

import math
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

import minigrad as mg
from lm.models.base.batch import bucket, by_length, cut_up, pieces
from lm.models.base.neural import State
from lm.models.base.sequence import SequenceModel
from lm.text import Text

Read = Callable[[mg.Tensor, State], tuple[mg.Tensor, State]]


def read_in_windows(
    read: Read, x: mg.Tensor, state: State, context: int
) -> tuple[mg.Tensor, State]:
    """`read(x, cache)` for x (batch, time, d) of any length. The state adds the window's inputs."""
    window, cache = state or (None, None)
    if window is not None and window.shape[1] == context:
        window = window[:, -(context // 2) :]
        _, cache = read(window, None)
    room = context if window is None else context - window.shape[1]
    if x.shape[1] <= room:
        h, cache = read(x, cache)
        return h, [x if window is None else mg.concatenate([window, x], axis=1), cache]
    cuts = [0, *range(room, x.shape[1], context - context // 2), x.shape[1]]
    state, outputs = [window, cache], []
    for start, stop in pairwise(cuts):
        h, state = read_in_windows(read, x[:, start:stop], state, context)
        outputs.append(h)
    return mg.concatenate(outputs, axis=1), state


class SlidingModel(SequenceModel):
    """A SequenceModel whose `forward` calls `read_in_windows`, if it has a `context_limit`."""

    def _score(self, text: Text, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """No window depends on another, so they are the rows of batches, and no state is kept."""
        if not (context := self.context_limit()):
            return super()._score(text, starts, stops)
        result, kept = np.empty(len(text)), context // 2
        ends = np.minimum(starts + context, stops)  # of the first windows
        with self.scoring():
            self._score_windows(text, starts, ends, 0, result)
            self._score_windows(text, *cut_up(ends, stops, context - kept), kept, result)
        return result

    def _score_windows(
        self, text: Text, starts: np.ndarray, stops: np.ndarray, kept: int, result: np.ndarray
    ) -> None:
        """Score each range into `result`, after reading the `kept` tokens before it."""
        times = np.minimum(bucket(stops - starts), (stops - starts).max(initial=0))
        groups = list(by_length(times, self.positions_at_once()))
        shapes = [(len(rows), int(times[rows[0]])) for rows in groups]
        calls = Counter(shapes)
        for rows, (count, time) in zip(groups, shapes, strict=True):
            window_losses = self.for_job(self.window_losses, calls[count, time], (count * time,))
            batch = pieces(text, starts[rows] - kept, stops[rows], kept + time)
            losses = window_losses(batch.inputs, batch.targets[:, kept:].copy()).numpy()
            positions = starts[rows, None] + np.arange(time)
            real = positions < stops[rows, None]
            result[positions[real]] = -losses[real]

    def window_losses(self, inputs: np.ndarray, targets: np.ndarray) -> mg.Tensor:
        """-log p of the targets, which follow the last of the inputs."""
        kept = inputs.shape[1] - targets.shape[1]
        state = self.state_after(inputs[:, :kept]) if kept else None
        return self.token_losses(inputs[:, kept:], targets, state)[0]

    def state_after(self, ids: np.ndarray) -> State:
        """Compiled, this never computes the logits that it drops."""
        return self.logits(ids, None)[1]

    def _read_prefix(self, ids: np.ndarray) -> tuple[mg.Tensor, State]:
        """Only the last window matters."""
        if not (context := self.context_limit()):
            return super()._read_prefix(ids)
        stride = context - context // 2
        window = ids[None, stride * math.ceil(max(len(ids) - context, 0) / stride) :]
        state = None
        if earlier := window.shape[1] - 1:
            state = self.for_job(self.state_after, 1, (earlier,))(window[:, :-1].copy())
        with mg.unfused():
            return self.next_log_probs(window[:, -1:], state)

    def expect(self, steps: int, rows: int = 1) -> None:
        """A cache that grows would need a program for each length, so it is read plainly."""
        super().expect(0 if self.context_limit() else steps, rows)

    def compile_summary(self) -> dict[str, Any]:
        summary = super().compile_summary()
        if self.context_limit() and self.compilation.decoder and not summary["compiled"]:
            summary["not_compiled_because"] = "with learned positions, the cache keeps growing"
        return summary
