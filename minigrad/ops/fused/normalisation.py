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

    unit = rows - mean(rows)
    scale = (mean(unit * unit) + eps) ** -0.5
    unit *= scale
    out = unit.copy() if gain is None else unit * gain
    if bias is not None:
        out += bias

    def backward(grad: Array) -> list[Array]:
        grad = as_rows(grad)
        d_unit = grad if gain is None else grad * gain
        d_x = d_unit - mean(d_unit)
        d_x -= unit * mean(d_unit * unit)
        d_x *= scale
        return [d_x.reshape(x.shape), device.sum_rows(grad * unit), device.sum_rows(grad)]

    return out.reshape(x.shape), backward
