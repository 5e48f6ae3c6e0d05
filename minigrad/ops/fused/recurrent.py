"""Recurrent layers: each reads x (batch, time, n) from a first state (batch, hidden).

A gated cell stacks its gates' weights: W is (gates, n, hidden), U (gates, hidden, hidden) and
b (gates, hidden), or None. Vectors are rows, so the equations' W x is written x @ W.
"""

from contextlib import nullcontext
from typing import Any

from minigrad.backend import Array, routines, threads
from minigrad.core.fusion import Backward, fused
from minigrad.ops.activations import sigmoid, tanh
from minigrad.ops.fused import cells
from minigrad.ops.layers import affine
from minigrad.ops.shapes import stack

PIECES = 6  # of the sequence, at most: one thread loops through one while another serves the next


def _steps(x: Array) -> list[Array]:
    return [x[:, t] for t in range(x.shape[1])]


def _biases(b: Array, gates: int) -> Any:
    return [None] * gates if b is None else b


@fused
def rnn(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """h ← tanh(W x + U h + b). Returns h at every step: (batch, time, hidden)."""
    hs = []
    for x_t in _steps(x):
        h = tanh(affine(x_t, W, b) + h @ U)
        hs.append(h)
    return stack(hs, axis=1)


@fused
def gru(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """h ← z h + (1 - z) tanh(W x + r U h + b). Returns h at every step: (batch, time, hidden)."""
    (W_z, W_r, W_h), (U_z, U_r, U_h), (b_z, b_r, b_h) = W, U, _biases(b, 3)
    hs = []
    for x_t in _steps(x):
        z = sigmoid(affine(x_t, W_z, b_z) + h @ U_z)
        r = sigmoid(affine(x_t, W_r, b_r) + h @ U_r)
        candidate = tanh(affine(x_t, W_h, b_h) + r * (h @ U_h))
        h = z * h + (1 - z) * candidate
        hs.append(h)
    return stack(hs, axis=1)


@fused
def lstm(x: Array, h: Array, c: Array, W: Array, U: Array, b: Array = None) -> Array:
    """c ← f c + i tanh(W x + U h + b), h ← o tanh(c). Returns both: (2, batch, time, hidden)."""
    (W_i, W_f, W_o, W_c), (U_i, U_f, U_o, U_c), (b_i, b_f, b_o, b_c) = W, U, _biases(b, 4)
    hs, cs = [], []
    for x_t in _steps(x):
        i = sigmoid(affine(x_t, W_i, b_i) + h @ U_i)
        f = sigmoid(affine(x_t, W_f, b_f) + h @ U_f)
        o = sigmoid(affine(x_t, W_o, b_o) + h @ U_o)
        c = f * c + i * tanh(affine(x_t, W_c, b_c) + h @ U_c)
        h = o * tanh(c)
        hs.append(h)
        cs.append(c)
    return stack([stack(hs, axis=1), stack(cs, axis=1)])


@rnn.kernel
def _(x: Array, h: Array, W: Array, U: Array, b: Array) -> tuple[Array, Backward]:
    out, backward = _time_loop(cells.RNN, 1, x, [h], W[None], U[None], b if b is None else b[None])

    def unstacked(grad: Array) -> list[Array]:
        d_x, d_h, d_W, d_U, d_b = backward(grad[None])
        return [d_x, d_h, d_W[0], d_U[0], d_b[0]]

    return out[0], unstacked


@gru.kernel
def _(x: Array, h: Array, W: Array, U: Array, b: Array) -> tuple[Array, Backward]:
    out, backward = _time_loop(cells.GRU, 3, x, [h], W, U, b)
    return out[0], lambda grad: backward(grad[None])


@lstm.kernel
def _(x: Array, h: Array, c: Array, W: Array, U: Array, b: Array) -> tuple[Array, Backward]:
    return _time_loop(cells.LSTM, 4, x, [h, c], W, U, b)


def _time_loop(
    cell: cells.Cell, count: int, x: Array, first: list[Array], W: Array, U: Array, b: Array
) -> tuple[Array, Backward]:
    """The kernel of a cell with `count` gates. Its result is (states, batch, time, hidden).

    Only U h has to wait for the step before. So W x is one large product ahead of the loop, and
    the weights' gradients are large products behind it. Time comes first in memory:

        gates    (time, slots, batch, hidden)
        states   (h or h and c, time + 1, batch, hidden)
        d_Wx, d_Uh   (gates, time, batch, hidden)
    """
    _check_shapes(count, x, first, W, U, b)
    device, dtype = routines(x), x.dtype
    (batch, time, n), hidden = x.shape, U.shape[-1]
    inputs = device.packed(x.swapaxes(0, 1))
    gates = device.empty((time, cell.slots, batch, hidden), dtype)
    states = device.empty((len(first), time + 1, batch, hidden), dtype)
    for i, state in enumerate(first):
        states[i, 0] = state
    pieces = device.split(time, time * batch * (W.size + U.size), PIECES)
    # Where there is no work to share, BLAS is left as it is: sampling comes here for every token.
    sharing = nullcontext() if time * batch * U.size < 1 << 18 else threads.serial_blas

    def project(piece: slice) -> None:
        Wx = device.matmul(inputs[piece].reshape(-1, n), W).reshape(count, -1, batch, hidden)
        device.xp.add(Wx.swapaxes(0, 1), 0 if b is None else b[:, None], gates[piece, :count])

    with sharing:
        ahead = [threads.Task(project, piece, alone=not piece.start) for piece in pieces]
        for piece, projection in zip(pieces, ahead, strict=True):
            projection.result()
            device.loop_forward(cell.forward, gates[piece], _with_end(states, piece), U)

    def backward(grad: Array) -> list[Array]:
        d_out, U_T = grad.swapaxes(1, 2), device.packed(U.swapaxes(1, 2))
        d_state = device.xp.zeros((len(first), batch, hidden), dtype)
        d_inputs = device.empty(inputs.shape, dtype)

        def through_W(job: tuple[slice, Array]) -> list[Array]:
            piece, d_Wx = job[0], job[1].reshape(count, -1, hidden)
            d_rows = d_inputs[piece].reshape(1, -1, n)
            by_gate = device.matmul(d_Wx, W.swapaxes(1, 2), d_rows if count == 1 else None)
            if count > 1:
                device.sum_rows(by_gate.reshape(count, -1), d_rows.reshape(-1))
            return [device.matmul(inputs[piece].reshape(-1, n).T, d_Wx), device.sum_rows(d_Wx)]

        def through_U(job: tuple[slice, Array]) -> list[Array]:
            hs, d_Uh = states[0, job[0]].reshape(-1, hidden), job[1].reshape(count, -1, hidden)
            return [device.matmul(hs.T, d_Uh)]

        behind = []
        with sharing:
            for piece in reversed(pieces):
                shape = (count, piece.stop - piece.start, batch, hidden)
                d_Wx = device.empty(shape, dtype)
                d_Uh = d_Wx if cell.same_gradients else device.empty(shape, dtype)
                saved = (gates[piece], _with_end(states, piece), U_T)
                device.loop_backward(cell.backward, *saved, d_out[:, piece], d_state, d_Wx, d_Uh)
                behind.append(threads.Task(through_W, (piece, d_Wx), len(pieces) == 1))
                behind.append(threads.Task(through_U, (piece, d_Uh), len(pieces) == 1))
            results = threads.finish(behind)
        (d_W, d_b), (d_U,) = threads.summed(results[::2]), threads.summed(results[1::2])
        return [d_inputs.swapaxes(0, 1), *d_state, d_W, d_U, d_b]

    return states[:, 1:].swapaxes(1, 2), backward


def _with_end(states: Array, piece: slice) -> Array:
    return states[:, piece.start : piece.stop + 1]


def _check_shapes(count: int, x: Array, first: list[Array], W: Array, U: Array, b: Array) -> None:
    if x.ndim != 3 or not x.size:
        raise ValueError("x must be (batch, time, channels), and not empty")
    hidden = U.shape[-1]
    if W.shape != (count, x.shape[2], hidden) or U.shape != (count, hidden, hidden):
        raise ValueError(
            f"each of the {count} gates needs W (channels, hidden), U (hidden, hidden)"
        )
    if b is not None and b.shape != (count, hidden):
        raise ValueError(f"each of the {count} gates needs b (hidden,)")
    if any(state.shape != (len(x), hidden) for state in first):
        raise ValueError("the first state must be (batch, hidden)")
