"""What a training step asks of the device, as counted by the stand-in."""

import numpy as np
import pytest

import minigrad as mg
from lm.models import MODELS, NeuralModel, WindowModel
from lm.models.base.batch import pieces
from lm.text import TextOptions, load_dataset
from lm.training.loop import Trainer
from lm.training.settings import OPTIMIZERS, TrainOptions
from tests.gpu import standin

NEURAL = [name for name, family in MODELS.items() if issubclass(family, NeuralModel)]


@pytest.fixture(autouse=True)
def _needs_stand_in(request):
    if request.config.getoption("device") != "stand-in":
        pytest.skip("run with --device stand-in")


def count_a_step(name, length=8, optimizer="adamw", clip=1.0):
    data = load_dataset(["the cat sat on the mat"] * 40, TextOptions(unit="stream"))
    family = MODELS[name]
    options = family.Options() if name == "loglinear" else family.Options(dropout=0.1)
    model = family.for_text(data.vocabulary, data.train, options)
    starts = np.arange(4) * 10
    if isinstance(model, WindowModel):
        batch = model.batch_at(data.train, starts)
    elif name == "birnn":
        batch = model.pieces(data.train, starts, starts + length)
    else:
        batch = pieces(data.train, starts, starts + length)
    trainer = Trainer(model, TrainOptions(optimizer=optimizer, clip=clip, weight_decay=0.1))
    trainer.step(batch)
    standin.counts.clear()
    trainer.step(batch)
    return standin.counts.copy(), batch


@pytest.mark.parametrize("name", NEURAL)
def test_a_step_waits_once_and_uploads_little_but_its_batch(name):
    counts, batch = count_a_step(name)
    assert counts["waits"] == 1  # at its end, to learn whether the gradient was finite
    indices = 2 if name == "birnn" else 1  # it also sends the number of each row
    constants = {"transformer": 4 * 4 * 8 * 71 + 4 * 4 * 71, "cnn": 4 * 4 * 72}.get(
        name, 0
    )  # masks
    sent = counts["uploaded bytes"]
    inputs = batch.inputs if name == "birnn" else [batch.inputs]
    assert 0 < sent <= indices * sum(each.nbytes for each in [*inputs, batch.targets]) + constants


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_optimizer_waits(optimizer):
    assert count_a_step("bengio", optimizer=optimizer, clip=0)[0]["waits"] == 0


def test_the_stand_in_is_strict():
    standin.counts.clear()
    x = mg.ones(3).array
    for misuse in (lambda: x + np.ones(3), lambda: np.asarray(x)):
        with pytest.raises(TypeError):
            misuse()
    assert float(x[np.array([7])].sum()) == 1
    assert standin.counts["waits"] == standin.counts["uploads"] == 1
