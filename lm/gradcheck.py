"""The gradient check of every op and model, with fused ops as single nodes and opened up."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.loading import Family
from lm.models import MODELS, NeuralModel
from lm.models.base import fork_rng
from lm.options import specs, split_options
from lm.text import Text, Vocabulary

LINES = ["a b c a a", "d", "c b d"]  # of unequal lengths, so that padding is checked too
SMALL = {"dim": 4, "hidden": 3, "layers": 2, "order": 3, "span": 3, "dropout": 0.1}
SMALL_INPUT = 32  # elements: for so few, directions save nothing

# Besides each family's defaults, the options that make it run other code.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "loglinear": [{"features": "ngrams", "cache": 3}],
    "bengio": [{"tie": True}],
    "cnn": [{"pool": "max"}, {"pool": "mean"}],
    "lstm": [{"tie": True, "weight_dropout": 0.3, "embedding_dropout": 0.3}],
    "transformer": [{"positions": "learned", "attention_bias": True}],
}


@dataclass(frozen=True)
class Check:
    """The reports on one op's sample, or on one model."""

    name: str
    fused: mg.Report
    unfused: mg.Report

    @property
    def passed(self) -> bool:
        return self.fused.passed and self.unfused.passed

    def to_dict(self) -> dict[str, Any]:
        reports = {"fused": self.fused.to_dict(), "unfused": self.unfused.to_dict()}
        return {"name": self.name, "passed": self.passed} | reports


def check_ops(order: int = 1, seed: int = 0) -> Iterator[Check]:
    """Each sample in minigrad's table of ops."""
    for sample in mg.SAMPLES.values():
        inputs = [mg.tensor(x, requires_grad=True) for x in sample.inputs(seed)]
        yield _both_ways(sample.op, sample.function, inputs, order, seed)


def check_zoo(order: int = 1, seed: int = 0) -> Iterator[Check]:
    """A small model of each neural family."""
    for name, family in MODELS.items():
        for options in [{}, *VARIANTS.get(name, [])] if issubclass(family, NeuralModel) else []:
            label = " ".join([name, *(k if v is True else f"{k}={v}" for k, v in options.items())])
            yield check_model(small_model(family, options, seed), order, seed, label)


def small_model(family: Family, options: dict[str, Any], seed: int = 0) -> NeuralModel:
    """A tiny model with random weights. Weights that start at zero would hide mistakes."""
    if not issubclass(family, NeuralModel):
        raise UserError(f"{family.name} is no neural model, so it has no gradients to check")
    given = split_options(options, family.Options, owner=family.name)[0]
    small = {name: value for name, value in SMALL.items() if name in specs(family.Options)}
    try:
        shape = family.Options(**(small | options))
    except UserError:  # what was given doesn't suit the small sizes, as --heads 8 doesn't
        shape = given
    vocabulary = Vocabulary(list("abcd"))
    with fork_rng(seed), mg.no_grad():
        model = family.for_text(vocabulary, Text.from_string(LINES, vocabulary, "line"), shape)
        for parameter in model.parameters():
            parameter[...] = parameter + 0.3 * mg.randn(parameter.shape)
    return model


def check_model(model: NeuralModel, order: int = 1, seed: int = 0, name: str = "") -> Check:
    """Check the gradient of the loss on a few lines, with dropout on as in training."""
    letters = dict(zip("abcd", np.resize(np.arange(model.V)[::-1][:-1], 4), strict=True))
    ids = [token for line in LINES for token in [*map(letters.get, line.split()), 0]]
    training = model.training
    try:
        with fork_rng(seed):
            text = Text(np.array(ids, np.int32), model.unit)
            return _both_ways(name or model.name, model.train().loss, [text], order, seed)
    finally:
        model.train(training)


def _both_ways(name: str, f: Callable, inputs: list, order: int, seed: int) -> Check:
    reports, values, state = [], [], mg.get_rng_state()
    check = partial(mg.gradcheck, f, *inputs, order=order, seed=seed, raise_on_failure=False)
    # It is one function both ways, so the second check takes the shortcut of random directions.
    for way, elements in (nullcontext(), None), (mg.unfused(), SMALL_INPUT):
        with way:
            reports.append(check(elements=elements))
            values.append(f(*inputs).numpy())
            mg.set_rng_state(state)
        reports[-1].function = name
    # A kernel and its derivative could agree with each other, and yet compute something else.
    if all(reports) and not np.allclose(values[0], values[1], rtol=1e-4, atol=1e-9):
        reports[0].failure = "The fused kernels give other values than their definitions."
    return Check(name, *reports)
