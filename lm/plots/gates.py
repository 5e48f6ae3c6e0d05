"""The gates of a recurrent network as it reads a text. A gate is any sigmoid in a step."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lm.display import PALETTE
from lm.errors import UserError
from lm.models import NeuralModel, WindowModel
from lm.models.base import LanguageModel, map_state
from lm.options import BaseOptions, option
from lm.plots.figure import HEIGHT, Plot, mark_tokens, plain
from lm.plots.probe import chosen, left_to_right, probe, probe_rows
from lm.plots.reading import labels, read_row

MOST_TOKENS = 300
NAMES = {"z": "update", "r": "reset", "i": "input", "f": "forget", "o": "output"}


@dataclass(frozen=True)
class Options(BaseOptions):
    layer: int = option(-1, "the layer, from 0; -1 is the top one")


def draw(model: LanguageModel, text: str, options: Options) -> Plot:
    model = left_to_right(model, "gates")
    ids, tokens = read_row(model, text, MOST_TOKENS)
    found = gates(model, ids)
    (layer,) = chosen("layer", [options.layer], max(map(len, found.values())))
    shown = {name: layers[layer] for name, layers in found.items() if layer < len(layers)}
    height = max(HEIGHT, 65 * (len(shown) + 1))
    figure = Plot(f"{model.name}: the gates of layer {layer}", height)
    means, *panels = figure.subplots(len(shown) + 1, sharex=True)
    for i, (axes, (name, gate)) in enumerate(zip(panels, shown.items(), strict=True)):
        colour, title = PALETTE[i % len(PALETTE)], f"{NAMES.get(name, '')} {name}".strip()
        image = axes.imshow(_like_with_like(gate).T, "Blues", vmin=0, vmax=1, aspect="auto")
        image.set_interpolation("nearest")
        axes.set_ylabel(f"{title}\n{gate.shape[1]} units", color=colour, fontsize=9)
        axes.set_yticks([])
        axes.tick_params(length=0)
        means.plot(gate.mean(axis=1), ["o-", "s--", "^:"][i % 3], c=colour, ms=3, label=name)
    means.set(ylabel="mean")
    means.tick_params(axis="x", length=0)
    means.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
    plain(means)
    mark_tokens(panels[-1].xaxis, labels(model, tokens), 470)
    figure.colorbar(image, ax=panels, ticks=[0, 0.5, 1], pad=-0.03, aspect=25)
    figure.values = {"layer": layer, "tokens": tokens, "gates": shown}
    return figure


def gates(model: NeuralModel, ids: np.ndarray) -> dict[str, list[np.ndarray]]:
    """By name, each layer's gate (time, units).

    The model reads a token at a time. However its loops are nested, the k-th sigmoid of each call
    is then the same gate.
    """
    steps, state = [], None
    for t in range(len(ids)):
        if isinstance(model, WindowModel):
            values = probe_rows(model, ids[None, : t + 1]).values
        else:
            values, _, state = probe(model, ids[None, t : t + 1], state)
            state = map_state(lambda part: part.detach(), state)
        sigmoids = [value for value in values if value.op == "sigmoid"]
        if not sigmoids and t:
            raise UserError(f"{model.name} has no gates: unlike a gru, it computes no sigmoid")
        steps.append([value.tensor.numpy().ravel() for value in sigmoids])
    if len({tuple(map(len, step)) for step in steps[1:]}) > 1:
        raise UserError(f"{model.name} computes different sigmoids from one token to the next")
    if [*map(len, steps[0])] != [*map(len, steps[1])]:  # with no state yet, it skipped some
        steps[0] = [np.full_like(gate, np.nan) for gate in steps[1]]
    found = defaultdict(list)
    for k, (value, gate) in enumerate(zip(sigmoids, zip(*steps, strict=True), strict=True)):
        found[value.name or f"gate {k}"].append(np.array(gate))
    return dict(found)


def _like_with_like(gate: np.ndarray) -> np.ndarray:
    """The units from the most open one on, each followed by the most similar that is left."""
    rows = np.nan_to_num(gate.T)
    order, used = [int(rows.sum(axis=1).argmax())], np.zeros(len(rows))
    while len(order) < len(rows):
        used[order[-1]] = np.inf
        order.append(int((((rows - rows[order[-1]]) ** 2).sum(axis=1) + used).argmin()))
    return gate[:, order]
