"""The standard layers: an op, with the parameters that it needs."""

from collections.abc import Callable
from typing import Any

from minigrad.core.creation import ones, rand, randn, zeros
from minigrad.core.modes import no_grad
from minigrad.core.tensors import Tensor
from minigrad.nn.init import constant
from minigrad.nn.module import Buffer, Module, Parameter
from minigrad.ops.convolution import Padding, conv1d
from minigrad.ops.elementwise import sqrt
from minigrad.ops.indexing import embedding
from minigrad.ops.layers import affine, dropout, layer_norm


def uniform(shape: tuple[int, ...], inputs: int) -> Parameter:
    """Uniform within ±1/√inputs, so that a sum over that many inputs starts small."""
    if min(*shape, inputs) < 1:
        raise ValueError(f"a layer's sizes must be at least 1, not {shape}")
    return Parameter((2 * rand(shape, device="cpu").array - 1) / inputs**0.5)


class Layer(Module):
    """One of our layers. It computes with the parameters that it names, so it takes no others."""

    uses: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        ours = "uses" in vars(type(self))  # a subclass of the user's may do as it likes
        if ours and (isinstance(value, Tensor) or (value is None and name == "bias")):
            layer = type(self).__name__
            if name not in self.uses:
                raise AttributeError(
                    f"{layer} would ignore {name!r}: its parameters are {' and '.join(self.uses)}"
                )
            if not isinstance(value, Parameter | Buffer):
                raise TypeError(
                    f"{layer}.{name} must be a Parameter (or a Buffer), to be trained and saved. "
                    "To tie it to another's transpose, write mg.affine(x, M.T, b) in forward"
                )
        super().__setattr__(name, value)


class Linear(Layer):
    """x @ W + b: (..., n_in) -> (..., n_out)"""

    uses = ("W", "b")

    def __init__(self, n_in: int, n_out: int, bias: bool = True) -> None:
        self.W = uniform((n_in, n_out), n_in)
        self.b = uniform((n_out,), n_in) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.W, self.b)


class Embedding(Layer):
    """M[ids]: (...) -> (..., dim). The row `padding_idx` starts at zero, and gets no gradient."""

    uses = ("M",)
    padding_idx: int | None = None

    def __init__(self, size: int, dim: int, padding_idx: int | None = None) -> None:
        self.M, self.padding_idx = Parameter(randn(size, dim)), padding_idx
        if padding_idx is not None:
            constant(self.M.detach()[padding_idx], 0)

    def forward(self, ids: Any) -> Tensor:
        return embedding(self.M, ids, self.padding_idx)


class Conv1d(Layer):
    """(batch, time, n_in) -> (batch, windows, n_out). See `conv1d`."""

    uses = ("W", "b")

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


class LayerNorm(Layer):
    """See `layer_norm`."""

    uses = ("gain", "b")

    def __init__(self, size: int, eps: float = 1e-5, bias: bool = True) -> None:
        self.gain = Parameter(ones(size))
        self.b = Parameter(zeros(size)) if bias else None
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.gain, self.b, self.eps)


class BatchNorm(Layer):
    """gain · (x − mean) / sqrt(var + eps) + b, for each channel of x (..., size).

    In training, the mean and the variance are the batch's, over all the other axes. After
    `eval()`, they are running averages of those (Ioffe and Szegedy, 2015).
    """

    uses = ("gain", "b", "running_mean", "running_var")

    def __init__(self, size: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        self.gain, self.b = Parameter(ones(size)), Parameter(zeros(size))
        self.running_mean, self.running_var = Buffer(zeros(size)), Buffer(ones(size))
        self.eps, self.momentum = eps, momentum

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != self.gain.shape:
            raise ValueError(f"BatchNorm: x must be (..., {len(self.gain)}), not {x.shape}")
        mean, var = self._measure(x) if self.training else (self.running_mean, self.running_var)
        return self.gain * ((x - mean) / sqrt(var + self.eps)) + self.b

    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's mean and variance. The running averages move towards them."""
        axes, n = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        if n < 2:
            raise ValueError(f"BatchNorm: x {x.shape} has no variance to train on. Call eval()")
        mean, var = x.mean(axis=axes), x.var(axis=axes)
        with no_grad():
            unbiased = var * n / (n - 1)
            self.running_mean[...] += self.momentum * (mean - self.running_mean)
            self.running_var[...] += self.momentum * (unbiased - self.running_var)
        return mean, var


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
