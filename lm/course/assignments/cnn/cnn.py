"""Convolution and pooling. Read README.md first."""

from collections.abc import Iterable

import numpy as np

Array = np.ndarray


def conv1d_forward(x: Array, W: Array, b: Array, padding: int) -> tuple[Array, tuple]:
    """out[:, t] = b + sum over k of padded[:, t + k] W[k], for every t at which the window fits.

    x is (batch, time, in), W (width, in, out) and b (out,). `padded` is x with `padding` steps of
    zeros before it and none after, so with padding = width - 1, out[:, t] sees nothing after t.
    With no padding, the sequence 1, 2, 3, 4 and the filter 1, 0, -1 give -2, -2.
    """
    # BEGIN SOLUTION
    padded = np.pad(x, [(0, 0), (padding, 0), (0, 0)])
    steps = padded.shape[1] - len(W) + 1
    out = b + sum(padded[:, k : k + steps] @ W[k] for k in range(len(W)))
    # END SOLUTION
    return out, (x, W, padding)


def conv1d_backward(dout: Array, cache: tuple) -> tuple[Array, Array, Array]:
    """The gradients with respect to x (without its padding), W and b."""
    x, W, padding = cache
    # BEGIN SOLUTION
    padded, steps = np.pad(x, [(0, 0), (padding, 0), (0, 0)]), dout.shape[1]
    dpadded, dW = np.zeros_like(padded), np.zeros_like(W)
    for k in range(len(W)):
        dpadded[:, k : k + steps] += dout @ W[k].T
        dW[k] = np.tensordot(padded[:, k : k + steps], dout, axes=([0, 1], [0, 1]))
    dx = dpadded[:, padding:]
    db = dout.sum(axis=(0, 1))
    # END SOLUTION
    return dx, dW, db


def max_pool_forward(x: Array, width: int, stride: int) -> tuple[Array, tuple]:
    """out[:, i] = each channel's maximum over `width` steps of x, starting at step i * stride.

    out is (batch, windows, channels). A last window that doesn't fit is dropped.
    """
    # BEGIN SOLUTION
    starts = range(0, x.shape[1] - width + 1, stride)
    out = np.stack([x[:, t : t + width].max(axis=1) for t in starts], axis=1)
    # END SOLUTION
    return out, (x, width, stride)


def max_pool_backward(dout: Array, cache: tuple) -> Array:
    """The gradient with respect to x. If steps tie for a window's maximum, the first one wins."""
    x, width, stride = cache
    # BEGIN SOLUTION
    dx = np.zeros_like(x)
    for i in range(dout.shape[1]):
        window = slice(i * stride, i * stride + width)
        wins = x[:, window].argmax(axis=1, keepdims=True) == np.arange(width)[:, None]
        dx[:, window] += wins * dout[:, i, None]
    # END SOLUTION
    return dx


def avg_pool_forward(x: Array, width: int, stride: int) -> tuple[Array, tuple]:
    """Each channel's mean, over the same windows as in max_pool_forward."""
    # BEGIN SOLUTION
    starts = range(0, x.shape[1] - width + 1, stride)
    out = np.stack([x[:, t : t + width].mean(axis=1) for t in starts], axis=1)
    # END SOLUTION
    return out, (x, width, stride)


def avg_pool_backward(dout: Array, cache: tuple) -> Array:
    """The gradient with respect to x."""
    x, width, stride = cache
    # BEGIN SOLUTION
    dx = np.zeros_like(x)
    for i in range(dout.shape[1]):
        dx[:, i * stride : i * stride + width] += dout[:, i, None] / width
    # END SOLUTION
    return dx


def output_layer(z: Array, W: Array, b: Array, targets: Array) -> tuple[float, tuple]:
    """The mean cross-entropy of softmax(z W + b), and its gradients (dz, dW, db). This is given.

    z is (batch, features), W (features, V), b (V,) and targets (batch,).
    """
    scores = z @ W + b
    log_p = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    is_target = targets[:, None] == np.arange(len(b))
    dscores = (np.exp(log_p) - is_target) / len(targets)
    return -log_p[is_target].mean(), (dscores @ W.T, z.T @ dscores, dscores.sum(axis=0))


def model_loss(
    M: Array, C: Array, c: Array, W: Array, b: Array, histories: Array, targets: Array
) -> tuple[float, tuple]:
    """A language model's loss on a batch, and its gradient with respect to each parameter.

    x      = M[histories]                  the embeddings, (batch, time, d)
    h      = tanh(conv1d(x, C, c))         padded so that it is as long as x
    pooled = max_pool(h)                   with width 2 and stride 2
    z      = pooled.reshape(batch, -1)
    loss   = output_layer(z, W, b, targets)
    """
    # BEGIN SOLUTION
    a, conv_cache = conv1d_forward(M[histories], C, c, len(C) - 1)
    h = np.tanh(a)
    pooled, pool_cache = max_pool_forward(h, 2, 2)
    loss, (dz, dW, db) = output_layer(pooled.reshape(len(h), -1), W, b, targets)
    dh = max_pool_backward(dz.reshape(pooled.shape), pool_cache)
    dx, dC, dc = conv1d_backward(dh * (1 - h**2), conv_cache)
    dM = np.zeros_like(M)
    np.add.at(dM, histories, dx)
    # END SOLUTION
    return loss, (dM, dC, dc, dW, db)


def train(params: list[Array], batches: Iterable[tuple], lr: float) -> list[Array]:
    """Train by gradient descent, and return the new params: [M, C, c, W, b].

    For each batch, which is (histories, targets), every parameter takes the step w = w - lr * dw.
    """
    # BEGIN SOLUTION
    for batch in batches:
        _, grads = model_loss(*params, *batch)
        params = [w - lr * dw for w, dw in zip(params, grads, strict=True)]
    return params
    # END SOLUTION
