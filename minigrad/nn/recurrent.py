"""Recurrent cells; and stacked and bidirectional layers of them, for sequences of any lengths."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from minigrad import backend
from minigrad.core.creation import zeros
from minigrad.core.tensors import Tensor
from minigrad.nn.layers import Layer, uniform
from minigrad.ops.elementwise import where
from minigrad.ops.layers import dropout
from minigrad.ops.recurrent import gru, gru_cell, lstm, lstm_cell, rnn, rnn_cell
from minigrad.ops.shapes import concatenate, flip

State = tuple[Tensor, ...]  # (h,), or (h, c) for an LSTM; each is (batch, hidden)
INSIDE = ("layers[i].W", "layers[i].U", "layers[i].b")


def _checked_lengths(lengths: Any, x: Tensor) -> np.ndarray:
    lengths = backend.to_host(backend.raw(lengths))
    fits = lengths.shape == x.shape[:1] and lengths.dtype.kind in "iu"
    if not fits or ((lengths < 1) | (lengths > x.shape[1])).any():
        raise ValueError(
            f"x {x.shape} needs {len(x)} lengths, whole numbers from 1 to {x.shape[1]}: {lengths}"
        )
    return lengths.astype(np.intp)


def reverse(x: Tensor, lengths: Any = None) -> Tensor:
    """Reverse each sequence of x (batch, time, ...) within its length. Padding stays behind."""
    if lengths is None:
        return flip(x, axis=1)
    last, (batch, time) = _checked_lengths(lengths, x)[:, None] - 1, x.shape[:2]
    t = np.arange(time)
    rows = np.arange(batch)[:, None] * time + np.where(t <= last, last - t, t)
    return x.reshape(batch * time, *x.shape[2:])[rows]


class Cell(Layer):
    """The weights of one layer in one direction. Calling it takes one step, on x (batch, n_in)."""

    uses = ("W", "U", "b")
    gates: ClassVar[tuple[int, ...]]
    parts: ClassVar[int] = 1  # of the state
    op: ClassVar[Any]  # the op that repeats its step over a sequence
    weight_dropout = 0.0  # on U, in `over_time`

    def __init__(self, n_in: int, hidden: int, bias: bool = True) -> None:
        self.W = uniform((*self.gates, n_in, hidden), hidden)
        self.U = uniform((*self.gates, hidden, hidden), hidden)
        self.b = uniform((*self.gates, hidden), hidden) if bias else None

    def over_time(self, x: Tensor, state: State | None = None) -> State:
        """Each part of the state, at every step of x (batch, time, n_in)."""
        U = dropout(self.U, self.weight_dropout, self.training)  # one mask for all rows and steps
        out = self.op(x, *self._state(x, state), self.W, U, self.b)
        return (out,) if self.parts == 1 else tuple(out)

    def _state(self, x: Tensor, state: Any) -> State:
        """The state that was given, or zeros."""
        if state is None:
            start = zeros(len(x), self.U.shape[-1], dtype=self.U.dtype, device=self.U.device)
            return (start,) * self.parts
        if not isinstance(state, tuple | list) or len(state) != self.parts:
            raise ValueError(f"{self.op.name}: a layer's state is (h,), or (h, c) in an LSTM")
        return tuple(state)


class RNNCell(Cell):
    """`h = cell(x, h)`. See `rnn_cell`."""

    op, gates, uses = rnn, (), Cell.uses

    def forward(self, x: Tensor, h: Tensor | None = None) -> Tensor:
        return rnn_cell(x, self._state(x, None)[0] if h is None else h, self.W, self.U, self.b)


class GRUCell(Cell):
    """`h = cell(x, h)`. See `gru_cell`."""

    op, gates, uses = gru, (3,), Cell.uses

    def forward(self, x: Tensor, h: Tensor | None = None) -> Tensor:
        return gru_cell(x, self._state(x, None)[0] if h is None else h, self.W, self.U, self.b)


class LSTMCell(Cell):
    """`h, c = cell(x, (h, c))`. See `lstm_cell`."""

    op, gates, parts, uses = lstm, (4,), 2, Cell.uses

    def forward(self, x: Tensor, state: State | None = None) -> State:
        return tuple(lstm_cell(x, *self._state(x, state), self.W, self.U, self.b))


class Recurrent(Layer):
    """`outputs, state = layer(x, state=None, lengths=None)`

    x is (batch, time, n_in). The outputs are the top layer's h at every step: (batch, time,
    hidden), twice as wide when bidirectional, and zero past each sequence's length. The state
    lists a State for each layer and direction; pass it back to read on.

    `hidden` may list a size for each layer, in place of `layers`. Dropout falls between the
    layers; with `locked_dropout`, a sequence loses the same units at every step. `weight_dropout`
    falls on each U, the weights from h to h (DropConnect, as Merity et al., 2018, use it).
    """

    cell: ClassVar[type[Cell]]

    def __init__(
        self,
        n_in: int,
        hidden: int | Sequence[int],
        layers: int = 1,
        bias: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        locked_dropout: bool = False,
        weight_dropout: float = 0.0,
    ) -> None:
        sizes = list(hidden) if isinstance(hidden, Sequence) else [hidden] * layers
        if not sizes or layers not in (1, len(sizes)):
            raise ValueError(
                f"{type(self).__name__} needs at least 1 layer and a size for each, "
                f"not layers={layers} and hidden={hidden}"
            )
        self.dropout, self.directions = dropout, 2 if bidirectional else 1
        self.shared_axis = 1 if locked_dropout else None
        widths = [n_in] + [size * self.directions for size in sizes[:-1]]
        self.layers = [
            self.cell(width, size, bias)
            for width, size in zip(widths, sizes, strict=True)
            for _ in range(self.directions)
        ]
        for layer in self.layers:
            layer.weight_dropout = weight_dropout

    def forward(
        self, x: Tensor, state: list[State] | None = None, lengths: Any = None
    ) -> tuple[Tensor, list[State]]:
        name = self.cell.op.name
        if x.ndim != 3:
            raise ValueError(f"{name}: x must be (batch, time, channels), not {x.shape}")
        if state is not None and not (isinstance(state, list) and len(state) == len(self.layers)):
            raise ValueError(f"{name}: the state is a list of {len(self.layers)} tuples")
        ends: Any = (slice(None), -1)
        if lengths is not None:
            lengths = _checked_lengths(lengths, x)
            ends = (np.arange(len(x)), lengths - 1)
            real = (np.arange(x.shape[1]) < lengths[:, None])[..., None]
            x = where(real, x, 0)  # padding may hold anything, even NaN
        last: list[State] = []

        def read(x: Tensor) -> Tensor:
            """Run the next layer. Padding comes after a sequence, so it changes nothing in it."""
            i = len(last)
            steps = self.layers[i].over_time(x, None if state is None else state[i])
            last.append(tuple([values[ends] for values in steps]))
            return steps[0]

        while len(last) < len(self.layers):
            if last:
                x = dropout(x, self.dropout, self.training, self.shared_axis)
            if self.directions == 1:
                x = read(x)
            else:
                x = concatenate([read(x), reverse(read(reverse(x, lengths)), lengths)], axis=-1)
        return (x if lengths is None else x * real), last


class RNN(Recurrent):
    """h ← tanh(W x + U h + b)"""

    cell, uses = RNNCell, INSIDE


class GRU(Recurrent):
    """The gated recurrent unit. The weights are stacked as z, r, candidate."""

    cell, uses = GRUCell, INSIDE


class LSTM(Recurrent):
    """Long short-term memory. The weights are stacked as input, forget, output, candidate."""

    cell, uses = LSTMCell, INSIDE
