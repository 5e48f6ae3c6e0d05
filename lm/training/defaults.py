"""The settings that `lm.train` uses where the user gives none, chosen from the text.

The aim is a good model within a few minutes on two cores. A larger text gets a wider model; a
text that there is time to read many times gets more dropout. Each family's own sizes and
rates are beside it, in `default_options` and `default_training`.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from lm.errors import UserError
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
LEAST_DROPOUT = 0.02  # a lower rate isn't worth the time that its masks take
MOST_DECAY = 4  # lr × weight decay × steps, for a sequence model of words
FINE_TUNING_SHARE = 1 / 3  # of the usual rate, and of the usual number of steps
FINE_TUNING_LENGTH = 256  # tokens in a row, for a model that has learnt its positions already
SPEED = 4e10  # about how many weights two cores apply to tokens in a second of training

# The learning rate and weight decay of each optimizer but AdamW, whose rate is in `usual_training`.
OTHER_OPTIMIZERS = {
    "adam": {"weight_decay": 0.0},
    "sgd": {"lr": 0.3, "weight_decay": 0.0, "clip": 1.0},
    "adagrad": {"lr": 0.1, "weight_decay": 0.0},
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


def weight_decay(usual: float, lr: float, steps: float) -> float:
    """Each step takes lr × decay of a weight, so a long run would forget most of what it learnt."""
    return usual if lr * usual * steps <= MOST_DECAY else float(f"{MOST_DECAY / (lr * steps):.2g}")


def choose(
    family: type[NeuralModel],
    vocabulary: Vocabulary,
    text: Text,
    given: Settings,
    options: Any,
    train: TrainOptions,
    init: NeuralModel | None,
) -> Settings:
    """All the settings: those `given`, which `options` and `train` hold too, and the defaults."""
    size, words, window = len(text), vocabulary.wordlike, issubclass(family, WindowModel)
    task = Task(size, words, text.unit, given)
    shape = _default_options(family, task, options)
    chosen = family.default_training(task, usual_training(task, window)) | shape

    # A model that is made narrower than usual needs larger steps, and less dropout.
    narrowed = _narrowed(task, shape, options)
    chosen["lr"] = round(chosen["lr"] * min(narrowed**-0.7, 5), 4)
    if "dim" in _sizes_given(task, shape) and words and options.dim < 100:
        chosen["init_scale"] = round(options.dim**-0.5, 2)
    if train.optimizer not in OPTIMIZERS:
        chosen |= own_defaults(train)
    elif "optimizer" in given and train.optimizer != family.usual_optimizer:
        chosen |= OTHER_OPTIMIZERS.get(str(train.optimizer), {})

    network = init or _build(family, vocabulary, chosen | given)
    if (context := network and network.context_limit()) and text.unit == "stream":
        chosen |= _whole_windows(chosen, context, train.length, trained=init is not None)
    if init:
        chosen["lr"] = _fine_tuning_rate(chosen["lr"], init, given)

    step = (train.batch or chosen["batch"]) * (train.length or chosen.get("length", 1))
    per_minute = 60 * SPEED / _token_cost(network, vocabulary)  # tokens
    if not (train.steps or train.epochs or train.minutes):
        steps = max(EPOCHS["window" if window else "sequence"] * size // step, FEWEST_STEPS)
        steps = round(FINE_TUNING_SHARE * steps) if init else steps
        in_time = steps * step < MINUTES * per_minute
        chosen |= ({"steps": steps} if in_time else {"minutes": MINUTES}) | {"patience": PATIENCE}
        train = train.replace(steps=chosen.get("steps"), minutes=chosen.get("minutes"))
    epochs = _tokens_within(train, step, size, per_minute) / size
    if shape and hasattr(options, "dropout"):
        rate = round(narrowed * dropout(words, window, size, epochs), 2)
        chosen["dropout"] = rate if rate >= LEAST_DROPOUT else 0.0
    if words and not window and train.optimizer == "adamw" and chosen.get("weight_decay"):
        lr = train.lr or chosen["lr"]
        chosen["weight_decay"] = weight_decay(chosen["weight_decay"], lr, epochs * size / step)
    return chosen | given


def _sizes_given(task: Task, shape: Settings) -> list[str]:
    """Which widths the user chose. Word vectors are often short, and say nothing of the model."""
    widths = ("hidden",) if "embeddings" in task.given else ("dim", "hidden")
    return [key for key in widths if key in task.given and key in shape]


def _narrowed(task: Task, shape: Settings, options: Any) -> float:
    """The least ratio of a chosen width to the default, or for words to the text's own width."""
    enough = task.width if task.words else np.inf
    usual = {key: min(shape[key], enough) for key in _sizes_given(task, shape)}
    return min([1.0] + [float(np.min(getattr(options, key))) / usual[key] for key in usual])


def _whole_windows(chosen: Settings, context: int, length: int | None, trained: bool) -> Settings:
    """The batch of a model with learned positions. Those beyond a row's length aren't trained."""
    if length and length < context and not trained:
        raise UserError(
            f"with --length {length}, some of the {context} learned positions would never be "
            "trained. Make it the same as --span"
        )
    length = length or (min(context, FINE_TUNING_LENGTH) if trained else context)
    return {"length": length, "batch": max(chosen["batch"] * chosen["length"] // length, 1)}


def _fine_tuning_rate(usual: float, init: NeuralModel, given: Settings) -> float:
    """Adam moves every weight by about the rate, so a large model needs a lower one still."""
    adam = given.get("optimizer", init.usual_optimizer) in ("adam", "adamw")
    most = 8000 / init.parameter_count if adam else usual
    return float(f"{min(FINE_TUNING_SHARE * usual, most):.2g}")


def expected_tokens(
    family: type[NeuralModel],
    vocabulary: Vocabulary,
    size: int,
    options: Any,
    train: TrainOptions,
    init: NeuralModel | None,
) -> float:
    """About how many tokens a run will train on, once all its options are chosen."""
    network = (init or _build(family, vocabulary, vars(options))) if train.minutes else None
    cost = _token_cost(network, vocabulary)
    return _tokens_within(train, (train.batch or 1) * (train.length or 1), size, 60 * SPEED / cost)


def _tokens_within(train: TrainOptions, step: int, epoch: int, minute: float) -> float:
    """The budget in tokens, given how many make a step, an epoch and a minute."""
    limits = [(train.steps, step), (train.epochs, epoch), (train.minutes, minute)]
    return min(limit * tokens for limit, tokens in limits if limit)


def _token_cost(network: NeuralModel | None, vocabulary: Vocabulary) -> int:
    """The cost of training on one token, in the unit of SPEED: about the number of parameters."""
    if network is None or isinstance(network, LogLinear):
        return 400_000 + 500 * len(vocabulary)  # it is limited by the speed of memory
    return max(network.parameter_count, 100_000)


def _build(
    family: type[NeuralModel], vocabulary: Vocabulary, settings: Settings
) -> NeuralModel | None:
    """A model with these settings, to look at. A log-linear one has no size without its text."""
    if issubclass(family, LogLinear):
        return None
    shape = {f.name: settings[f.name] for f in fields(family.Options) if f.name in settings}
    options = family.Options(**shape)
    with fork_rng(0):
        return construct(family, vocabulary, "line", options)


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
