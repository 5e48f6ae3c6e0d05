"""Cross-entropy, alone and joined to the affine layer that makes its logits.

With a large vocabulary this is most of a language model's work. The gradient of the logits is
softmax - one-hot, so that one (N, V) array is all that the kernels keep for the backward pass.
"""

import itertools
from typing import Any

from minigrad.backend import Array, raw, routines, threads, xp
from minigrad.core.arithmetic import as_rows
from minigrad.core.fusion import Backward, fused
from minigrad.core.indexing import checked_ids
from minigrad.core.structure import getitem
from minigrad.ops.activations import log_softmax
from minigrad.ops.layers import affine
from minigrad.ops.shapes import split

BLOCK = 1 << 19  # logits that one thread works on at a time


def cross_entropy(logits: Array, targets: Any, reduction: str = "mean") -> Array:
    """-log softmax(logits)[target], for logits (..., V) and integer targets (...).

    The reduction is "mean", "sum", or "none" for a loss in the shape of the targets.
    """
    targets = _checked("cross_entropy", logits.shape, targets, reduction)
    return _cross_entropy(logits, targets, reduction)


def affine_cross_entropy(
    x: Array, W: Array, b: Array, targets: Any, reduction: str = "mean"
) -> Array:
    """cross_entropy(x @ W + b, targets). Lists `[x, h], [A, W]` mean x @ A + h @ W + b."""
    xs, Ws = (x, W) if isinstance(x, list | tuple) else ([x], [W])
    shape = xs[0].shape[:-1] + Ws[0].shape[-1:]
    fits = len(xs) == len(Ws) and (b is None or b.shape == shape[-1:])
    terms = []
    for x, W in zip(xs, Ws, strict=False):
        fits = fits and x.shape[:-1] == shape[:-1] and W.shape == x.shape[-1:] + shape[-1:]
        terms += [x, W]
    if not fits:
        raise ValueError(
            "affine_cross_entropy needs x (..., n), W (n, V) and b (V,), not x "
            f"{[x.shape for x in xs]}, W {[W.shape for W in Ws]} and b {getattr(b, 'shape', None)}"
        )
    targets = _checked("affine_cross_entropy", shape, targets, reduction)
    return _affine_cross_entropy(targets, b, *terms, reduction=reduction)


def _checked(name: str, shape: tuple[int, ...], targets: Any, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'{name}: the reduction is "mean", "sum" or "none", not {reduction!r}')
    if not shape:
        raise ValueError(f"{name}: the logits are a single number, with no axis of classes")
    targets = checked_ids(targets, shape[-1], f"{name}: the targets")
    if targets.shape != shape[:-1]:
        raise ValueError(f"{name}: logits {shape} need targets {shape[:-1]}, not {targets.shape}")
    if reduction == "mean" and not targets.size:
        raise ValueError(f"{name}: there are no targets to take the mean over")
    return targets


def _scale(targets: Array, reduction: str) -> float:
    return 1 / targets.size if reduction == "mean" else 1.0


def _reduce(losses: Array, shape: tuple[int, ...], reduction: str) -> Array:
    """The losses come scaled already, so that a mean is a sum too."""
    return losses.reshape(shape) if reduction == "none" else losses.sum()


@fused
def _cross_entropy(logits: Array, targets: Array, reduction: str) -> Array:
    """-log softmax(logits)[target]"""
    losses = _pick(log_softmax(logits), targets) * -_scale(targets, reduction)
    return _reduce(losses, targets.shape, reduction)


def _pick(x: Array, targets: Array) -> Array:
    """Each row's element at its target, as a flat vector."""
    np = xp(raw(x))
    columns = np.array(raw(targets)).reshape(-1)  # the graph's own copy
    return getitem(as_rows(x), (np.arange(len(columns)), columns))


@_cross_entropy.kernel
def _(logits: Array, targets: Array, reduction: str) -> tuple[Array, Backward]:
    device, rows = routines(logits), as_rows(logits)
    blocks = device.split(rows.shape[1], 50 * rows.size if rows.shape[1] > 1000 else 0)

    def copy(columns: slice) -> Array:
        return device.copy_of(rows[:, columns])

    scale = _scale(targets, reduction)
    losses, factors, errors = device.softmax_errors(copy, blocks, None, targets.reshape(-1), scale)

    def backward(grad: Array) -> list[Array]:
        weights, d_rows = grad.reshape(-1, 1) * factors, device.empty(rows.shape, rows.dtype)
        for columns, block in zip(blocks, errors, strict=True):
            device.xp.multiply(block, weights, d_rows[:, columns])
        return [d_rows.reshape(logits.shape)]

    return _reduce(losses, targets.shape, reduction), backward


