"""Each head's attention: any softmax that gives every token a distribution over the tokens."""

import logging
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import PowerNorm

from lm.errors import UserError
from lm.models import NeuralModel
from lm.models.base import LanguageModel
from lm.options import BaseOptions, option
from lm.plots.figure import HEIGHT, SMALLEST, WIDTH, Plot, mark_tokens
from lm.plots.probe import chosen, last_window, left_to_right, probe_rows
from lm.plots.reading import labels, read_row
from lm.text import START_TOKEN

MOST_TOKENS = 300
MOST_MAPS = 8  # with more heads than this in all, the default is one layer
COLOURS = colormaps["Blues"].with_extremes(bad="#eeeeee")  # grey: where a token can't attend

log = logging.getLogger("lm")


@dataclass(frozen=True)
class Options(BaseOptions):
    layer: int | None = option(None, "the layer, from 0 (default: all if they fit, or the top)")
    heads: tuple[int, ...] = option((), "the heads to show, from 0 (default: all)")


class Grid(NamedTuple):
    rows: int
    columns: int
    side: float  # of a map, in points, roughly
    height: float  # of the figure


def draw(model: LanguageModel, text: str, options: Options) -> Plot:
    model = left_to_right(model, "attention")
    ids, tokens = read_row(model, text, MOST_TOKENS)
    found = attention(model, ids)
    time = found[0].shape[-1]
    tokens = ([START_TOKEN] * time + tokens)[-time:]  # a fixed window reads only the end
    maps = _choose(found, options)
    layers = {layer for layer, _ in maps}
    grids = [_grid(len(maps), len(layers), slides * HEIGHT) for slides in (1, 1.5, 2, 3)]
    rows, columns, side, height = next((g for g in grids if g.side >= SMALLEST * time), grids[0])
    if side / time < SMALLEST:
        log.info("there is no room to write the tokens: give fewer of them, or fewer --heads")
    figure = Plot(f"{model.name}: what each token attends to", height)
    figure.set_layout_engine("compressed")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for i, ((layer, head), weights) in enumerate(maps.items()):
        axes, shown = panels[i], np.ma.masked_equal(weights, 0)
        image = axes.imshow(shown, COLOURS, PowerNorm(0.5, 0, 1), interpolation="nearest")
        axes.set_title(f"layer {layer}, head {head}", fontsize=min(side / 11, 10), pad=3)
        axes.spines[:].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            mark_tokens(axis, labels(model, tokens), side)
        axes.tick_params(labelleft=i % columns == 0, labelbottom=i + columns >= len(maps))
    for axes in panels[len(maps) :]:
        axes.set_axis_off()
    figure.supxlabel("each row is a query, and each column a key", fontsize=9)
    bar = figure.colorbar(image, ax=panels, ticks=[0, 0.1, 0.25, 0.5, 1], pad=0.015, aspect=30)
    bar.ax.tick_params(labelsize=8)
    heads = [{"layer": at[0], "head": at[1], "weights": weights} for at, weights in maps.items()]
    figure.values = {"tokens": tokens, "heads": heads}
    return figure


def attention(model: NeuralModel, ids: np.ndarray) -> list[np.ndarray]:
    """Each layer's weights (heads, queries, keys)."""
    time = last_window(model, ids[None]).shape[1]
    values = probe_rows(model, ids[None]).values
    softmaxes = [v for v in values if v.op == "softmax" and v.shape[-2:] == (time, time)]
    if not softmaxes:
        raise UserError(
            f"{model.name} has no attention: it computes no softmax of shape (..., time, time). "
            "A transformer does"
        )
    return [value.tensor.numpy().reshape(-1, time, time) for value in softmaxes]


def _choose(found: list[np.ndarray], options: Options) -> dict[tuple[int, int], np.ndarray]:
    """The maps to show, by layer and head."""
    layers = list(range(len(found)))
    if options.layer is not None:
        layers = chosen("layer", [options.layer], len(found))
    elif len(found) > 1 and len(found) * len(options.heads or found[0]) > MOST_MAPS:
        layers = layers[-1:]
        log.info("this is the top one of %d layers; --layer chooses another", len(found))
    return {
        (layer, head): found[layer][head]
        for layer in layers
        for head in chosen("head", options.heads or range(len(found[layer])), len(found[layer]))
    }


def _grid(maps: int, layers: int, height: float) -> Grid:
    """The rows and columns that make the maps largest, in a figure of at most this height."""

    def side(rows: int) -> float:
        return min((WIDTH - 100) / math.ceil(maps / rows) - 6, (height - 80) / rows - 16)

    rows = max(range(1, maps + 1), key=side)
    if layers > 1 and side(layers) > 0.8 * side(rows):  # a row for each layer reads best
        rows = layers
    needed = max(80 + rows * (side(rows) + 16), HEIGHT)
    return Grid(rows, math.ceil(maps / rows), side(rows), needed)
