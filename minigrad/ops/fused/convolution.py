"""Convolution along time: the same affine map, applied to every window."""

from minigrad.backend import Array, routines, threads
from minigrad.core.fusion import Backward, fused
from minigrad.ops.layers import affine
from minigrad.ops.sliding import Padding, Window, unfold, window_for


def conv1d(
    x: Array, W: Array, b: Array = None, stride: int = 1, padding: Padding = 0, dilation: int = 1
) -> Array:
    """out[:, t] = b + Σ_k x[:, t * stride + k * dilation] @ W[k]

    x is (batch, time, in), W (width, in, out) and b (out,). The zero padding is a number, a
    (before, after) pair, "same", or "causal", with which out[:, t] sees nothing after t.
    """
    if W.ndim != 3 or x.shape[-1:] != W.shape[1:2] or (b is not None and b.shape != W.shape[2:]):
        raise ValueError(
            "conv1d needs x (batch, time, in), W (width, in, out) and b (out,), "
            f"not x {x.shape}, W {W.shape} and b {getattr(b, 'shape', None)}"
        )
    return _conv1d(x, W, b, window_for("conv1d", x, len(W), stride, padding, dilation))


@fused
def _conv1d(x: Array, W: Array, b: Array, window: Window) -> Array:
    """out[t] = b + Σ_k x[t + k] @ W[k]"""
    windows = unfold(x, window)
    return affine(windows.reshape(*windows.shape[:2], -1), W.reshape(-1, W.shape[2]), b)


@_conv1d.kernel
def _(x: Array, W: Array, b: Array, window: Window) -> tuple[Array, Backward]:
    # Each thread takes some of the sequences all the way, so that the copying is shared too.
    device = routines(x)
    (batch, time, channels), filters = x.shape, W.shape[2]
    out = device.empty((batch, window.count(time), filters), x.dtype)
    weights = W.reshape(-1, filters)
    parts = device.split(batch, out.size * len(weights))

    def convolve(part: slice) -> Array:
        windows = device.unfold(x[part], window, 0).reshape(-1, len(weights))
        rows = device.matmul(windows, weights, out[part].reshape(-1, filters))
        if b is not None:
            rows += b
        return windows

    saved = list(zip(parts, threads.each(convolve, parts), strict=True))
    shape = (-1, out.shape[1], window.width, channels)

    def backward(grad: Array) -> list[Array]:
        d_x = device.empty(x.shape, x.dtype)

        def one_part(job: tuple[slice, Array]) -> tuple[Array, Array]:
            part, windows = job
            rows = device.packed(grad[part]).reshape(-1, filters)
            d_windows = device.matmul(rows, weights.T)
            device.fold(d_windows.reshape(shape), window, d_x[part])
            return device.matmul(windows.T, rows), device.sum_rows(rows)

        d_W, d_b = threads.summed(threads.each(one_part, saved))
        return [d_x, d_W.reshape(W.shape), d_b]

    return out, backward
