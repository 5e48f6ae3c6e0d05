"""The settings that `lm.train` uses where the user gives none, chosen from the text.

The aim is a good model within a few minutes on two cores. A larger text gets a wider model; a
text that there is time to read many times gets more dropout. Each family's own sizes and
rates are beside it, in `default_options` and `default_training`.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from lm.models import LogLinear, NeuralModel, WindowModel
from lm.models.base import Settings, Task, fork_rng
from lm.models.base.mistakes import construct
from lm.text import Text, Vocabulary
from lm.training.optimizers import own_defaults
from lm.training.settings import OPTIMIZERS, TrainOptions

MINUTES = 3  # the budget, if the text is too large to read EPOCHS times within it
EPOCHS = {"window": 15, "sequence": 30}
FEWEST_STEPS = 400
PATIENCE = 8
SPEED = 4e10  # about how many weights two cores apply to tokens in a second of training

# The learning rate and weight decay of each optimizer but AdamW, whose rate is in `usual_training`.
OTHER_OPTIMIZERS = {
    "adam": {"weight_decay": 0.0},
    "sgd": {"lr": 0.3, "weight_decay": 0.0, "clip": 1.0},
    "adadelta": {"lr": 1.0, "weight_decay": 0.0},
}


def usual_training(task: Task, window: bool) -> Settings:
    """The batch and AdamW's settings. A small text gets small batches, and so enough steps."""
    predictions = min(max(task.size // 100, 64), 1024 if window else 700 if task.words else 1600)
    # A rare word's weights get a large gradient only now and then. Adam must remember it, or the
    # tiny gradients in between, scaled up to full steps, drive the word's probability down.
    adam = {"weight_decay": 0.1, "beta2": 0.9999 if task.words else 0.99}
    if window:
        return adam | {"batch": predictions, "lr": 0.004, "clip": 0.0}
    length = 16 if task.size < 20_000 else 35 if task.words else 50
    return adam | {"batch": predictions // length, "length": length, "lr": 0.003, "clip": 1.0}


def dropout(words: bool, window: bool, size: int, epochs: float) -> float:
    """The dropout rate: 0 for one epoch, which cannot overfit, rising until about ten epochs."""
    for_words = 0.5 if size < 300_000 else 0.3 if window else 0.4
    most = for_words if words else min(0.3, 40_000 / size)
    return most * min(max(epochs - 1, 0) / 10, 1)


def choose(
    family: type[NeuralModel],
    vocabulary: Vocabulary,
    text: Text,
    given: Settings,
    options: Any,
    train: TrainOptions,
) -> Settings:
    """All the settings: those `given`, which `options` and `train` hold too, and the defaults."""
    size, words, window = len(text), vocabulary.wordlike, issubclass(family, WindowModel)
    task = Task(size, words, text.unit, given)
    shape = _default_options(family, task, options)
    chosen = family.default_training(task, usual_training(task, window)) | shape

    # A model that is made narrower than usual needs larger steps, and less dropout.
    sizes = [key for key in ("dim", "hidden") if key in given and key in shape]
    narrowed = min([1.0] + [float(np.min(getattr(options, key))) / shape[key] for key in sizes])
    chosen["lr"] = round(chosen["lr"] * min(narrowed**-0.7, 5), 4)
    if "dim" in sizes and words and options.dim < 100:
        chosen["init_scale"] = round(options.dim**-0.5, 2)
    ours = train.optimizer in OPTIMIZERS
    chosen |= OTHER_OPTIMIZERS.get(str(train.optimizer), {}) if ours else own_defaults(train)

    step = (train.batch or chosen["batch"]) * (train.length or chosen.get("length", 1))
    per_minute = 60 * SPEED / _token_cost(family, vocabulary, chosen | given)  # tokens
    if not (train.steps or train.epochs or train.minutes):
        steps = max(EPOCHS["window" if window else "sequence"] * size // step, FEWEST_STEPS)
        in_time = steps * step < MINUTES * per_minute
        chosen |= ({"steps": steps} if in_time else {"minutes": MINUTES}) | {"patience": PATIENCE}
        train = train.replace(steps=chosen.get("steps"), minutes=chosen.get("minutes"))
    epochs = _tokens_within(train, step, size, per_minute) / size
    if shape and hasattr(options, "dropout"):
        chosen["dropout"] = round(narrowed * dropout(words, window, size, epochs), 2)
    return chosen | given


def expected_tokens(
    family: type[NeuralModel], vocabulary: Vocabulary, size: int, options: Any, train: TrainOptions
) -> float:
    """About how many tokens a run will train on, once all its options are chosen."""
    cost = _token_cost(family, vocabulary, vars(options)) if train.minutes else 1
    return _tokens_within(train, (train.batch or 1) * (train.length or 1), size, 60 * SPEED / cost)


def _tokens_within(train: TrainOptions, step: int, epoch: int, minute: float) -> float:
    """The budget in tokens, given how many make a step, an epoch and a minute."""
    limits = [(train.steps, step), (train.epochs, epoch), (train.minutes, minute)]
    return min(limit * tokens for limit, tokens in limits if limit)


def _token_cost(family: type[NeuralModel], vocabulary: Vocabulary, settings: Settings) -> int:
    """The cost of training on one token, in the unit of SPEED: about the number of parameters."""
    if issubclass(family, LogLinear):
        return 1000 * len(vocabulary)  # it only adds rows, but is limited by memory's speed
    shape = {f.name: settings[f.name] for f in fields(family.Options) if f.name in settings}
    options = family.Options(**shape)
    with fork_rng(0):
        return max(construct(family, vocabulary, "line", options).parameter_count, 100_000)


def _default_options(family: type[NeuralModel], task: Task, options: Any) -> Settings:
    """The family's default options, less those that would go against what the user asked for."""
    owner: Any = next(cls for cls in family.__mro__ if "default_options" in vars(cls))
    if family.Options is not owner.Options:  # a subclass with its own options has its own defaults
        return {}
    shape = family.default_options(task)
    if getattr(options, "layers", 1) > 1 and hasattr(options, "each"):
        shape.pop("layers", None)  # the values of --hidden or --width say how many there are
    if "dropout" in task.given:
        shape.pop("input_dropout", None)
    return shape
