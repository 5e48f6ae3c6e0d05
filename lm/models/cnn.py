"""A convolutional language model: filters over the history, pooled into one vector z.

Convolving and pooling every prefix separately would take quadratic time. With padding on the
left alone, position t depends only on tokens up to t, so one convolution serves all prefixes, and
a running maximum or mean pools them all. Any other padding would show the model its target.
"""

from dataclasses import dataclass

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import LayerOptions, SequenceModel, Settings, State, Task
from lm.models.base.hyperparameters import MAX_HISTORY
from lm.models.base.layers import ACTIVATIONS, cache_mask, pad_left, with_activation, with_cache
from lm.options import option


@dataclass(frozen=True)
class CNNOptions(LayerOptions):
    hidden: tuple[int, ...] = option((128,), "filters in a layer; or one number a layer", minimum=1)
    width: tuple[int, ...] = option(
        (3,), "tokens under a filter; or one width a layer", minimum=1, maximum=MAX_HISTORY
    )
    activation: tuple[str, ...] = option(("relu",), "f; or one a layer", choices=ACTIVATIONS)
    pool: str = option(
        "last+max",
        "z is the maximum or mean over the history, its last position, or the two concatenated",
        choices=("max", "mean", "last", "last+max", "last+mean"),
    )
    span: int = option(64, "the most positions that are pooled", minimum=1, maximum=MAX_HISTORY)
    residual: bool = option(False, "add a layer's input to its output, where their sizes match")
    bare: bool = option(False, "predict softmax(z), with V filters on top and no output layer")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bare and (self.tie or "+" in self.pool):
            raise UserError("--bare has no output layer: it needs --no-tie, and --pool max or mean")


class CNN(SequenceModel):
    """A layer computes X'[m, k] = f(b_k + Σ_j Σ_i W[j, i, k] X[m - width + 1 + j, i])."""

    name = "cnn"
    equation = "X⁽ˡ⁾ = f(b⁽ˡ⁾ + W⁽ˡ⁾ ∗ X⁽ˡ⁻¹⁾), z = pool(X⁽ᴸ⁾) over the history, softmax(b + z W_o)"
    Options = CNNOptions

    def build(self) -> None:
        options = self.options
        filters, widths, fs = map(options.each, ["hidden", "width", "activation"])
        if options.bare:
            filters[-1] = self.V
        shapes = zip([options.dim, *filters[:-1]], filters, fs, widths, strict=True)
        self.add_embeddings()
        self.layers = [
            with_activation(mg.nn.Conv1d, n_in, n_out, f, width=width, bias=options.bias)
            for n_in, n_out, f, width in shapes
        ]
        if not options.bare:
            self.add_output(filters[-1] * len(options.pool.split("+")))

    def forward(self, ids: np.ndarray, state: State = None) -> tuple[mg.Tensor, State]:
        """The state caches the last few inputs of each layer, and then of the pooling."""
        caches = list(state or [None] * (len(self.layers) + 1))
        X = self.embed(ids)  # (batch, time, d)
        for depth, (conv, f) in enumerate(self.layers):
            back = len(conv.W) - 1  # how far a filter reaches: into the cache, or else into zeros
            inputs, caches[depth] = with_cache(caches[depth], self.drop(X) if depth else X, back)
            Y = f(conv(pad_left(inputs, back + X.shape[1]))).named("X")
            X = X + Y if self.options.residual and X.shape == Y.shape else Y
        z = X
        if self.options.pool != "last":
            z, caches[-1] = self.pool(X, caches[-1])
        if "+" in self.options.pool:
            z = mg.concatenate([X, z], axis=-1)
        z = z.named("z")
        return z if self.options.bare else self.output(z), caches

    def pool(self, X: mg.Tensor, cache: State) -> tuple[mg.Tensor, State]:
        """At each position, the maximum or the mean of it and up to span - 1 positions before."""
        span, time, by_max = self.options.span, X.shape[1], self.options.pool.endswith("max")
        history, kept = with_cache(cache and cache[0], X, span - 1)
        mask, kept_mask = cache_mask(cache and cache[1], X, span - 1)
        if cache is None and time <= span:  # every position pools all that there is so far
            return mg.running_max(X) if by_max else mg.running_mean(X), (kept, kept_mask)
        history, mask = pad_left(history, span - 1 + time), pad_left(mask, span - 1 + time)
        if by_max:
            z = mg.max_pool1d(mg.where(mask > 0, history, -np.inf), span, stride=1)
        else:
            z = mg.avg_pool1d(history, span, stride=1) / mg.avg_pool1d(mask, span, stride=1)
        return z, (kept, kept_mask)

    def receptive_field(self) -> int:
        pooled = 1 if self.options.pool == "last" else self.options.span
        return pooled + sum(width - 1 for width in self.options.each("width"))

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        dim, layers = (min(task.width, 128), 2) if task.words else (64, 4)
        sizes = task.embeddings | {"dim": dim, "hidden": task.width, "layers": layers}
        if task.given.get("bare"):
            sizes.pop("tie", None)
        if task.given.get("pool") in ("max", "mean"):  # plain pooling is over the whole history
            return sizes | {"span": 512 if task.unit == "line" else 64, "residual": False}
        return sizes | {"span": 16, "residual": True}
