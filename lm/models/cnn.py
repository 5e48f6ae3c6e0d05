"""A convolutional language model: filters over the history, pooled into one vector z.

Convolving and pooling every prefix separately would take quadratic time. With padding on the
left alone, position t depends only on tokens up to t, so one convolution serves all prefixes, and
a running maximum or mean pools them all. Any other padding would show the model its target.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import (
    ACTIVATIONS,
    Activation,
    LayerOptions,
    Logits,
    SequenceModel,
    State,
    extend,
    weights,
)
from lm.models.base.options import MAX_HISTORY
from lm.options import option

# Each pooling, over all positions so far and over a window of them.
POOLS = {"max": (mg.running_max, mg.max_pool1d), "mean": (mg.running_mean, mg.avg_pool1d)}


@dataclass(frozen=True)
class CNNOptions(LayerOptions):
    hidden: tuple[int, ...] = option((128,), "filters in a layer; or one number a layer", minimum=1)
    width: tuple[int, ...] = option(
        (3,), "tokens under a filter; or one width a layer", minimum=1, maximum=MAX_HISTORY
    )
    activation: tuple[str, ...] = option(("relu",), "f; or one a layer", choices=ACTIVATIONS)
    pool: str = option(
        "last+max",
        "z is the maximum or mean over the history, its last position, or the two joined",
        choices=("max", "mean", "last", "last+max", "last+mean"),
    )
    span: int = option(64, "the most positions that are pooled", minimum=1, maximum=MAX_HISTORY)
    residual: bool = option(False, "add a layer's input to its output, where their sizes match")
    bare: bool = option(False, "predict softmax(z), with V filters on top and no output layer")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bare and (self.tie or "+" in self.pool):
            raise UserError("--bare has no output layer: it needs --no-tie, and --pool max or mean")


class Filters(mg.nn.Module):
    """X'[m, k] = f(u_k + Σ_j Σ_i C[j, i, k] X[m - width + 1 + j, i])."""

    def __init__(self, n_in: int, filters: int, width: int, activation: str, bias: bool) -> None:
        n_out = Activation.inputs(activation, filters)
        self.C = weights(width, n_in, n_out)
        self.u = mg.nn.Parameter(mg.zeros(n_out)) if bias else None
        self.f = Activation(activation)

    def forward(self, X: mg.Tensor, past: mg.Tensor | None) -> tuple[mg.Tensor, mg.Tensor]:
        """The filters reach back into the past; where there is too little of it, into zeros."""
        reach = self.C.shape[0] - 1
        zeros = reach - (0 if past is None else past.shape[1])
        X, past = extend(past, X, keep=reach)
        return self.f(mg.conv1d(X, self.C, self.u, padding=(zeros, 0))).named("X"), past


class CNN(SequenceModel):
    name = "cnn"
    equation = "X⁽ˡ⁾ = f(u + C ∗ X⁽ˡ⁻¹⁾), z = pool(X⁽ᴸ⁾) over the history, softmax(b + z W_o)"
    Options = CNNOptions

    def build(self) -> None:
        options = self.options
        self.add_embeddings()
        self.layers = [
            Filters(n_in, filters, width, activation, options.bias)
            for n_in, filters, width, activation in self._shapes()
        ]
        if not options.bare:
            self.add_output(options.hidden[-1] * len(options.pool.split("+")))

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[Logits, State]:
        """The state holds the last few inputs of each layer, and of the pooling."""
        *pasts, pooled = state or [None] * (len(self.layers) + 1)
        X = self.embed(ids)
        for depth, layer in enumerate(self.layers):
            Y, pasts[depth] = layer(self.drop(X) if depth else X, pasts[depth])
            X = X + Y if self.options.residual and X.shape == Y.shape else Y
        z, pooled = self.pool(X, pooled)
        z = z.named("z")
        return z if self.options.bare else self.output(z), [*pasts, pooled]

    def pool(self, X: mg.Tensor, past: mg.Tensor | None) -> tuple[mg.Tensor, mg.Tensor | None]:
        """z at each position, from that position and up to span - 1 before it."""
        pool, span = self.options.pool, self.options.span
        if pool == "last":
            return X, None
        running, windowed = POOLS[pool.removeprefix("last+")]
        history, past = extend(past, X, keep=span - 1)
        if history.shape[1] <= span:
            z = running(history)
        else:
            z = windowed(history, span, stride=1, padding="causal")
        if z.shape != X.shape:
            z = z[:, -X.shape[1] :]
        return z if pool in POOLS else mg.concatenate([X, z], axis=-1), past

    def _shapes(self) -> list[tuple[int, int, int, str]]:
        """Each layer's inputs, filters, width and activation."""
        options = self.options
        filters = options.each("hidden")
        if options.bare:
            filters[-1] = self.V
        layers = zip(
            pairwise([options.dim, *filters]),
            options.each("width"),
            options.each("activation"),
            strict=True,
        )
        return [(n_in, n_out, width, f) for (n_in, n_out), width, f in layers]

    def size(self) -> int:
        options = self.options
        layers = sum((n_in * width + 1) * filters for n_in, filters, width, _ in self._shapes())
        z = 0 if options.bare else options.hidden[-1] * len(options.pool.split("+"))
        return self.V * (options.dim + 1) + layers + z * self.outputs
