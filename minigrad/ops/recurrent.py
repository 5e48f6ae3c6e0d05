"""Recurrent cells, and the layers that run them over a sequence.

A cell reads x (batch, n) and a state (batch, hidden). A layer reads x (batch, time, n).

A gated cell stacks its gates' weights: W is (gates, n, hidden), U (gates, hidden, hidden) and
b (gates, hidden), or None. Vectors are rows, so the equations' W x is written x @ W.
"""

from collections.abc import Callable
from typing import Any

from minigrad.backend import Array
from minigrad.core.fusion import composite
from minigrad.core.tensors import Tensor
from minigrad.core.traits import Cell, Traits
from minigrad.ops.activations import sigmoid, tanh
from minigrad.ops.layers import affine
from minigrad.ops.shapes import stack

State = list[Array]  # [h], or [h, c] in an LSTM


def _rnn(x: Array, h: Array, W: Array, U: Array, b: Array) -> State:
    return [tanh(affine(x, W, b) + h @ U)]


@Traits(title="rnn")
@composite
def rnn_cell(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """y = tanh(x @ W + h @ U + b)

    ∂L/∂x = d @ Wᵀ, where d = g · (1 − y²)
    ∂L/∂h = d @ Uᵀ, where d = g · (1 − y²)
    ∂L/∂W = xᵀ @ d, where d = g · (1 − y²)
    ∂L/∂U = hᵀ @ d, where d = g · (1 − y²)
    ∂L/∂b = Σ d, where d = g · (1 − y²)
    """
    _check_shapes(2, (), x, [h], W, U, b)
    return _rnn(x, h, W, U, b)[0]


@Traits(cell=Cell(rnn_cell, _rnn))
@composite
def rnn(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """`rnn_cell` over time. Returns h at every step: (batch, time, hidden)."""
    _check_shapes(3, (), x, [h], W, U, b)
    return _over_time(_rnn, x, [h], [W, U, b])[0]


def _gru(x: Array, h: Array, W: Any, U: Any, b: Any) -> State:
    (W_z, W_r, W_h), (U_z, U_r, U_h), (b_z, b_r, b_h) = W, U, [None] * 3 if b is None else b
    z = _named("z", sigmoid(affine(x, W_z, b_z) + h @ U_z))
    r = _named("r", sigmoid(affine(x, W_r, b_r) + h @ U_r))
    candidate = tanh(affine(x, W_h, b_h) + r * (h @ U_h))
    return [z * h + (1 - z) * candidate]


@Traits(title="gru")
@composite
def gru_cell(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """y = z · h + (1 − z) · tanh(x @ W_h + b_h + r · (h @ U_h)),
        where z, r = σ(x @ W_k + h @ U_k + b_k) for each gate k

    ∂L/∂x = d @ Wᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂h = g · z + d @ Uᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂W = xᵀ @ d, where d = g · ∂y/∂(each gate's input)
    ∂L/∂U = hᵀ @ d (times r, for U_h), where d = g · ∂y/∂(each gate's input)
    ∂L/∂b = Σ d, where d = g · ∂y/∂(each gate's input)
    """
    _check_shapes(2, (3,), x, [h], W, U, b)
    return _gru(x, h, W, U, b)[0]


@Traits(cell=Cell(gru_cell, _gru, gates="zrh"))
@composite
def gru(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """`gru_cell` over time. Returns h at every step: (batch, time, hidden)."""
    _check_shapes(3, (3,), x, [h], W, U, b)
    return _over_time(_gru, x, [h], _by_gate(W, U, b))[0]


def _lstm(x: Array, h: Array, c: Array, W: Any, U: Any, b: Any) -> State:
    (W_i, W_f, W_o, W_c), (U_i, U_f, U_o, U_c) = W, U
    b_i, b_f, b_o, b_c = [None] * 4 if b is None else b
    i = _named("i", sigmoid(affine(x, W_i, b_i) + h @ U_i))
    f = _named("f", sigmoid(affine(x, W_f, b_f) + h @ U_f))
    o = _named("o", sigmoid(affine(x, W_o, b_o) + h @ U_o))
    c = f * c + i * tanh(affine(x, W_c, b_c) + h @ U_c)
    return [o * tanh(c), c]


@Traits(title="lstm")
@composite
def lstm_cell(x: Array, h: Array, c: Array, W: Array, U: Array, b: Array = None) -> Array:
    """y = (o · tanh(c_new), c_new), where c_new = f · c + i · tanh(x @ W_c + h @ U_c + b_c),
        and i, f, o = σ(x @ W_k + h @ U_k + b_k) for each gate k

    ∂L/∂x = d @ Wᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂h = d @ Uᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂c = f · g · ∂y/∂c_new, where d = g · ∂y/∂(each gate's input)
    ∂L/∂W = xᵀ @ d, where d = g · ∂y/∂(each gate's input)
    ∂L/∂U = hᵀ @ d, where d = g · ∂y/∂(each gate's input)
    ∂L/∂b = Σ d, where d = g · ∂y/∂(each gate's input)

    Returns h and c stacked: (2, batch, hidden).
    """
    _check_shapes(2, (4,), x, [h, c], W, U, b)
    return stack(_lstm(x, h, c, W, U, b))


@Traits(cell=Cell(lstm_cell, _lstm, gates="ifoc"))
@composite
def lstm(x: Array, h: Array, c: Array, W: Array, U: Array, b: Array = None) -> Array:
    """`lstm_cell` over time. Returns h and c at every step: (2, batch, time, hidden)."""
    _check_shapes(3, (4,), x, [h, c], W, U, b)
    return stack(_over_time(_lstm, x, [h, c], _by_gate(W, U, b)))


def _over_time(step: Callable[..., State], x: Array, state: State, weights: list) -> State:
    """Each part of the state at every step: (batch, time, hidden)."""
    states = []
    for x_t in [x[:, t] for t in range(x.shape[1])]:
        state = step(x_t, *state, *weights)
        states.append(state)
    parts = zip("hc", zip(*states, strict=True), strict=False)
    return [_named(name, stack(part, axis=1)) for name, part in parts]


def _named(name: str, x: Array) -> Array:
    """Observers find a value by its name. A raw array has none."""
    return x.named(name) if isinstance(x, Tensor) else x


def _by_gate(*stacks: Array) -> list:
    """Each stack of weights as a list, so that it is taken apart once and not at every step."""
    return [None if weights is None else list(weights) for weights in stacks]


def _check_shapes(
    ndim: int, gates: tuple, x: Array, state: State, W: Array, U: Array, b: Array
) -> None:
    """Broadcasting would let some wrong shapes through."""
    if x.ndim != ndim or not x.size:
        axes = "(batch, time, channels)" if ndim == 3 else "(batch, channels)"
        raise ValueError(f"x must be {axes}, and not empty")
    hidden, each = U.shape[-1], f"each of the {gates[0] if gates else 1} gates needs"
    if W.shape != (*gates, x.shape[-1], hidden) or U.shape != (*gates, hidden, hidden):
        raise ValueError(f"{each} W (channels, hidden), U (hidden, hidden)")
    if b is not None and b.shape != (*gates, hidden):
        raise ValueError(f"{each} b (hidden,)")
    if any(part.shape != (len(x), hidden) for part in state):
        raise ValueError("the first state must be (batch, hidden)")
