"""From vectors (n, d) to points (n, 2)."""

from typing import Any

import numpy as np

import minigrad as mg

STEPS = 400


def pca(x: np.ndarray) -> tuple[np.ndarray, float]:
    """The first two principal components, and the share of the variance that they keep."""
    centred = np.pad(x - x.mean(axis=0), [(0, 0), (0, 1)])  # so that there are at least two
    U, S, _ = np.linalg.svd(centred, full_matrices=False)
    return U[:, :2] * S[:2], float((S[:2] ** 2).sum() / max((S**2).sum(), 1e-30))


def tsne(x: np.ndarray) -> np.ndarray:
    """t-SNE (van der Maaten and Hinton, 2008): the points y that minimise KL(P ‖ Q).

    P_ij says how near x_i and x_j are, and Q_ij ∝ 1 / (1 + ‖y_i - y_j‖²). It starts from the
    principal components, so the same vectors give the same map.
    """
    P = affinities(x, perplexity=min(10, len(x) / 3)).astype(np.float32)
    start = pca(x)[0]
    y = mg.nn.Parameter((0.1 * start / max(start.std(), 1e-9)).astype(np.float32))
    optimizer = mg.optim.Adam([y], lr=0.3)
    with mg.enable_grad(), mg.unfused():
        for step in range(STEPS):
            exaggeration = 4 if step < STEPS // 4 else 1  # early on, this lets clusters form
            distances = _squared_distances(y)
            Z = (1 / (1 + distances)).sum() - len(x)  # without each point's term for itself
            loss = exaggeration * (P * mg.log(1 + distances)).sum() + mg.log(Z)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return y.numpy().astype(np.float64)


def affinities(x: np.ndarray, perplexity: float) -> np.ndarray:
    """P (n, n). Each point has a Gaussian, made so wide that it has `perplexity` neighbours."""
    distances = _squared_distances(x) + np.diag(np.full(len(x), np.inf))
    distances -= distances.min(axis=1, keepdims=True)
    log_precision = np.zeros((len(x), 1))
    for step in 10 * 0.5 ** np.arange(20):  # bisection
        p = np.exp(-np.exp(log_precision) * distances)
        p /= p.sum(axis=1, keepdims=True)
        entropy = -(p * np.log(np.maximum(p, 1e-300))).sum(axis=1, keepdims=True)
        log_precision += np.where(entropy > np.log(perplexity), step, -step)
    return (p + p.T) / (2 * len(x))


def _squared_distances(x: Any) -> Any:
    """‖x_i - x_j‖², of an array or a tensor."""
    squares = (x * x).sum(axis=1)
    return squares[:, None] + squares - 2 * x @ x.T
