"""How far back a model looks: ‖∂ log p(last token) / ∂x_t‖, for each earlier embedding x_t."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import NullLocator

import minigrad as mg
from lm.errors import UserError
from lm.models import NeuralModel
from lm.models.base import LanguageModel
from lm.options import BaseOptions
from lm.plots.figure import HEIGHT, SMALLEST, Plot, legend, line_style, mark_tokens, plain
from lm.plots.probe import Value, last_window, left_to_right, probe_rows
from lm.plots.reading import labels, read_row

MOST_TOKENS = 1000
ROOM = 500  # points: about the width of the axes
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

Options = BaseOptions


def draw(models: Mapping[str, LanguageModel], text: str, options: Options) -> Plot:
    results: dict[str, dict[str, Any]] = {}
    by_tokens = defaultdict(list)  # models that split the text alike share their axes
    for name, each in models.items():
        model = left_to_right(each, "saliency")
        ids, (*tokens, target) = read_row(model, text, MOST_TOKENS)
        norms, p = saliency(model, ids[:-1], ids[-1])
        results[name] = {"tokens": tokens, "target": target, "probability": p, "norms": norms}
        by_tokens[tuple(labels(model, [*tokens, target]))].append(name)
    targets = " or ".join(dict.fromkeys(f"“{split[-1]}”" for split in by_tokens))
    title = f"What the prediction of {targets} depends on"
    figure = Plot(title, max(HEIGHT, 150 * len(by_tokens)))
    panels = figure.subplots(len(by_tokens), squeeze=False)[:, 0]
    for axes, (split, names) in zip(panels, by_tokens.items(), strict=True):
        lines = [_line(axes, results[name]["norms"], list(models).index(name)) for name in names]
        legend(axes, lines, [f"{name}: p = {results[name]['probability']:.2g}" for name in names])
        _mark(axes, split[:-1])
    figure.values = results
    return figure


def saliency(model: NeuralModel, ids: np.ndarray, target: int) -> tuple[np.ndarray, float]:
    """The gradient's norm at each of the ids, and the probability that `target` follows them."""
    values, logits, _ = probe_rows(model, ids[None])
    read = last_window(model, ids[None])[0]
    lookups = _lookups(model, values, read)
    with mg.enable_grad(), mg.unfused():
        log_p = mg.log_softmax(logits.reshape(-1, model.V)[-1])[int(target)]
        gradients = mg.gradients(log_p, [value.tensor for value, _ in lookups])
    squares = np.zeros(len(read))  # in float64, as a vanishing gradient's square would underflow
    for gradient, (_, places) in zip(gradients, lookups, strict=True):
        rows = gradient.numpy().reshape(len(read[places]), -1).astype(np.float64)
        squares[places] += (rows**2).sum(axis=1)
    norms = np.concatenate([np.zeros(len(ids)), np.sqrt(squares)])  # 0 before a fixed window
    return norms[-len(ids) :], float(np.exp(log_p.item()))


def _lookups(model: NeuralModel, values: list[Value], ids: np.ndarray) -> list[tuple[Value, slice]]:
    """The embeddings of the ids, each with its positions: a loop may look them up one by one."""
    found, start = [], 0
    for value in values:
        table = value.node.parents[0]
        if value.op in ("embedding", "getitem") and isinstance(table, mg.nn.Parameter):
            places = slice(start, start + value.tensor.size // (table.size // len(table)))
            rows = value.tensor.numpy().ravel()
            # A table of positions may be as long, but it is sliced and not looked up.
            of_tokens = len(table) == model.V or (len(table) > model.V and value.op == "embedding")
            if of_tokens and np.array_equal(rows, _rows(table, ids[places])):
                found.append((value, places))
                start = places.stop % len(ids)
    if not found:
        raise UserError(
            f"{model.name} looks up no embeddings of its tokens, so they have no gradient"
        )
    return found


def _rows(table: mg.Tensor, ids: np.ndarray) -> np.ndarray:
    return table.detach()[ids].numpy().ravel()


def _line(axes: Any, norms: np.ndarray, number: int) -> Any:
    """A line stops where the gradient is exactly zero, which a log scale can't show."""
    size = float(np.clip(ROOM / len(norms) / 2, 1, 5))
    return axes.plot(np.where(norms > 0, norms, np.nan), ms=size, **line_style(number))[0]


def _mark(axes: Any, tokens: Sequence[str]) -> None:
    axes.set(ylabel="‖∂ log p / ∂ embedding‖", xlim=(-1, len(tokens)))
    norms = np.concatenate([line.get_ydata() for line in axes.lines])
    shown = norms[norms > 0]
    if len(shown) and shown.max() > 100 * shown.min():
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(_power_of_ten)
    else:
        axes.set_ylim(0, None)
    mark_tokens(axes.xaxis, tokens, ROOM)
    what = "earlier token" if ROOM / len(tokens) >= SMALLEST else "position in the text"
    gaps = "; where a line is missing, the gradient is 0" if len(shown) < len(norms) else ""
    axes.set_xlabel(what + gaps)
    plain(axes)
    axes.grid(False, axis="x")


def _power_of_ten(y: float, position: int) -> str:
    return "10" + f"{np.log10(y):z.0f}".translate(SUPERSCRIPTS)
