"""One step of gradient descent."""

from typing import Any, TypeVar

import numpy as np

import minigrad as mg
from lm.core.files import Arrays
from lm.errors import UserError
from lm.models import MODELS, Batch, LogLinear, NeuralModel
from lm.models.base import State, fork_rng, map_state
from lm.models.base.mistakes import check_weights
from lm.text import BOUNDARY, Text
from lm.training.options import TrainOptions

T = TypeVar("T")

# Predictions times parameters. A smaller step keeps a GPU waiting for Python, so it is replayed.
REPLAY_BELOW = 2 * 10**10


class Trainer:
    """A model with its optimizer, and the state that it carries from one batch to the next.

    It puts the model in training mode. To train on several processes, a subclass overrides
    `gradients` and what follows it: see lm/training/parallel.py.
    """

    leads = True  # whether this process reports and saves

    def __init__(self, model: NeuralModel, options: TrainOptions | None = None) -> None:
        options = options or TrainOptions()
        self.model = model.train()
        check_weights(model, _trial_loss(model))
        self.optimizer = make_optimizer(model, options)
        self.clip = options.clip or None
        self.state: State = None
        # A replay runs none of a model's Python, so it is only for the models that we know, and
        # of those, the ones that read nothing but token ids.
        ours = type(model) in MODELS.values() and model.causal and type(model) is not LogLinear
        self.replay_below = REPLAY_BELOW // model.parameter_count if ours else 0
        self.replay = mg.Replay(self._whole_rows, model.parameters(), model.V)

    def step(self, batch: Batch) -> mg.Tensor:
        """Update the weights, and return the loss before it. Nothing here waits for a GPU."""
        loss = self.gradients(batch)
        self.optimizer.step(self.clip)
        return loss

    def gradients(self, batch: Batch) -> mg.Tensor:
        """Leave the gradient of the batch's mean loss in the parameters, and return that loss."""
        state = None if batch.fresh else self.state
        if batch.scored is None and batch.targets.size < self.replay_below:
            loss, self.state = self.replay(batch.inputs, batch.targets, state, self.model.training)
        else:
            loss, self.state = self._forward_and_backward(batch, state)
        return loss

    def _forward_and_backward(self, batch: Batch, state: State) -> tuple[mg.Tensor, State]:
        self.optimizer.zero_grad()
        loss, state = self.model.batch_loss(batch, state)
        loss.backward()
        return loss, map_state(mg.Tensor.detach, state)  # its values go on, but gradients stop here

    def _whole_rows(self, inputs: Any, targets: Any, state: State, training: bool) -> Any:
        """`training` is an argument so that steps with and without dropout are recorded apart."""
        return self._forward_and_backward(Batch(inputs, targets), state)

    @staticmethod
    def agree(value: T) -> T:
        """The leading process's value of something that may differ between processes."""
        return value

    def clock(self, seconds: float, stopping: bool) -> tuple[float, bool]:
        """The leading process's time, and whether any process has been asked to stop."""
        return seconds, stopping

    def summary(self, tokens: int) -> dict[str, Any]:
        """What to add to the record of a run that has trained on so many tokens."""
        return {}

    def snapshot(self) -> tuple[dict[str, Any], Arrays]:
        """All that the next step depends on, as JSON and arrays."""
        arrays = {f"weights/{name}": array for name, array in self.model.state_dict().items()}
        arrays |= {f"optimizer/{name}": a for name, a in self.optimizer.state_dict().items()}

        def put_aside(part: mg.Tensor) -> str:
            name = f"state/{len(arrays)}"
            arrays[name] = part.numpy()
            return name

        return {"state": map_state(put_aside, self.state), "random": mg.get_rng_state()}, arrays

    def restore(self, saved: dict[str, Any], arrays: Arrays) -> None:
        def under(prefix: str) -> Arrays:
            return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}

        self.model.load_state_dict(under("weights/"))
        self.optimizer.load_state_dict(under("optimizer/"))
        device = self.model.parameters()[0].device
        self.state = map_state(lambda name: mg.tensor(arrays[name], device=device), saved["state"])
        mg.set_rng_state(saved["random"])


def _trial_loss(model: NeuralModel) -> mg.Tensor:
    """A loss that uses every weight: of a short line, read afresh and then on from a state."""
    batch = model.whole(Text(np.array([model.V - 1] * 3 + [BOUNDARY], np.int32), model.unit))
    with fork_rng(0), mg.enable_grad():
        first, state = model.batch_loss(batch)
        return first + model.batch_loss(batch, state)[0]


def make_optimizer(model: NeuralModel, options: TrainOptions) -> Any:
    parameters = model.parameters()
    if not parameters:
        raise UserError(f"{model.name} has no parameters to train; make them in build()")
    # Decay would pull the output's bias away from the unigram, and a norm's gain towards 0.
    vectors = [p for name, p in model.named_parameters() if p.ndim < 2 or name.endswith(".b")]
    settings: dict[str, Any] = {"weight_decay": options.weight_decay or 0.0, "no_decay": vectors}
    if options.lr is not None:
        settings["lr"] = options.lr
    if options.optimizer == "sgd":
        return mg.optim.SGD(parameters, momentum=options.beta1, **settings)
    if options.optimizer == "adadelta":
        return mg.optim.Adadelta(parameters, **settings)
    adam = mg.optim.AdamW if options.optimizer == "adamw" else mg.optim.Adam
    return adam(parameters, betas=(options.beta1, options.beta2), **settings)
