"""A text coloured by hidden units, and a search for those that tell something.

Most units flicker from token to token. One that stands for something, such as being inside a name
or a quotation, holds its value and then switches. So the search ranks units by their
autocorrelation; or, given a pattern, by their correlation with it.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_hex
from matplotlib.ticker import MaxNLocator

from lm.display import Passage, Span, span
from lm.errors import UserError
from lm.models import NeuralModel, WindowModel
from lm.models.base import Batch, LanguageModel
from lm.models.base.batch import cut_up, units
from lm.options import option
from lm.plots.coloured import MOST_TOKENS, add_key, coloured_texts
from lm.plots.figure import Plot
from lm.plots.probe import chosen, neural, probe
from lm.plots.reading import SearchOptions, Sentence, read, room, to_search
from lm.text import BOUNDARY, Text

COLOURS = LinearSegmentedColormap.from_list("units", ["#6db1e0", "#ffffff", "#f58b47"])
MOST_UNITS = 12
SEARCHED = 30_000  # tokens at most
WORK = 3e11  # tokens × parameters: a large model searches fewer
PIECE = 256  # tokens that a search reads from one fresh state
SHOWN, LINES = 200, 8  # the most characters and lines of a passage that is chosen for the user
ALIKE = 0.7  # a unit that correlates more than this with a better one is left out


@dataclass(frozen=True)
class Options(SearchOptions):
    units: tuple[int, ...] = option((), "the units to show, from 0 (default: the telling ones)")
    like: str | None = option(
        None, "find the units that follow a regular expression, such as '^[A-Z ]+:$'"
    )
    top: int = option(4, "how many units to find", minimum=1, maximum=MOST_UNITS)
    value: str | None = option(None, "the name of the value, such as c in an LSTM (default: h)")
    layer: int = option(-1, "which of the values of that name, from 0; -1 is the top layer")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.units and self.like is not None:
            raise UserError("--like finds units and --units names them: give one or the other")
        if len(self.units) > MOST_UNITS:
            raise UserError(f"there is room for {MOST_UNITS} units, not {len(self.units)}")


def draw(model: LanguageModel, text: str | None, options: Options) -> Plot:
    model = neural(model, "hidden units")
    sentence = None if text is None else read(model, text, MOST_TOKENS)
    name, layer, size, depth = choose_layer(model, options)
    found = dict.fromkeys(chosen("unit", options.units, size), "")
    if not found or sentence is None:
        searched = to_search(model, options, text)
        ids = searched.ids[: int(np.clip(WORK / model.parameter_count, 1000, SEARCHED))]
        h = activations(model, ids, name, layer, PIECE)
        found = found or find_units(model, replace(searched, ids=ids), h, options)
        sentence = sentence or _liveliest(model, ids, h[:, list(found)])
    h = activations(model, sentence.ids, name, layer)[:, list(found)]
    limit = float(f"{np.abs(h).max():.2g}") or 1.0
    colours = ScalarMappable(Normalize(-limit, limit), COLOURS)
    passages = [
        Passage(f"unit {unit}{reason}", _spans(model, sentence, colours.to_rgba(values)))
        for (unit, reason), values in zip(found.items(), h.T, strict=True)
    ]
    title = f"{model.name}: units of {name}" + f" in layer {layer}" * (depth > 1)
    figure, key = coloured_texts(title, passages)
    label = "value after reading the token" if model.causal else "value at the blank"
    add_key(figure, key, colours, label, ticks=MaxNLocator(4, symmetric=True))
    figure.values = {"value": name, "layer": layer, "units": list(found)}
    figure.values |= {"tokens": sentence.tokens, "activations": h}
    return figure


def _spans(model: NeuralModel, sentence: Sentence, colours: np.ndarray) -> list[Span]:
    vocabulary = model.vocabulary
    shown = vocabulary.tokeniser.legible(sentence.tokens)
    return [
        span(text, vocabulary.kind, to_hex(colour), unknown=token not in vocabulary)
        for text, token, colour in zip(shown, sentence.tokens, colours, strict=True)
    ]


# Reading a layer


def layers(model: NeuralModel, batch: Batch) -> dict[str, list[np.ndarray]]:
    """By name, each value that has a vector for every prediction: (batch.size, units)."""
    values, logits, _ = probe(model, batch.inputs)
    found = defaultdict(list)
    for value in values:
        # A loop over time ends by stacking its states.
        wanted = (value.is_layer or value.op == "stack") and value.node is not logits.node
        if wanted and value.shape[:-1] == batch.targets.shape:
            found[value.name or value.op].append(batch.unpadded(value.tensor.numpy()))
    return dict(found)


def choose_layer(model: NeuralModel, options: Options) -> tuple[str, int, int, int]:
    """The name of the value to show, its layer, and the numbers of units and of layers."""
    found = layers(model, model.whole(Text(np.array([1, BOUNDARY]), model.unit)))
    if not found:
        raise UserError(
            f"{model.name} has no hidden layer. If it is your own, name a value that has a vector "
            'for each token, as in h.named("h")'
        )
    name = options.value or ("h" if "h" in found else list(found)[-1])
    if name not in found:
        raise UserError(f"{model.name} has no value {name!r}, only {', '.join(found)}")
    (layer,) = chosen("layer", [options.layer], len(found[name]))
    return name, layer, found[name][layer].shape[-1], len(found[name])


def activations(
    model: NeuralModel, ids: np.ndarray, name: str, layer: int, piece: int = MOST_TOKENS + 1
) -> np.ndarray:
    """A layer at each token (len(ids), units): once it is read or, in a cloze model, predicted."""
    text = Text(np.append(ids, np.int32(BOUNDARY)), model.unit)
    starts, stops = cut_up(*units(text), min(piece, room(model) + 1))
    rows, parts = max(model.positions_at_once() // int((stops - starts).max()), 1), []
    for first in range(0, len(starts), rows):
        some = starts[first : first + rows], stops[first : first + rows]
        if isinstance(model, WindowModel):
            batch = model.batch_at(text, np.arange(some[0][0], some[1][-1]))
        else:
            batch = model.pieces(text, *some)
        parts.append(layers(model, batch)[name][layer])
    h = np.concatenate(parts)  # row t predicts token t, so it has read token t - 1
    return h[1:] if model.causal else h[:-1]


# The search


def find_units(model: NeuralModel, text: Text, h: np.ndarray, options: Options) -> dict[int, str]:
    """The best units, each with the reason to show it. h is (tokens, units)."""
    z = _standardised(h)
    if options.like is None:
        measure, scores = "autocorrelation", (z[1:] * z[:-1]).sum(axis=0) / len(z)
        order = np.argsort(-scores)
    else:
        inside = _standardised(_matches(model, text, options.like))
        measure, scores = "correlation with the pattern", inside @ z / len(z)
        order = np.argsort(-np.abs(scores))
    best: list[int] = []
    for unit in order.tolist():
        if options.like or all(abs(z[:, unit] @ z[:, other]) < ALIKE * len(z) for other in best):
            best.append(unit)
        if len(best) == options.top:
            break
    return {unit: f": {measure} {scores[unit]:.2f}" for unit in best}


def _standardised(x: np.ndarray) -> np.ndarray:
    """Each column with mean 0 and variance 1, so that a mean product is a correlation."""
    return (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-6)


def _matches(model: NeuralModel, text: Text, pattern: str) -> np.ndarray:
    """For each token, whether it ends within a match of the pattern."""
    pieces = list(map(model.vocabulary.decoder(), text.ids.tolist()))
    written = "".join(pieces)
    inside = np.zeros(len(written) + 1, bool)  # shifted by one, so that a length indexes it
    try:
        for match in re.finditer(pattern, written, re.MULTILINE):
            inside[match.start() + 1 : match.end() + 1] = True
    except re.error as error:
        raise UserError(f"--like {pattern!r} is no regular expression: {error}") from None
    # Part of a character has no text yet, and goes with the token that completes it.
    lengths = np.array([*map(len, pieces)])
    matched = inside[np.minimum(lengths.cumsum() + (lengths == 0), len(written))]
    if matched.all() or not matched.any():
        how_many = "all" if matched.any() else "none"
        raise UserError(
            f"--like {pattern!r} matches {how_many} of the {len(text):,} tokens searched in "
            f"{text.name}, so no unit can follow it"
        )
    return matched


def _liveliest(model: NeuralModel, ids: np.ndarray, h: np.ndarray) -> Sentence:
    """The few lines in which the units h (tokens, units) vary most."""
    length = max(SHOWN * len(ids) // max(len(model.vocabulary.decode(ids)), 1), 8)  # in tokens
    length, tokens = min(length, room(model)), model.vocabulary.tokens
    breaks = [i for i, token in enumerate(tokens) if i == BOUNDARY or "\n" in token]
    ends = np.flatnonzero(np.isin(ids, breaks))
    ends = np.append(ends if len(ends) else np.arange(length, len(ids), length), len(ids))
    passages = []
    for line, start in enumerate([0, *(ends[:-1] + 1)]):
        whole = [end for end in ends[line : line + LINES] if end - start <= length]
        if start < len(ids) and ids[start] not in breaks:
            passages.append(slice(start, whole[-1] if whole else start + length))
    liveliness = [h[at].std(axis=0).sum() * len(h[at]) ** 0.5 for at in passages]
    shown = np.trim_zeros(ids[passages[np.argmax(liveliness)]], "b") if passages else ids[:length]
    return Sentence(shown, [tokens[i] for i in shown])
