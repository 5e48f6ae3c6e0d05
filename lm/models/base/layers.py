"""What several families add to the layers of mg.nn: activations by name, and a cache."""

from collections.abc import Callable
from typing import Any

import minigrad as mg

Function = Callable[[mg.Tensor], mg.Tensor]

ACTIVATIONS = ("tanh", "sigmoid", "relu", "elu", "gelu", "step", "linear", "prelu", "maxout")


class PReLU(mg.nn.Module):
    """A ReLU whose slope below zero is learnt."""

    def __init__(self) -> None:
        self.slope = mg.nn.Parameter([0.25])

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        return mg.prelu(x, self.slope)


def activation(name: str) -> Function:
    """The function f. All but two are minigrad's ops of the same name."""
    if name == "linear":
        return mg.nn.Sequential()  # no layers, so x comes out as it went in
    return PReLU() if name == "prelu" else getattr(mg, name)


def preactivations(units: int, f: str) -> int:
    """How many inputs f needs to make so many units: maxout keeps the larger of each two."""
    return 2 * units if f == "maxout" else units


def with_activation(kind: Any, n_in: int, units: int, f: str, **options: Any) -> tuple[Any, Any]:
    """A Linear or a Conv1d whose bias starts at zero, and the activation that follows it."""
    layer = kind(n_in, preactivations(units, f), **options)
    if layer.b is not None:
        layer.b = mg.nn.Parameter(mg.zeros(layer.b.shape))
    return layer, activation(f)


def weights(n_in: int, n_out: int) -> mg.nn.Parameter:
    """A matrix that starts as a Linear's does, uniform within ±1/√n_in."""
    return mg.nn.Parameter(mg.nn.Linear(n_in, n_out, bias=False).W)


def pad_left(x: mg.Tensor, time: int) -> mg.Tensor:
    """x (batch, fewer, channels), after as many zeros as make it `time` long."""
    return x if x.shape[1] == time else mg.pad(x, [(0, 0), (time - x.shape[1], 0), (0, 0)])


def with_cache(
    cache: mg.Tensor | None, x: mg.Tensor, size: int | None
) -> tuple[mg.Tensor, mg.Tensor]:
    """Put x (batch, time, channels) after the cached positions that came before it.

    Returns the two together, and the next cache: their last `size` positions, outside the graph.
    A short cache is padded with zeros to that size, so its shape doesn't change at every token.
    With no `size`, the cache grows.
    """
    if size is None:
        x = x if cache is None else mg.concatenate([cache, x], axis=1)
        return x, x
    if cache is not None:
        x = mg.concatenate([pad_left(cache, size), x], axis=1)
    return x, x.detach()[:, max(x.shape[1] - size, 0) :]


def cache_mask(cache: mg.Tensor | None, x: mg.Tensor, size: int) -> tuple[mg.Tensor, mg.Tensor]:
    """`with_cache` for a mask (batch, time, 1), which is 1 at real positions and 0 at padding."""
    return with_cache(cache, mg.ones(*x.shape[:2], 1, dtype=x.dtype, device=x.device), size)
