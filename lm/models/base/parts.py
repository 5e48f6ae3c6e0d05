"""Small parts that several families are built from."""

import math
from collections.abc import Callable

import minigrad as mg

_PLAIN: dict[str, Callable[[mg.Tensor], mg.Tensor]] = {
    "tanh": mg.tanh,
    "sigmoid": mg.sigmoid,
    "relu": mg.relu,
    "elu": mg.elu,
    "gelu": mg.gelu,
    "step": mg.step,
    "linear": lambda x: x,
}
ACTIVATIONS = (*_PLAIN, "prelu", "maxout")


class Activation(mg.nn.Module):
    """The function f, by name. PReLU learns its slope; maxout keeps the larger of two inputs."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.slope = mg.nn.Parameter(0.25 * mg.ones(1)) if kind == "prelu" else None

    @staticmethod
    def inputs(kind: str, units: int) -> int:
        """How many inputs it takes to make so many units."""
        return 2 * units if kind == "maxout" else units

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        if self.kind == "prelu":
            return mg.prelu(x, self.slope)
        if self.kind == "maxout":
            return mg.maxout(x, 2)
        return _PLAIN[self.kind](x)


def weights(*shape: int) -> mg.nn.Parameter:
    """Weights (..., outputs), uniform within ±1/√inputs so that no layer amplifies its input."""
    bound = 1 / math.sqrt(math.prod(shape[:-1]))
    return mg.nn.Parameter(mg.rand(*shape) * (2 * bound) - bound)


def extend(past: mg.Tensor | None, x: mg.Tensor, keep: int) -> tuple[mg.Tensor, mg.Tensor]:
    """`x` (batch, time, channels) after what was kept of its past, and the end of that to keep."""
    joined = x if past is None else mg.concatenate([past, x], axis=1)
    return joined, joined.detach()[:, max(joined.shape[1] - keep, 0) :]
