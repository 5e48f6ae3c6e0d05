"""The settings that `lm.train` uses where the user gives none, chosen from the text.

The aim is a good model within a few minutes on two cores. A larger text gets a wider model; a
text that there is time to read many times gets more dropout.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from lm.models import MODELS, LogLinear, NeuralModel, WindowModel
from lm.models.base.neural import own_randomness
from lm.text import Text, Vocabulary
from lm.training.options import TrainOptions

Settings = dict[str, Any]

MINUTES = 3  # the budget, if the text is too large to read EPOCHS times within it
EPOCHS = {"window": 15, "sequence": 30}
FEWEST_STEPS = 400
PATIENCE = 8
SPEED = 4e10  # about how many weights two cores apply to tokens in a second of training

# The learning rate and weight decay of each optimizer but AdamW, whose rate is in `training`.
OTHER_OPTIMIZERS = {
    "adam": {"weight_decay": 0.0},
    "sgd": {"lr": 0.3, "weight_decay": 0.0, "clip": 1.0},
    "adadelta": {"lr": 1.0, "weight_decay": 0.0},
}


def shape_for_words(name: str, size: int) -> Settings:
    """A family's options for a text of `size` words."""
    d = 64 if size < 20_000 else 128 if size < 300_000 else 256
    small = min(d, 128)
    tied: Settings = {"dim": d, "tie": True, "init_scale": 0.05}
    recurrent = tied | {"hidden": d, "layers": 1}
    window = tied | {"order": 5 if size < 300_000 else 8, "dim": small}
    others: dict[str, Settings] = {
        "loglinear": {"order": 3, "features": ("previous", "earlier", "suffixes", "shape")},
        "logbilinear": window | {"dim": d // 2},
        "feedforward": window | {"hidden": 3 * d // 2, "activation": "relu"},
        "bengio": {"order": 5, "dim": small // 2, "hidden": small // 2},
        "cnn": recurrent | {"dim": small, "layers": 2, "residual": True, "span": 16},
        "transformer": {"dim": small, "layers": 2, "tie": True, "span": 32},
        "birnn": recurrent | {"dim": small, "hidden": small, "span": 8},
    }
    return others.get(name, recurrent)


def shape_for_letters(name: str, size: int) -> Settings:
    """The same for characters or bytes. Their embeddings are few, and all well trained."""
    d = 64 if size < 20_000 else 128
    wider = 192 if size >= 500_000 else d
    embeddings: Settings = {"init_scale": 1.0, "input_dropout": 0.0}
    recurrent = embeddings | {"dim": 64, "hidden": d, "layers": 2}
    others: dict[str, Settings] = {
        "loglinear": {"order": 6},
        "logbilinear": embeddings | {"order": 8, "dim": 32},
        "feedforward": embeddings | {"order": 10, "dim": 24, "hidden": 4 * d},
        "bengio": embeddings | {"order": 10, "dim": 24, "hidden": 4 * d},
        "cnn": recurrent | {"layers": 4, "residual": True, "span": 16},
        "transformer": embeddings | {"dim": 32 + d // 2, "layers": 3, "span": 48},
        "birnn": recurrent | {"layers": 1, "span": 12},
    }
    return others.get(name, recurrent | {"hidden": wider})


def training(name: str, window: bool, words: bool, size: int) -> Settings:
    """The batch and AdamW's settings. A small text gets small batches, and so enough steps."""
    predictions = min(max(size // 100, 64), 1024 if window else 700 if words else 1600)
    # A rare word's weights get a large gradient only now and then. Adam must remember it, or the
    # tiny gradients in between, scaled up to full steps, drive the word's probability down.
    adam = {"weight_decay": 0.1, "beta2": 0.9999 if words else 0.99}
    if name == "loglinear":
        lr = 0.02 if size < 300_000 else 0.01
        return adam | {"batch": 2 * predictions, "lr": lr, "clip": 0.0}
    if window:
        return adam | {"batch": predictions, "lr": 0.004, "clip": 0.0}
    length = 16 if size < 20_000 else 35 if words else 50
    settings = adam | {"batch": predictions // length, "length": length, "lr": 0.003, "clip": 1.0}
    if name in ("gru", "lstm", "birnn"):
        settings["lr"] = 0.004 if words else 0.008
        settings["weight_decay"] = 0.2 if not words and size >= 500_000 else 0.1
    return settings


def dropout(words: bool, window: bool, size: int, passes: float) -> float:
    """None for one pass, in which nothing can be memorised; the most from about ten."""
    for_words = 0.5 if size < 300_000 else 0.3 if window else 0.4
    most = for_words if words else min(0.3, 40_000 / size)
    return most * min(max(passes - 1, 0) / 10, 1)


def choose(
    family: type[NeuralModel],
    vocabulary: Vocabulary,
    text: Text,
    given: Settings,
    options: Any,
    train: TrainOptions,
) -> Settings:
    """All the settings: those `given`, which `options` and `train` hold too, and the defaults."""
    size, words, window = len(text), vocabulary.kind == "word", issubclass(family, WindowModel)
    parent = next((cls for cls in family.__mro__ if cls in MODELS.values()), None)
    name = getattr(parent, "name", "")
    chosen = training(name, window, words, size)
    # A model with options of its own has its own defaults.
    ours = family.Options is getattr(parent, "Options", None)
    shape = (shape_for_words if words else shape_for_letters)(name, size) if ours else {}
    chosen |= _without_conflicts(shape, given, options, text)

    # A model that is made narrower than usual needs larger steps, and can spare fewer units.
    sizes = [key for key in ("dim", "hidden") if key in given and key in shape]
    narrowed = min([1.0] + [float(np.min(getattr(options, key))) / shape[key] for key in sizes])
    chosen["lr"] = round(chosen["lr"] * min(narrowed**-0.7, 5), 4)
    if "dim" in sizes and words and options.dim < 100:
        chosen["init_scale"] = round(options.dim**-0.5, 2)
    chosen |= OTHER_OPTIMIZERS.get(train.optimizer, {})

    step = (train.batch or chosen["batch"]) * (train.length or chosen.get("length", 1))
    per_minute = 60 * SPEED / _work(family, vocabulary, chosen | given)  # tokens
    if not (train.steps or train.epochs or train.minutes):
        steps = max(EPOCHS["window" if window else "sequence"] * size // step, FEWEST_STEPS)
        in_time = steps * step < MINUTES * per_minute
        chosen |= ({"steps": steps} if in_time else {"minutes": MINUTES}) | {"patience": PATIENCE}
        train = train.replace(steps=chosen.get("steps"), minutes=chosen.get("minutes"))
    limits = [(train.steps, step), (train.epochs, size), (train.minutes, per_minute)]
    passes = min(limit * tokens for limit, tokens in limits if limit) / size
    if ours and hasattr(options, "dropout"):
        chosen["dropout"] = round(narrowed * dropout(words, window, size, passes), 2)
    return chosen | given


def _work(family: type[NeuralModel], vocabulary: Vocabulary, settings: Settings) -> int:
    """About how many weights a token passes through, or what its time is worth in them."""
    if issubclass(family, LogLinear):
        return 1000 * len(vocabulary)  # it only adds rows, but memory is slower than arithmetic
    shape = {f.name: settings[f.name] for f in fields(family.Options) if f.name in settings}
    with own_randomness(0):
        return max(family(vocabulary, "line", family.Options(**shape)).parameter_count, 100_000)


def _without_conflicts(shape: Settings, given: Settings, options: Any, text: Text) -> Settings:
    """Drop or change the defaults that would go against what the user asked for."""
    if getattr(options, "layers", 1) > 1 and hasattr(options, "each"):
        shape.pop("layers", None)  # the values of --hidden or --width say how many there are
    if getattr(options, "bare", False):
        shape.pop("tie", None)
    if given.get("pool") in ("max", "mean"):  # plain pooling is over the whole history
        shape |= {"span": 512 if text.unit == "line" else 64, "residual": False}
    if "dropout" in given:
        shape.pop("input_dropout", None)
    if "function" in given:
        shape.pop("features", None)
    return shape
