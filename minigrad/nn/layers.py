"""The standard layers: an op, with the parameters that it needs."""

from collections.abc import Callable
from typing import Any

from minigrad.core.creation import ones, rand, randn, zeros
from minigrad.core.tensors import Tensor
from minigrad.nn.module import Module, Parameter
from minigrad.ops.fused.convolution import conv1d
from minigrad.ops.fused.normalisation import layer_norm
from minigrad.ops.layers import affine, dropout, embedding
from minigrad.ops.sliding import Padding


def uniform(shape: tuple[int, ...], inputs: int) -> Parameter:
    """Uniform within ±1/√inputs, so that a sum over that many inputs starts small."""
    if min(*shape, inputs) < 1:
        raise ValueError(f"a layer's sizes must be at least 1, not {shape}")
    return Parameter((2 * rand(shape, device="cpu").array - 1) / inputs**0.5)


class Linear(Module):
    """x @ W + b: (..., n_in) -> (..., n_out)"""

    def __init__(self, n_in: int, n_out: int, bias: bool = True) -> None:
        self.W = uniform((n_in, n_out), n_in)
        self.b = uniform((n_out,), n_in) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.W, self.b)


class Embedding(Module):
    """M[ids]: (...) -> (..., dim)"""

    def __init__(self, size: int, dim: int) -> None:
        self.M = Parameter(randn(size, dim))

    def forward(self, ids: Any) -> Tensor:
        return embedding(self.M, ids)


class Conv1d(Module):
    """(batch, time, n_in) -> (batch, windows, n_out). See `conv1d`."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        width: int,
        stride: int = 1,
        padding: Padding = 0,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        self.W = uniform((width, n_in, n_out), width * n_in)
        self.b = uniform((n_out,), width * n_in) if bias else None
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        return conv1d(x, self.W, self.b, self.stride, self.padding, self.dilation)


class Dropout(Module):
    """`dropout` while training, and nothing after `eval()`."""

    def __init__(self, p: float = 0.5, shared_axis: int | None = None) -> None:
        self.p, self.shared_axis = p, shared_axis

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training, self.shared_axis)


class LayerNorm(Module):
    """See `layer_norm`."""

    def __init__(self, size: int, eps: float = 1e-5, bias: bool = True) -> None:
        self.gain = Parameter(ones(size))
        self.b = Parameter(zeros(size)) if bias else None
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.gain, self.b, self.eps)


class Sequential(Module):
    """Modules and functions, one after another: `Sequential(Linear(2, 3), mg.tanh)`."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        self.layers = list(layers)

    def __getitem__(self, i: int) -> Any:
        return self.layers[i]

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x
