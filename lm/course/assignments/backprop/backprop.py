"""Derivatives, and a tiny engine. Read README.md first."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Array = np.ndarray


def affine_forward(x: Array, W: Array, b: Array) -> tuple[Array, tuple]:
    """out = x W + b, where x is (batch, n), W (n, m), b (m,) and out (batch, m)."""
    # BEGIN SOLUTION
    out = x @ W + b
    # END SOLUTION
    return out, (x, W)


def affine_backward(dout: Array, cache: tuple) -> tuple[Array, Array, Array]:
    """The gradients with respect to x, W and b."""
    x, W = cache
    # BEGIN SOLUTION
    dx = dout @ W.T
    dW = x.T @ dout
    db = dout.sum(axis=0)
    # END SOLUTION
    return dx, dW, db


def tanh_forward(x: Array) -> tuple[Array, Array]:
    """out = tanh(x), element by element. You may use np.tanh."""
    # BEGIN SOLUTION
    out = np.tanh(x)
    # END SOLUTION
    return out, out


def tanh_backward(dout: Array, cache: Array) -> Array:
    """The gradient with respect to x. Write the derivative in terms of out."""
    out = cache
    # BEGIN SOLUTION
    dx = dout * (1 - out**2)
    # END SOLUTION
    return dx


def sigmoid_forward(x: Array) -> tuple[Array, Array]:
    """out = 1 / (1 + exp(-x)), element by element. It must be finite for x = -1000 and 1000."""
    # BEGIN SOLUTION
    out = (1 + np.tanh(x / 2)) / 2  # the same function, with no exp to overflow
    # END SOLUTION
    return out, out


def sigmoid_backward(dout: Array, cache: Array) -> Array:
    """The gradient with respect to x. Write the derivative in terms of out."""
    out = cache
    # BEGIN SOLUTION
    dx = dout * out * (1 - out)
    # END SOLUTION
    return dx


def softmax_forward(x: Array) -> tuple[Array, Array]:
    """out[i, j] = exp(x[i, j]) / sum over k of exp(x[i, k]), where x is (batch, V).

    It must work for scores as large as 1000, though exp(1000) overflows.
    """
    # BEGIN SOLUTION
    e = np.exp(x - x.max(axis=1, keepdims=True))
    out = e / e.sum(axis=1, keepdims=True)
    # END SOLUTION
    return out, out


def softmax_backward(dout: Array, cache: Array) -> Array:
    """The gradient with respect to x. Each x[i, j] affects the whole of row i of out."""
    out = cache
    # BEGIN SOLUTION
    dx = out * (dout - (dout * out).sum(axis=1, keepdims=True))
    # END SOLUTION
    return dx


def cross_entropy(scores: Array, targets: Array) -> tuple[float, Array]:
    """loss = the mean over i of -log softmax(scores)[i, targets[i]], and its gradient dscores.

    scores is (batch, V), and targets (batch,) holds integers. The loss must stay finite even where
    a target's probability rounds to 0.
    """
    # BEGIN SOLUTION
    rows = np.arange(len(targets))
    shifted = scores - scores.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    loss = -log_p[rows, targets].mean()
    dscores = np.exp(log_p)
    dscores[rows, targets] -= 1
    dscores /= len(targets)
    # END SOLUTION
    return loss, dscores


class Node:
    """A value in a computation graph. This class is given.

    value      an array
    inputs     the nodes that it was computed from. A leaf, such as a parameter, has none
    backward   backward(dout) gives a tuple, with a gradient for each input. A leaf has None
    grad       the gradient of the loss with respect to the value. It starts as zeros
    """

    def __init__(self, value: Array, inputs: tuple = (), backward: Any = None) -> None:
        self.value, self.inputs, self.backward = value, inputs, backward
        self.grad = np.zeros(np.shape(value))


def apply(forward: Callable, backward: Callable, *inputs: Node) -> Node:
    """Run a layer and record it, as in apply(tanh_forward, tanh_backward, x). This is given."""
    out, cache = forward(*(node.value for node in inputs))

    def gradients(dout: Array) -> tuple:
        found = backward(dout, cache)
        return found if isinstance(found, tuple) else (found,)

    return Node(out, inputs, gradients)


def topological_order(root: Node) -> list[Node]:
    """Root and all the nodes that it was computed from: each one once, and after its inputs.

    A node may be the input of several others. For full points, handle a chain of 5,000 nodes too,
    which is deeper than Python lets a function recurse.
    """
    # BEGIN SOLUTION
    order, seen, stack = [], set(), [(root, False)]
    while stack:
        node, inputs_are_done = stack.pop()
        if inputs_are_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((each, False) for each in node.inputs)]
    return order
    # END SOLUTION


def backpropagate(root: Node, dout: Array) -> None:
    """Given dout, the gradient of the loss with respect to root, fill in every node's .grad.

    Call each node's backward just once, when its own gradient is complete.
    """
    # BEGIN SOLUTION
    root.grad = dout
    for node in reversed(topological_order(root)):
        if node.inputs:
            for each, gradient in zip(node.inputs, node.backward(node.grad), strict=True):
                each.grad = each.grad + gradient
    # END SOLUTION


def train(params: list[Array], batches: Iterable[tuple[Array, Array]], lr: float) -> list[Array]:
    """Train scores = tanh(x W1 + b1) W2 + b2, and return the new params: [W1, b1, W2, b2].

    A batch is (x, targets), where a row of x is the one-hot vector of the character before.
    For each batch, make new Nodes for x and the parameters, build the scores with `apply`,
    backpropagate the gradient of the cross-entropy, and take the step w = w - lr * dw.
    """
    # BEGIN SOLUTION
    for x, targets in batches:
        W1, b1, W2, b2 = leaves = [Node(w) for w in params]
        a = apply(affine_forward, affine_backward, Node(x), W1, b1)
        h = apply(tanh_forward, tanh_backward, a)
        scores = apply(affine_forward, affine_backward, h, W2, b2)
        _, dscores = cross_entropy(scores.value, targets)
        backpropagate(scores, dscores)
        params = [w.value - lr * w.grad for w in leaves]
    return params
    # END SOLUTION
