"""From gradient descent to AdamW. Read README.md first."""

from collections.abc import Callable

import numpy as np

Array = np.ndarray


def sgd(w: Array, g: Array, lr: float) -> Array:
    """Gradient descent: step against the gradient, by lr times its size."""
    # BEGIN SOLUTION
    w = w - lr * g
    # END SOLUTION
    return w


def momentum(w: Array, g: Array, velocity: Array, lr: float, mu: float) -> tuple[Array, Array]:
    """The velocity shrinks to mu times itself, and g is added to it.

    Then take a step of gradient descent, with the new velocity in place of g.
    """
    # BEGIN SOLUTION
    velocity = mu * velocity + g
    w = w - lr * velocity
    # END SOLUTION
    return w, velocity


def adagrad(w: Array, g: Array, total: Array, lr: float, eps: float) -> tuple[Array, Array]:
    """`total` is the sum of the squares of all the gradients so far, this one included.

    The step is that of gradient descent, divided by sqrt(total) + eps.
    """
    # BEGIN SOLUTION
    total = total + g**2
    w = w - lr * g / (np.sqrt(total) + eps)
    # END SOLUTION
    return w, total


def adadelta(
    w: Array, g: Array, v: Array, u: Array, rho: float, eps: float
) -> tuple[Array, Array, Array]:
    """v is a moving average of the squared gradients, and u one of the squared steps.

    A moving average keeps rho of itself, and takes 1 - rho of the new value. Update v first.
    The step, against the gradient, is g times sqrt(u + eps) / sqrt(v + eps). Update u last.
    """
    # BEGIN SOLUTION
    v = rho * v + (1 - rho) * g**2
    step = g * np.sqrt(u + eps) / np.sqrt(v + eps)
    u = rho * u + (1 - rho) * step**2
    w = w - step
    # END SOLUTION
    return w, v, u


def adam(
    w: Array, g: Array, m: Array, v: Array, t: int, lr: float, betas: tuple, eps: float
) -> tuple[Array, Array, Array]:
    """Step number t, which counts from 1. betas is (beta1, beta2).

    m is a moving average of g that keeps beta1 of itself, and v one of g squared that keeps beta2.
    Both started at zero, so they are too small: m_hat and v_hat are each divided by 1 - beta ** t,
    with its own beta. The step is lr * m_hat / (sqrt(v_hat) + eps). Return m and v uncorrected.
    """
    # BEGIN SOLUTION
    beta1, beta2 = betas
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g**2
    m_hat, v_hat = m / (1 - beta1**t), v / (1 - beta2**t)
    w = w - lr * m_hat / (np.sqrt(v_hat) + eps)
    # END SOLUTION
    return w, m, v


def adamw(
    w: Array, g: Array, m: Array, v: Array, t: int, lr: float, betas: tuple, eps: float, wd: float
) -> tuple[Array, Array, Array]:
    """Weight decay: w first loses lr * wd of itself, and then takes Adam's step."""
    # BEGIN SOLUTION
    w, m, v = adam(w * (1 - lr * wd), g, m, v, t, lr, betas, eps)
    # END SOLUTION
    return w, m, v


def clip_by_norm(grads: list[Array], max_norm: float) -> list[Array]:
    """The gradients, all scaled by one factor so that their norm is at most max_norm.

    Their norm is the Euclidean length of all their elements together. If it is small enough
    already, they stay as they are.
    """
    # BEGIN SOLUTION
    norm = np.sqrt(sum((g**2).sum() for g in grads))
    return [g * (max_norm / max(norm, max_norm)) for g in grads]
    # END SOLUTION


def learning_rate(t: int, steps: int, warmup: int, peak: float) -> float:
    """The rate at step t, from 1 to steps. warmup is at least 1, and less than steps.

    It rises in a straight line from 0 at t = 0 to peak at t = warmup. Then it falls in a straight
    line to 0 at t = steps.
    """
    # BEGIN SOLUTION
    return peak * min(t / warmup, (steps - t) / (steps - warmup))
    # END SOLUTION


def train(
    gradients: Callable, params: list[Array], batches: list, warmup: int, peak: float
) -> list[Array]:
    """Take one step for each batch, and return the new params.

    gradients(params, batch) gives a list, with the gradient for each parameter. Clip them to a
    norm of 1. Then update each parameter with adamw, at the scheduled learning rate, with
    betas = (0.9, 0.99), eps = 1e-8 and wd = 0.01.
    """
    # BEGIN SOLUTION
    params = list(params)
    m, v = [np.zeros_like(w) for w in params], [np.zeros_like(w) for w in params]
    for t, batch in enumerate(batches, start=1):
        lr = learning_rate(t, len(batches), warmup, peak)
        for i, g in enumerate(clip_by_norm(gradients(params, batch), 1)):
            params[i], m[i], v[i] = adamw(params[i], g, m[i], v[i], t, lr, (0.9, 0.99), 1e-8, 0.01)
    return params
    # END SOLUTION
