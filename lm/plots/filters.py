"""What a convolution's filters respond to, and which position of a text wins the max pooling."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import Rectangle
from numpy.lib.stride_tricks import sliding_window_view

import minigrad as mg
from lm.errors import UserError
from lm.models import NeuralModel
from lm.models.base import LanguageModel
from lm.options import option
from lm.plots import fonts
from lm.plots.figure import WIDTH, Plot, fitting, mark_tokens
from lm.plots.probe import ACTIVATIONS, Value, chosen, left_to_right, probe_rows
from lm.plots.reading import SearchOptions, labels, read_row, to_search
from lm.text import BOUNDARY, START_TOKEN, Text

MOST_TOKENS = 100
MOST_FILTERS = 12
SEARCHED = 200_000  # tokens at most
WORK = 4e10  # n-grams × n × parameters: a large model tries only the commoner n-grams
NGRAMS = 5  # shown for each filter
COLUMNS = 6
CAPTION: dict[str, Any] = {"fontsize": 9, "color": "#333333"}


@dataclass(frozen=True)
class Options(SearchOptions):
    filters: tuple[int, ...] = option((), "the filters to show, from 0 (default: the keenest)")
    top: int | None = option(
        None, "how many to find (default: 6, or 12 with no text)", minimum=1, maximum=MOST_FILTERS
    )
    layer: int = option(-1, "the convolution, from 0; -1 is the top one")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.filters) > MOST_FILTERS:
            raise UserError(f"there is room for {MOST_FILTERS} filters, not {len(self.filters)}")


class Convolution(NamedTuple):
    output: Value  # (rows, time, filters)
    n: int  # how many tokens a position of it depends on


def draw(model: LanguageModel, text: str | None, options: Options) -> Plot:
    model = left_to_right(model, "filters")
    sentence = None if text is None else read_row(model, text, MOST_TOKENS)
    found = convolutions(probe_rows(model, np.zeros((1, 2), np.int32)).values)
    if not found:
        raise UserError(f"{model.name} has no filters: it computes no convolution. A cnn does")
    (layer,) = chosen("layer", [options.layer], len(found))
    shown = chosen("filter", options.filters, found[layer].output.shape[-1])
    searched = to_search(model, options, text)
    ngrams = distinct_ngrams(model, searched, found[layer].n)
    responses = respond(model, ngrams, layer)
    mean, deviation = responses.mean(axis=0), np.maximum(responses.std(axis=0), 1e-6)
    best = np.argsort(-responses, axis=0)[:NGRAMS].T  # (filters, NGRAMS)

    title = f"{model.name}: what the filters of layer {layer} respond to"
    if sentence is None:
        keenness = (np.take_along_axis(responses, best.T, 0).mean(axis=0) - mean) / deviation
        shown = shown or _varied(keenness, ngrams[best[:, 0], -1], options.top or 2 * COLUMNS)
        figure = Plot(title, 60 + 115 * -(-len(shown) // COLUMNS))
        cards = figure.subplots()
    else:
        X, winners = pooling(model, sentence.ids, layer)
        z = (X - mean) / deviation
        peaks = z.argmax(axis=0) if winners is None else winners
        keenness = z[peaks, np.arange(len(peaks))]
        shown = shown or sorted(_varied(keenness, peaks, options.top or COLUMNS), key=peaks.take)
        figure = Plot(title, 324 + 150 * (len(shown) > COLUMNS))
        cards, axes = figure.subplots(2, height_ratios=[1, 1.25])
        tokens = ([START_TOKEN] * len(X) + sentence.tokens)[-len(X) :]
        _heat_map(figure, axes, z[:, shown], shown, None if winners is None else winners[shown])
        mark_tokens(axes.xaxis, labels(model, tokens), 460)
        figure.values = {"tokens": tokens, "responses": X[:, shown]}
        figure.values["winners"] = None if winners is None else winners[shown]
    written = {k: [_written(model, ngram) for ngram in ngrams[best[k]]] for k in shown}
    font = fonts.MONO if model.vocabulary.kind == "char" else fonts.SANS
    _cards(cards, written, WIDTH - (10 if sentence is None else 95), font)
    among = f"{len(ngrams):,} in {searched.name}"
    cards.set_title(f"The {ngrams.shape[1]}-grams that excite each most, of {among}", **CAPTION)
    figure.values |= {"layer": layer, "filters": shown, "ngrams": written}
    return figure


# Reading the network


def convolutions(values: list[Value]) -> list[Convolution]:
    """conv1d is unfold, reshape and affine. Its layer ends with any activation and residual sum."""
    reach: dict[Any, int] = {}  # for each node, how many positions back it depends on
    found: list[Convolution] = []
    for value in values:
        node, parent = value.node, value.node.parents[0]
        reach[node] = max(reach.get(each, 0) for each in node.parents)
        reach[node] += node.args[1].reach if value.op == "unfold" else 0
        if value.op == "affine" and _made_by(parent, "reshape", "unfold"):
            found.append(Convolution(value, reach[node] + 1))
        elif found and _goes_on(found[-1].output, value):
            found[-1] = found[-1]._replace(output=value)
    return found


def _made_by(node: Any, *ops: str) -> bool:
    """Whether these ops made a node, the last first."""
    for op in ops:
        if not hasattr(node, "op") or node.op.name != op:
            return False
        node = node.parents[0]
    return True


def _goes_on(last: Value, value: Value) -> bool:
    """Whether a value is the next stage of the same layer."""
    if not any(parent is last.node for parent in value.node.parents):
        return False
    is_maxout = value.shape[:2] == last.shape[:2] and value.op in ("reshape", "max")
    return is_maxout or (value.shape == last.shape and value.op in (*ACTIVATIONS, "add"))


def distinct_ngrams(model: NeuralModel, text: Text, n: int) -> np.ndarray:
    """The n-grams of a text (count, n), the commonest first. None has an unknown token."""
    ids = np.insert(text.ids[:SEARCHED], 0, BOUNDARY)
    ngrams = sliding_window_view(ids, min(n, len(ids)))
    wanted = ~np.isin(ngrams, model.vocabulary.unknown_ids).any(axis=1)
    if model.unit == "line":  # the model never reads on past the end of a line
        wanted &= (ngrams[:, 1:] != BOUNDARY).all(axis=1)
    if not wanted.any():
        raise UserError(f"{text.name} has no {n} known tokens in a row: give a longer --on")
    ngrams, counts = np.unique(ngrams[wanted], axis=0, return_counts=True)
    most = max(int(WORK / (n * model.parameter_count)), 1000)
    return ngrams[np.argsort(-counts, kind="stable")[:most]]


def respond(model: NeuralModel, ngrams: np.ndarray, layer: int) -> np.ndarray:
    """Each filter's response to each n-gram: (count, filters)."""
    rows, responses = max(model.positions_at_once() // ngrams.shape[1], 1), []
    for first in range(0, len(ngrams), rows):
        found = convolutions(probe_rows(model, ngrams[first : first + rows]).values)
        responses.append(found[layer].output.tensor.detach()[:, -1].numpy())
    return np.concatenate(responses)


def pooling(model: NeuralModel, ids: np.ndarray, layer: int) -> tuple[np.ndarray, Any]:
    """A layer X (time, filters), and each filter's winning position, or None with no max pooling.

    The gradient of the next token's loss goes back through the winner alone, and through the last
    position if the model reads that too. So this needn't know how the pooling was written.
    """
    values, logits, _ = probe_rows(model, ids[None])
    X = convolutions(values)[layer].output.tensor
    with mg.enable_grad(), mg.unfused():
        loss = -mg.log_softmax(logits.reshape(-1, model.V)[-1])[BOUNDARY]
        reached = mg.gradients(loss, [X])[0].numpy()[0] != 0
    responses = X.numpy()[0]
    winners = np.where(reached.any(axis=0), reached.argmax(axis=0), responses.argmax(axis=0))
    best = np.where(reached, responses, -np.inf).max(axis=0)
    by_max = (np.where(reached[:-1], responses[:-1], best) == best).all()
    return responses, winners if by_max and reached[:-1].any() else None


def _varied(keenness: np.ndarray, favourites: np.ndarray, count: int) -> list[int]:
    """The keenest filters, but a second with the same favourite only once each has had one."""
    seen: Counter[int] = Counter()
    turns = {}
    for k in np.argsort(-keenness).tolist():
        turns[k] = seen[favourites[k]]
        seen[favourites[k]] += 1
    return sorted(turns, key=turns.__getitem__)[:count]


# Drawing


def _written(model: NeuralModel, ngram: np.ndarray) -> str:
    tokens = labels(model, [model.vocabulary.tokens[i] for i in ngram])
    return (" " if model.vocabulary.kind == "word" else "").join(tokens)


def _cards(axes: Any, written: dict[int, list[str]], room: float, font: str) -> None:
    """A column of n-grams for each filter."""
    columns, lines = min(len(written), COLUMNS), NGRAMS + 1.7
    texts = [ngram for ngrams in written.values() for ngram in ngrams]
    size = fitting(texts, 0.86 * room / columns, 11, font)
    axes.set(xlim=(0, columns), ylim=(lines * -(-len(written) // columns), 0))
    axes.set_axis_off()
    for i, (k, ngrams) in enumerate(written.items()):
        y, x = divmod(i, columns)
        axes.add_patch(Rectangle((x + 0.02, lines * y), 0.96, lines - 0.3, color="#f3f3f3"))
        axes.text(x + 0.5, lines * y + 0.9, f"filter {k}", size=9, weight="bold", ha="center")
        for line, ngram in enumerate(ngrams):
            axes.text(x + 0.94, lines * y + line + 2, ngram, size=size, ha="right", family=font)


def _heat_map(figure: Plot, axes: Any, z: np.ndarray, shown: list[int], winners: Any) -> None:
    image = axes.imshow(z.T, "Oranges", vmin=0, vmax=max(z.max(), 1), aspect="auto")
    axes.set_yticks(range(len(shown)), [f"filter {k}" for k in shown], fontsize=9)
    axes.tick_params(length=0)
    for row, t in enumerate([] if winners is None else winners):
        axes.add_patch(Rectangle((t - 0.5, row - 0.5), 1, 1, fill=False, lw=2, clip_on=False))
    pooled = "this layer is not max-pooled" if winners is None else "a box wins the max pooling"
    title = f"The response to the n-gram that ends at each token; {pooled}"
    axes.set_title(title, **CAPTION)
    bar = figure.colorbar(image, ax=axes, pad=0.015, aspect=14)
    bar.set_label("SDs above its mean", fontsize=8)
    bar.ax.tick_params(labelsize=8)
