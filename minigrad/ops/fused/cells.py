"""One step of each recurrent cell and its derivative, in place, for the fused time loop.

The equations themselves are in `ops/fused/recurrent.py`. Here every argument is a stack of
(batch, hidden) arrays, and every line works element by element: NumPy runs these functions as
they stand, and the GPU backend writes them out as CUDA.

forward(gates, Uh, old, new)
    `gates` arrives holding W x + b, and leaves holding what the derivative needs.
backward(gates, old, new, d_state, d_Wx, d_Uh)
    `d_state` arrives as the gradient of the new state, and leaves as that of the old one, except
    for what flows through U h. `d_Wx` and `d_Uh` receive the gradients of W x + b and of U h.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigrad.backend import Array

# NumPy converts a Python number anew on every call, which is felt in arrays this small.
HALF, ONE = np.array(0.5, np.float32), np.array(1, np.float32)


class Cell(NamedTuple):
    forward: Callable[..., None]
    backward: Callable[..., None]
    slots: int  # arrays in `gates`: one for each gate, and any more that the derivative needs
    same_gradients: bool  # W x and U h are simply added, so d_Wx and d_Uh can be one array


def _sigmoid(x: Array) -> None:
    """σ(x) = (1 + tanh(x / 2)) / 2, which is faster than the form with exp and can't overflow."""
    x *= HALF
    np.tanh(x, x)
    x *= HALF
    x += HALF


def rnn_forward(gates: Array, Uh: Array, old: Array, new: Array) -> None:
    Uh += gates
    np.tanh(Uh, new)


def rnn_backward(
    gates: Array, old: Array, new: Array, d_state: Array, d_Wx: Array, d_Uh: Array
) -> None:
    np.multiply(d_state, ONE - new * new, d_Wx)
    d_state[...] = 0


def gru_forward(gates: Array, Uh: Array, old: Array, new: Array) -> None:
    z_and_r, candidate, reset_Uh, h = gates[:2], gates[2], gates[3], new[0]
    z_and_r += Uh[:2]
    _sigmoid(z_and_r)
    np.multiply(gates[1], Uh[2], reset_Uh)
    candidate += reset_Uh
    np.tanh(candidate, candidate)
    np.subtract(old[0], candidate, h)  # h = candidate + z (old h - candidate)
    h *= gates[0]
    h += candidate


def gru_backward(
    gates: Array, old: Array, new: Array, d_state: Array, d_Wx: Array, d_Uh: Array
) -> None:
    z, r, candidate, reset_Uh, d_h = gates[0], gates[1], gates[2], gates[3], d_state[0]
    d_candidate = d_h * (ONE - z)
    d_h *= z
    np.multiply(
        d_candidate, new[0] - candidate, d_Wx[0]
    )  # z (old h - candidate) is that difference
    np.multiply(d_candidate, ONE - candidate * candidate, d_Wx[2])
    np.multiply(d_Wx[2], r, d_Uh[2])
    np.multiply(d_Wx[2] - d_Uh[2], reset_Uh, d_Wx[1])
    d_Uh[:2] = d_Wx[:2]


def lstm_forward(gates: Array, Uh: Array, old: Array, new: Array) -> None:
    i, f, o, candidate, tanh_c, c = gates[0], gates[1], gates[2], gates[3], gates[4], new[1]
    np.add(gates[:4], Uh, gates[:4])
    _sigmoid(gates[:3])
    np.tanh(candidate, candidate)
    np.multiply(f, old[1], c)
    c += i * candidate
    np.tanh(c, tanh_c)
    np.multiply(o, tanh_c, new[0])


def lstm_backward(
    gates: Array, old: Array, new: Array, d_state: Array, d_Wx: Array, d_Uh: Array
) -> None:
    i, f, o, candidate, tanh_c = gates[0], gates[1], gates[2], gates[3], gates[4]
    d_h, d_c, shut = d_state[0], d_state[1], ONE - gates[:3]  # σ' = σ (1 - σ)
    d_c += d_h * (o - new[0] * tanh_c)  # o (1 - tanh² c)
    np.multiply(d_h * new[0], shut[2], d_Wx[2])
    d_candidate = d_c * i
    scaled = d_candidate * candidate
    np.multiply(scaled, shut[0], d_Wx[0])
    np.subtract(d_candidate, scaled * candidate, d_Wx[3])
    d_c *= f
    np.multiply(d_c * old[1], shut[1], d_Wx[1])
    d_h[...] = 0


RNN = Cell(rnn_forward, rnn_backward, slots=1, same_gradients=True)
GRU = Cell(gru_forward, gru_backward, slots=4, same_gradients=False)
LSTM = Cell(lstm_forward, lstm_backward, slots=5, same_gradients=True)
