"""Models that read a sequence from left to right, and carry a state from one piece to the next.

Training, scoring and sampling all call the one `forward`, on pieces of different lengths, so a
model sees the same history in all three.
"""

from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base.batch import Batch, Inputs, cut_up, pieces, units
from lm.models.base.mistakes import check_logits
from lm.models.base.neural import NeuralModel, State, map_state
from lm.text import BOUNDARY, Text

SHORTEST_PIECE, LONGEST_PIECE = 8, 64  # tokens of a row that are scored in one call
ESTIMATE_PIECE = 1024  # tokens: validation reads a stream as a batch of pieces this long


class SequenceModel(NeuralModel):
    """p(x_{t+1} | x_1 … x_t) = softmax(forward(x, state) at t)."""

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[mg.Tensor, State]:
        """Read ids (batch, time): logits (batch, time, V), and the state after the last token.

        Reading a text in pieces, each with the state from the one before, must give the same
        logits as reading it at once. The state must not grow without limit.
        """
        raise UserError(f"{type(self).__name__} needs a forward(ids, state) method")

    def receptive_field(self) -> int | None:
        """How many of the last tokens a prediction can depend on, if there is a limit."""
        return None

    def __init_subclass__(cls, **keywords: Any) -> None:
        """A subclass that changes the network may see further than its parent does."""
        super().__init_subclass__(**keywords)
        if {"build", "forward"} & set(vars(cls)) and "receptive_field" not in vars(cls):
            cls.receptive_field = SequenceModel.receptive_field  # type: ignore[method-assign]

    def logits(self, inputs: Inputs, state: State) -> tuple[mg.Tensor, State]:
        result = self(inputs, state)
        if not isinstance(result, tuple) or len(result) != 2:
            raise UserError(f"{type(self).__name__}.forward must return a pair: logits, state")
        check_logits(self, result[0], (*inputs.shape, self.V))
        return result

    def whole(self, text: Text) -> Batch:
        return pieces(text, *units(text))

    def log_probs(self, text: Text) -> np.ndarray:
        return self._score(text, *units(text))

    def estimate(self, text: Text) -> float:
        return -float(self._score(text, *cut_up(*units(text), ESTIMATE_PIECE)).mean())

    def _score(self, text: Text, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The log-probability of each token, reading each of the ranges afresh."""
        result, order = np.empty(len(text)), np.argsort(starts - stops, kind="stable")
        rows = max(min(len(order), self.positions_at_once() // SHORTEST_PIECE), 1)
        with self.scoring():
            for first in range(0, len(order) if len(text) else 0, rows):  # the longest first
                group = np.resize(order[first : first + rows], rows)  # the last is filled up
                self._score_rows(text, starts[group], stops[group], len(text), result)
        return result

    def _score_rows(
        self, text: Text, starts: np.ndarray, stops: np.ndarray, job: int, result: np.ndarray
    ) -> None:
        """Read rows as one batch, a piece at a time. `job` tokens are read in such batches."""
        state = None
        while True:
            time = self._piece_length(len(starts), job)
            shape = (len(starts), time)
            token_losses = self.for_job(self.token_losses, job / (len(starts) * time), shape)
            while 4 * np.count_nonzero(starts < stops) > len(starts):
                ends = np.minimum(starts + time, stops)
                batch = pieces(text, starts, ends, time)
                losses, state = token_losses(batch.inputs, batch.targets, state)
                positions = starts[:, None] + np.arange(time)
                result[batch.unpadded(positions)] = -batch.unpadded(losses.numpy())
                starts = ends
            going = np.flatnonzero(starts < stops)  # most rows have ended, so leave them out
            if not len(going):
                return
            state, starts, stops = _rows_of(state, going), starts[going], stops[going]
            job = int((stops - starts).sum())

    def _piece_length(self, rows: int, tokens: int) -> int:
        return max(min(self.positions_at_once() // rows, LONGEST_PIECE, -(-tokens // rows)), 1)

    # Token by token. The rows share one State, in a list of one. If only some of them start a
    # new line, their histories differ in length, and from then on the list has a State for each.

    def start(self) -> list[State]:
        return [None]

    def prefill(self, ids: np.ndarray) -> tuple[np.ndarray, list[State]]:
        if self.unit == "line":
            ids = ids[np.flatnonzero(ids == BOUNDARY)[-1] :]
        with self.scoring():
            log_probs, state = self._read_prefix(ids)
        return log_probs.numpy(), [state]

    def _read_prefix(self, ids: np.ndarray) -> tuple[mg.Tensor, State]:
        """In pieces, and only the tokens that can matter."""
        ids = ids[-(self.receptive_field() or len(ids)) :]
        state, time = None, self._piece_length(1, len(ids))
        whole = self.for_job(self.next_log_probs, len(ids) / time, (1, time))
        for piece in np.split(ids[None], range(time, len(ids), time), axis=1):
            read = whole if piece.size == time else mg.unfused()(self.next_log_probs)
            log_probs, state = read(piece.copy(), state)
        return log_probs, state

    def advance(self, state: list[State], ids: np.ndarray) -> tuple[np.ndarray, list[State]]:
        if self.unit == "line" and BOUNDARY in ids.tolist():
            state = self._restart(state, ids == BOUNDARY)
        if len(state) > 1:
            rows = [self.advance([own], ids[i : i + 1]) for i, own in enumerate(state)]
            return np.concatenate([row for row, _ in rows]), [own for _, (own,) in rows]
        log_probs, after = self.step_log_probs(ids[:, None], state[0])
        return log_probs, [after]

    def select(self, state: list[State], rows: np.ndarray) -> list[State]:
        return [_rows_of(state[0], rows)] if len(state) == 1 else [state[row] for row in rows]

    def _restart(self, state: list[State], fresh: np.ndarray) -> list[State]:
        if fresh.all():
            return self.start()
        rows = np.arange(len(fresh))[:, None]
        return [None if fresh[row] else self.select(state, row)[0] for row in rows]


def _rows_of(state: State, rows: np.ndarray) -> State:
    return map_state(lambda part: part[rows], state)
