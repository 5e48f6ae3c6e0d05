"""Recurrent layers: each reads x (batch, time, n) from a first state (batch, hidden).

A gated cell stacks its gates' weights: W is (gates, n, hidden), U (gates, hidden, hidden) and
b (gates, hidden), or None. Vectors are rows, so the equations' W x is written x @ W. The formulas
in the docstrings are those of one step.
"""

from typing import Any

from minigrad.backend import Array
from minigrad.core.fusion import composite
from minigrad.ops.activations import sigmoid, tanh
from minigrad.ops.layers import affine
from minigrad.ops.shapes import stack


@composite
def rnn(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """y = tanh(x @ W + h @ U + b)

    ∂L/∂x = d @ Wᵀ, where d = g · (1 − y²)
    ∂L/∂h = d @ Uᵀ, where d = g · (1 − y²)
    ∂L/∂W = xᵀ @ d, where d = g · (1 − y²)
    ∂L/∂U = hᵀ @ d, where d = g · (1 − y²)
    ∂L/∂b = Σ d, where d = g · (1 − y²)

    Returns h at every step: (batch, time, hidden).
    """
    _check_shapes((), x, [h], W, U, b)
    hs = []
    for x_t in _steps(x):
        h = tanh(affine(x_t, W, b) + h @ U)
        hs.append(h)
    return stack(hs, axis=1)


@composite
def gru(x: Array, h: Array, W: Array, U: Array, b: Array = None) -> Array:
    """y = z · h + (1 − z) · tanh(x @ W_h + b_h + r · (h @ U_h)),
        where z, r = σ(x @ W_k + h @ U_k + b_k) for each gate k

    ∂L/∂x = d @ Wᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂h = g · z + d @ Uᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂W = xᵀ @ d, where d = g · ∂y/∂(each gate's input)
    ∂L/∂U = hᵀ @ d (times r, for U_h), where d = g · ∂y/∂(each gate's input)
    ∂L/∂b = Σ d, where d = g · ∂y/∂(each gate's input)

    Returns h at every step: (batch, time, hidden).
    """
    _check_shapes((3,), x, [h], W, U, b)
    (W_z, W_r, W_h), (U_z, U_r, U_h), (b_z, b_r, b_h) = W, U, _biases(b, 3)
    hs = []
    for x_t in _steps(x):
        z = sigmoid(affine(x_t, W_z, b_z) + h @ U_z)
        r = sigmoid(affine(x_t, W_r, b_r) + h @ U_r)
        candidate = tanh(affine(x_t, W_h, b_h) + r * (h @ U_h))
        h = z * h + (1 - z) * candidate
        hs.append(h)
    return stack(hs, axis=1)


@composite
def lstm(x: Array, h: Array, c: Array, W: Array, U: Array, b: Array = None) -> Array:
    """y = (o · tanh(c_new), c_new), where c_new = f · c + i · tanh(x @ W_c + h @ U_c + b_c),
        and i, f, o = σ(x @ W_k + h @ U_k + b_k) for each gate k

    ∂L/∂x = d @ Wᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂h = d @ Uᵀ, where d = g · ∂y/∂(each gate's input)
    ∂L/∂c = f · g · ∂y/∂c_new, where d = g · ∂y/∂(each gate's input)
    ∂L/∂W = xᵀ @ d, where d = g · ∂y/∂(each gate's input)
    ∂L/∂U = hᵀ @ d, where d = g · ∂y/∂(each gate's input)
    ∂L/∂b = Σ d, where d = g · ∂y/∂(each gate's input)

    Returns h and c at every step: (2, batch, time, hidden).
    """
    _check_shapes((4,), x, [h, c], W, U, b)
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


def _steps(x: Array) -> list[Array]:
    return [x[:, t] for t in range(x.shape[1])]


def _biases(b: Array, gates: int) -> Any:
    return [None] * gates if b is None else b


def _check_shapes(gates: tuple, x: Array, state: list, W: Array, U: Array, b: Array) -> None:
    """Broadcasting would let some wrong shapes through."""
    if x.ndim != 3 or not x.size:
        raise ValueError("x must be (batch, time, channels), and not empty")
    hidden, each = U.shape[-1], f"each of the {gates[0] if gates else 1} gates needs"
    if W.shape != (*gates, x.shape[2], hidden) or U.shape != (*gates, hidden, hidden):
        raise ValueError(f"{each} W (channels, hidden), U (hidden, hidden)")
    if b is not None and b.shape != (*gates, hidden):
        raise ValueError(f"{each} b (hidden,)")
    if any(part.shape != (len(x), hidden) for part in state):
        raise ValueError("the first state must be (batch, hidden)")
