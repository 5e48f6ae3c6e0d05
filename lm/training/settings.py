"""The options of training. `lm.train` fills in those that are None from defaults.py."""

from dataclasses import dataclass

from lm.models.base import LanguageModel
from lm.options import BaseOptions, option
from lm.text import TextOptions

OPTIMIZERS = ("adamw", "adam", "sgd", "adagrad", "adadelta")


@dataclass(frozen=True)
class TrainOptions(BaseOptions):
    """If several of steps, epochs and minutes are given, the first to run out ends the run."""

    steps: int | None = option(None, "train for this many steps", minimum=1)
    epochs: float | None = option(None, "train for this many passes over the text", above=0)
    minutes: float | None = option(None, "train for this long", above=0)
    batch: int | None = option(None, "rows in a step", minimum=1)
    length: int | None = option(
        None, "tokens in a row, unless the model has a fixed window", minimum=1
    )
    optimizer: str | type = option(
        "adamw", f"the update rule: {', '.join(OPTIMIZERS)}, or FILE.py:CLASS"
    )
    lr: float | None = option(None, "the highest learning rate, reached after warm-up", above=0)
    warmup: float = option(
        0.02, "fraction of the budget in which the rate rises, before it decays", minimum=0, below=1
    )
    weight_decay: float | None = option(None, "for all parameters but vectors", minimum=0)
    beta1: float = option(
        0.9, "Adam's decay of the mean gradient; SGD's momentum", minimum=0, below=1
    )
    beta2: float = option(
        0.99, "Adam's decay of the mean squared gradient; 0.9999 for words", minimum=0, below=1
    )
    eps: float | None = option(None, "ε, which keeps an optimizer's divisor above 0", above=0)
    clip: float | None = option(None, "the largest norm of the gradient; 0 for no limit", minimum=0)
    average: float = option(
        0.0, "keep a moving average of the weights, with a decay such as 0.999", minimum=0, below=1
    )
    holdout: float | None = option(
        None,
        "with no --valid, the share of the text to validate on (default: up to 0.1)",
        minimum=0,
        below=1,
    )
    eval_every: int | None = option(
        None, "validate after every so many steps (default: to suit the run)", minimum=1
    )
    patience: int | None = option(
        None, "stop after this many validations in a row that are no better", minimum=1
    )
    seed: int = option(0, "the same seed gives the same model", minimum=0)
    init: str | LanguageModel | None = option(
        None, "fine-tune this saved model, which keeps its sizes and vocabulary"
    )
    embeddings: str | None = option(
        None, "start M from this text file of GloVe or word2vec vectors"
    )
    freeze: tuple[str, ...] = option(
        (), "hold this block fixed, such as M or layers.0; `lm info` lists them", repeated=True
    )


@dataclass(frozen=True)
class CountOptions(BaseOptions):
    """For an n-gram model. Counting is not random, so any seed gives the same model."""

    seed: int = 0
    holdout: float | None = option(None, "share of the text to validate on", minimum=0, below=1)


def option_groups(family: type[LanguageModel]) -> tuple[type, type, type]:
    """The classes that the keywords of `lm.train` belong to: the text's, the model's, the run's."""
    return TextOptions, family.Options, CountOptions if family.counted else TrainOptions