@fused
def _affine_cross_entropy(
    targets: Array, b: Array, *terms: Array, reduction: str = "mean"
) -> Array:
    """-log softmax(x @ W + b)[target]"""
    logits = affine(terms[0], terms[1], b)
    for x, W in zip(terms[2::2], terms[3::2], strict=True):
        logits = logits + x @ W
    return _cross_entropy(logits, targets, reduction)


@_affine_cross_entropy.kernel
def _(targets: Array, b: Array, *terms: Array, reduction: str) -> tuple[Array, Backward]:
    # Each thread takes blocks of the vocabulary, and finishes one while it is still in the cache.
    device, Ws, size = routines(terms[0]), terms[1::2], terms[1].shape[1]
    xs = [as_rows(device.packed(x)) for x in terms[::2]]
    most = 2 * min(targets.size * size // BLOCK // 2 + 1, size // 512) or 1
    blocks = device.split(size, targets.size * sum([W.size for W in Ws]), most)

    def product(columns: slice) -> Array:
        logits = device.matmul(xs[0], Ws[0][:, columns])
        for i in range(1, len(xs)):
            logits += device.matmul(xs[i], Ws[i][:, columns])
        return logits

    scale = _scale(targets, reduction)
    losses, factors, errors = device.softmax_errors(product, blocks, b, targets.reshape(-1), scale)

    def backward(grad: Array) -> list[Array]:
        weights = grad.reshape(-1, 1) * factors
        if len(blocks) > 1:
            d_xs, d_Ws, d_b = _gradients_by_block(xs, Ws, weights, blocks, errors)
        else:
            d_logits = device.xp.multiply(
                errors[0], weights, device.empty(errors[0].shape, weights.dtype)
            )
            d_xs = [device.matmul(d_logits, W.T) for W in Ws]
            d_Ws = [
                device.matmul(x.T, d_logits, _laid_out_like(W)) for x, W in zip(xs, Ws, strict=True)
            ]
            d_b = device.sum_rows(d_logits)
        shares = [None, d_b]
        for x, d_x, d_W in zip(terms[::2], d_xs, d_Ws, strict=True):
            shares += [d_x.reshape(x.shape), d_W]
        return shares

    return _reduce(losses, targets.shape, reduction), backward


def _gradients_by_block(
    xs: list[Array], Ws: tuple, weights: Array, blocks: list[slice], errors: list[Array]
) -> tuple[list[Array], list[Array], Array]:
    """The gradients of the xs, the Ws and b, where that of the logits is weights * errors.

    Weighting the rows of x (N, n) is much cheaper than weighting those of the errors (N, V).
    """
    device, size = routines(weights), Ws[0].shape[1]
    weighted = [x * weights for x in xs] + [weights]  # b is the weight of an input that is always 1
    if all(W.flags.c_contiguous for W in Ws):  # then one product gives all the weights' gradients
        joined = device.xp.concatenate(weighted, axis=1)
        products = [(joined, device.empty((joined.shape[1], size), joined.dtype))]
        *d_Ws, d_b = split(products[0][1], list(itertools.accumulate(map(len, Ws))))
    else:
        d_Ws, d_b = [_laid_out_like(W) for W in Ws], device.empty((1, size), weights.dtype)
        products = list(zip(weighted, [*d_Ws, d_b], strict=True))

    def one_block(job: tuple[slice, Array]) -> list[Array]:
        columns, block = job
        for x, d_W in products:
            device.matmul(x.T, block, d_W[:, columns])
        return [device.matmul(block, W[:, columns].T) for W in Ws]

    d_xs = threads.summed(threads.each(one_block, list(zip(blocks, errors, strict=True))))
    return [d_x * weights for d_x in d_xs], d_Ws, d_b[0]


def _laid_out_like(W: Array) -> Array:
    """A tied W is the embedding table transposed, and its gradient is wanted the same way round."""
    empty = routines(W).empty
    return empty(W.shape, W.dtype) if W.flags.c_contiguous else empty(W.shape[::-1], W.dtype).T
