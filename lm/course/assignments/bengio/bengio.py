"""Bengio's neural language model. README.md has its equation, and the shapes."""

from collections.abc import Iterable

import numpy as np

Array = np.ndarray

BOUNDARY = 0  # one token is both the start of a sentence, when read, and its end, when predicted


def count_parameters(V: int, d: int, H: int, n: int, direct: bool) -> int:
    """How many numbers the model learns. Without direct connections it has no A."""
    # BEGIN SOLUTION
    inputs = (n - 1) * d
    return V * d + inputs * H + H + H * V + V + (inputs * V if direct else 0)
    # END SOLUTION


def windows(sentence: list[int], n: int) -> tuple[Array, Array]:
    """A sentence's examples, as arrays of integers: histories (count, n - 1) and targets (count,).

    With n = 3, [5, 7] gives the histories [[0, 0], [0, 5], [5, 7]] and the targets [5, 7, 0].
    """
    # BEGIN SOLUTION
    padded = [BOUNDARY] * (n - 1) + sentence + [BOUNDARY]
    rows = np.array([padded[i : i + n] for i in range(len(sentence) + 1)])
    histories, targets = rows[:, :-1], rows[:, -1]
    # END SOLUTION
    return histories, targets


def embed_forward(M: Array, histories: Array) -> tuple[Array, tuple]:
    """x, (batch, (n - 1) d): row i joins the embeddings of histories[i], in the same order."""
    # BEGIN SOLUTION
    x = M[histories].reshape(len(histories), -1)
    # END SOLUTION
    return x, (M, histories)


def embed_backward(dout: Array, cache: tuple) -> Array:
    """The gradient with respect to M. A token may recur in a batch, and even in one history."""
    M, histories = cache
    # BEGIN SOLUTION
    dM = np.zeros_like(M)
    np.add.at(dM, histories, dout.reshape(*histories.shape, -1))
    # END SOLUTION
    return dM


def scores_forward(
    x: Array, T: Array, u: Array, W: Array, b: Array, A: Array
) -> tuple[Array, tuple]:
    """h = tanh(u + x T), and scores = b + x A + h W, which is (batch, V)."""
    # BEGIN SOLUTION
    h = np.tanh(u + x @ T)
    scores = b + x @ A + h @ W
    # END SOLUTION
    return scores, (x, T, W, A, h)


def scores_backward(dout: Array, cache: tuple) -> tuple[Array, ...]:
    """The gradients with respect to x, T, u, W, b and A."""
    x, T, W, A, h = cache
    # BEGIN SOLUTION
    da = (dout @ W.T) * (1 - h**2)  # with respect to the input of tanh
    dx = dout @ A.T + da @ T.T
    dT = x.T @ da
    du = da.sum(axis=0)
    dW = h.T @ dout
    db = dout.sum(axis=0)
    dA = x.T @ dout
    # END SOLUTION
    return dx, dT, du, dW, db, dA


def cross_entropy(scores: Array, targets: Array) -> tuple[float, Array]:
    """The mean of -log softmax(scores)[i, targets[i]], and its gradient. This is given."""
    log_p = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    is_target = targets[:, None] == np.arange(scores.shape[1])
    return -log_p[is_target].mean(), (np.exp(log_p) - is_target) / len(targets)


def model_loss(
    M: Array, T: Array, u: Array, W: Array, b: Array, A: Array, histories: Array, targets: Array
) -> tuple[float, tuple]:
    """The whole model's cross-entropy on a batch, and the gradient for each parameter."""
    # BEGIN SOLUTION
    x, embed_cache = embed_forward(M, histories)
    scores, scores_cache = scores_forward(x, T, u, W, b, A)
    loss, dscores = cross_entropy(scores, targets)
    dx, dT, du, dW, db, dA = scores_backward(dscores, scores_cache)
    dM = embed_backward(dx, embed_cache)
    # END SOLUTION
    return loss, (dM, dT, du, dW, db, dA)


def neighbours(M: Array, token: int, k: int) -> list[int]:
    """The k other tokens whose embeddings have the largest cosine with its own, nearest first."""
    # BEGIN SOLUTION
    unit = M / np.linalg.norm(M, axis=1, keepdims=True)
    return [int(i) for i in np.argsort(-unit @ unit[token]) if i != token][:k]
    # END SOLUTION


def train(params: list[Array], batches: Iterable[tuple], lr: float) -> list[Array]:
    """Train by gradient descent, and return the new params: [M, T, u, W, b, A].

    For each batch, which is (histories, targets), every parameter takes the step w = w - lr * dw.
    """
    # BEGIN SOLUTION
    for batch in batches:
        _, grads = model_loss(*params, *batch)
        params = [w - lr * dw for w, dw in zip(params, grads, strict=True)]
    return params
    # END SOLUTION
