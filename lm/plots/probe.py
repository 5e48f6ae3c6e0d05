"""Reading values from a forward pass. Every picture of a network's insides starts here.

Ops run unfused, so a GRU shows its sigmoids and `mg.attention` its softmax, and an observer keeps
each result. A value is found by the name that `Tensor.named` gave it, or else by its op. So a
model needs no code of its own to be plotted.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models import NeuralModel, SequenceModel, WindowModel
from lm.models.base import LanguageModel, State
from lm.models.base.batch import Inputs

ACTIVATIONS = {"tanh", "sigmoid", "relu", "elu", "gelu", "prelu", "step", "softplus"}


class Value(NamedTuple):
    """What one op computed."""

    name: str | None
    op: str
    tensor: mg.Tensor  # still in the graph, so gradients by it can be taken
    node: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def is_layer(self) -> bool:
        """Whether it counts as a layer's output: it has a name, or is an activation."""
        return self.name != "logits" and (self.name is not None or self.op in ACTIVATIONS)


class Pass(NamedTuple):
    values: list[Value]  # in the order in which they were computed
    logits: mg.Tensor
    state: State


def probe(model: NeuralModel, inputs: Inputs, state: State = None) -> Pass:
    """Run the model as for scoring, and keep all that it computes."""
    events: list[Any] = []
    with model.scoring(), _unfrozen(model), mg.enable_grad(), mg.unfused():  # noqa: SIM117
        with mg.observe(events.append):
            logits, state = model.logits(inputs, state)
    nodes = [event.node for event in events if event.node is not None]
    values = [Value(n.name, n.op.name, mg.Tensor(n.out, True, n), n) for n in nodes]
    return Pass(values, logits, state)


@contextlib.contextmanager
def _unfrozen(model: NeuralModel) -> Iterator[None]:
    """An op on frozen weights alone would make no node."""
    frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
    try:
        model.unfreeze()
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad = False


def probe_rows(model: NeuralModel, ids: np.ndarray) -> Pass:
    """Probe a causal model on ids (rows, time). A fixed window reads the end of each row."""
    return probe(model, last_window(model, ids))


def last_window(model: NeuralModel, ids: np.ndarray) -> np.ndarray:
    """What `probe_rows` reads of ids (rows, time): all, or a window filled with start markers."""
    if not isinstance(model, WindowModel):
        return ids
    return np.pad(ids, [(0, 0), (model.window, 0)])[:, -model.window :]


def neural(model: LanguageModel, needed: str) -> NeuralModel:
    if not isinstance(model, NeuralModel):
        raise UserError(f"{model.name} is no neural model, so it has no {needed}")
    return model


def left_to_right(model: LanguageModel, needed: str) -> NeuralModel:
    model = neural(model, needed)
    if not isinstance(model, SequenceModel | WindowModel):
        raise UserError(
            f"{model.name} doesn't read from left to right, as a plot of {needed} needs"
        )
    return model


def chosen(what: str, numbers: Sequence[int], count: int) -> list[int]:
    """A user's choice among `count` layers, heads or units. As in Python, -1 is the last."""
    for number in numbers:
        if not -count <= number < count:
            there = f"they are numbered from 0 to {count - 1}" if count > 1 else "0 is the only one"
            raise UserError(f"there is no {what} {number}: {there}")
    return list(dict.fromkeys(number % count for number in numbers))
