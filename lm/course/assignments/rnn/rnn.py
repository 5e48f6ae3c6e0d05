"""A GRU, and backpropagation through time. Read README.md first."""

from collections.abc import Iterable

import numpy as np

Array = np.ndarray


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), in a form that can't overflow. This is given."""
    return (1 + np.tanh(x / 2)) / 2


def rnn_cell_forward(x: Array, h: Array, W: Array, U: Array, b: Array) -> tuple[Array, tuple]:
    """out = tanh(x W + h U + b), the next state. W is (n, H), U (H, H) and b (H,)."""
    # BEGIN SOLUTION
    out = np.tanh(x @ W + h @ U + b)
    # END SOLUTION
    return out, (x, h, W, U, out)


def rnn_cell_backward(dout: Array, cache: tuple) -> tuple[Array, ...]:
    """The gradients with respect to x, h, W, U and b."""
    x, h, W, U, out = cache
    # BEGIN SOLUTION
    da = dout * (1 - out**2)  # with respect to the input of tanh
    dx = da @ W.T
    dh = da @ U.T
    dW = x.T @ da
    dU = h.T @ da
    db = da.sum(axis=0)
    # END SOLUTION
    return dx, dh, dW, dU, db


def gru_cell_forward(x: Array, h: Array, W: Array, U: Array, b: Array) -> tuple[Array, tuple]:
    """One step of a GRU. W is (3, n, H), U (3, H, H) and b (3, H).

    z   = sigmoid(x W[0] + h U[0] + b[0])          the update gate
    r   = sigmoid(x W[1] + h U[1] + b[1])          the reset gate
    c   = tanh(x W[2] + r * (h U[2]) + b[2])       the candidate
    out = z * h + (1 - z) * c                      the next state
    """
    # BEGIN SOLUTION
    z = sigmoid(x @ W[0] + h @ U[0] + b[0])
    r = sigmoid(x @ W[1] + h @ U[1] + b[1])
    c = np.tanh(x @ W[2] + r * (h @ U[2]) + b[2])
    out = z * h + (1 - z) * c
    # END SOLUTION
    return out, (x, h, W, U, z, r, c)


def gru_cell_backward(dout: Array, cache: tuple) -> tuple[Array, ...]:
    """The gradients with respect to x, h, W, U and b.

    First find those with respect to the inputs of the tanh and of the two sigmoids.
    """
    x, h, W, U, z, r, c = cache
    # BEGIN SOLUTION
    da_c = dout * (1 - z) * (1 - c**2)
    da_z = dout * (h - c) * z * (1 - z)
    da_r = da_c * (h @ U[2]) * r * (1 - r)
    dx = da_z @ W[0].T + da_r @ W[1].T + da_c @ W[2].T
    dh = dout * z + da_z @ U[0].T + da_r @ U[1].T + (da_c * r) @ U[2].T
    dW = np.stack([x.T @ da_z, x.T @ da_r, x.T @ da_c])
    dU = np.stack([h.T @ da_z, h.T @ da_r, h.T @ (da_c * r)])
    db = np.stack([da_z, da_r, da_c]).sum(axis=1)
    # END SOLUTION
    return dx, dh, dW, dU, db


def gru_forward(xs: Array, h0: Array, W: Array, U: Array, b: Array) -> tuple[Array, list]:
    """Run the cell over xs, (batch, time, n), from the state h0, with the same W, U and b.

    hs, (batch, time, H), holds the state after each step, so h0 is not in it. `caches` is a list
    of the cell's cache at each step, in order.
    """
    # BEGIN SOLUTION
    h, states, caches = h0, [], []
    for t in range(xs.shape[1]):
        h, cache = gru_cell_forward(xs[:, t], h, W, U, b)
        states.append(h)
        caches.append(cache)
    hs = np.stack(states, axis=1)
    # END SOLUTION
    return hs, caches


def gru_backward(dout: Array, caches: list) -> tuple[Array, ...]:
    """Backpropagation through time: the gradients with respect to xs, h0, W, U and b.

    dout is (batch, time, H). Each state is an output, and the next step reads it too.
    """
    # BEGIN SOLUTION
    dh0, steps = np.zeros_like(dout[:, 0]), []
    for t in reversed(range(len(caches))):
        dx, dh0, *shared = gru_cell_backward(dout[:, t] + dh0, caches[t])
        steps.append((dx, *shared))
    dx_steps, *shared_steps = zip(*steps, strict=True)
    dxs = np.stack(dx_steps[::-1], axis=1)
    dW, dU, db = (np.sum(each, axis=0) for each in shared_steps)
    # END SOLUTION
    return dxs, dh0, dW, dU, db


def output_layer(hs: Array, W_out: Array, b_out: Array, targets: Array) -> tuple[float, tuple]:
    """The mean cross-entropy of softmax(hs W_out + b_out), and (dhs, dW_out, db_out).

    hs is (batch, time, H), W_out (H, V), b_out (V,) and targets (batch, time). This is given.
    """
    scores = hs @ W_out + b_out
    log_p = scores - np.logaddexp.reduce(scores, axis=2, keepdims=True)
    is_target = targets[:, :, None] == np.arange(len(b_out))
    dscores = (np.exp(log_p) - is_target) / targets.size
    dW_out = np.tensordot(hs, dscores, axes=([0, 1], [0, 1]))
    return -log_p[is_target].mean(), (dscores @ W_out.T, dW_out, dscores.sum(axis=(0, 1)))


def model_loss(
    M: Array, W: Array, U: Array, b: Array, W_out: Array, b_out: Array, ids: Array
) -> tuple[float, tuple]:
    """A language model's loss on ids, (batch, time + 1), and the gradient for each parameter.

    Row i of M, (V, n), is the embedding of token i. The GRU starts from a state of zeros and reads
    the embeddings of all the tokens but the last. Each state predicts the next token.
    """
    # BEGIN SOLUTION
    inputs, targets = ids[:, :-1], ids[:, 1:]
    hs, caches = gru_forward(M[inputs], np.zeros((len(ids), len(W_out))), W, U, b)
    loss, (dhs, dW_out, db_out) = output_layer(hs, W_out, b_out, targets)
    dxs, _, dW, dU, db = gru_backward(dhs, caches)
    dM = np.zeros_like(M)
    np.add.at(dM, inputs, dxs)
    # END SOLUTION
    return loss, (dM, dW, dU, db, dW_out, db_out)


def train(params: list[Array], batches: Iterable[Array], lr: float, max_norm: float) -> list[Array]:
    """Train by gradient descent, and return the new params: [M, W, U, b, W_out, b_out].

    Each batch is an array of ids. Gradients through time can explode, so clip them: if the
    Euclidean norm of all their elements together is above max_norm, scale them all down to that
    norm. Then every parameter takes the step w = w - lr * dw.
    """
    # BEGIN SOLUTION
    for ids in batches:
        _, grads = model_loss(*params, ids)  # type: ignore[call-arg]
        norm = np.sqrt(sum((dw**2).sum() for dw in grads))
        scale = max_norm / max(norm, max_norm)
        params = [w - lr * scale * dw for w, dw in zip(params, grads, strict=True)]
    return params
    # END SOLUTION
