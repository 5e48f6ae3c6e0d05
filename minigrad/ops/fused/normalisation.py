"""Layer normalisation."""

from minigrad.backend import Array, routines
from minigrad.core.arithmetic import as_rows
from minigrad.core.fusion import Backward, fused
from minigrad.ops.elementwise import sqrt


@fused
def layer_norm(x: Array, gain: Array = None, bias: Array = None, eps: float = 1e-5) -> Array:
    """gain * (x - mean) / √(variance + eps) + bias, along the last axis"""
    centred = x - x.mean(axis=-1, keepdims=True)
    out = centred / sqrt((centred * centred).mean(axis=-1, keepdims=True) + eps)
    out = out if gain is None else out * gain
    return out if bias is None else out + bias


@layer_norm.kernel
def _(x: Array, gain: Array, bias: Array, eps: float) -> tuple[Array, Backward]:
    if any(given is not None and given.shape != x.shape[-1:] for given in (gain, bias)):
        raise ValueError("the gain and the bias must be vectors as long as x's last axis")
    device, rows = routines(x), as_rows(x)
    averager = device.constant((x.shape[-1], 1), 1 / x.shape[-1], x.dtype)

    def mean(values: Array) -> Array:
        return device.matmul(values, averager)  # much faster than `mean` along a short axis

    def buffer() -> Array:
        return device.empty(rows.shape, x.dtype)

    np = device.xp
    unit = np.subtract(rows, mean(rows), buffer())
    out = np.multiply(unit, unit, buffer())
    scale = (mean(out) + eps) ** -0.5
    unit *= scale
    np.multiply(unit, 1 if gain is None else gain, out)
    if bias is not None:
        out += bias

    def backward(grad: Array) -> list[Array]:
        # With d = grad * gain: d_x = (d - mean(d) - unit * mean(d * unit)) * scale.
        grad, gains = as_rows(grad), averager if gain is None else averager * gain[:, None]
        product = np.multiply(grad, unit, buffer())
        d_gain, along_unit = device.sum_rows(product), device.matmul(product, gains)
        d_x = np.multiply(grad, 1 if gain is None else gain, buffer())
        d_x -= device.matmul(grad, gains)
        d_x -= np.multiply(unit, along_unit, product)
        d_x *= scale
        return [d_x.reshape(x.shape), d_gain, device.sum_rows(grad)]

    return out.reshape(x.shape), backward
