"""What a training step asks of the device, as counted by the stand-in."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from lm.models import MODELS, NeuralModel
from lm.text import TextOptions, load_dataset
from lm.training.batches import Batches
from lm.training.loop import Trainer
from lm.training.settings import OPTIMIZERS, TrainOptions
from tests.gpu import standin

NEURAL = [name for name, family in MODELS.items() if issubclass(family, NeuralModel)]


@pytest.fixture(autouse=True)
def _needs_stand_in(request):
    if request.config.getoption("device") != "stand-in":
        pytest.skip("run with --device stand-in")


def train(name, steps, device="cuda", **settings):
    """The losses, the model, and what the last step asked of the device."""
    mg.set_device(device), mg.seed(0)
    data = load_dataset(["the cat sat on the mat"] * 40, TextOptions(unit="stream"))
    family = MODELS[name]
    options = family.Options() if name == "loglinear" else family.Options(dropout=0.1, dim=8)
    model = family.for_text(data.vocabulary, data.train, options)
    trainer, losses = Trainer(model, TrainOptions(lr=0.01, weight_decay=0.1, **settings)), []
    for batch in itertools.islice(Batches.of(model, data.train, 4, 4), steps):
        standin.counts.clear()
        losses.append(trainer.step(batch))
    return standin.counts.copy(), [loss.item() for loss in losses], model


def test_loglinear_trains_op_by_op_as_it_does_on_the_cpu():
    np.testing.assert_allclose(train("loglinear", 5)[1], train("loglinear", 5, "cpu")[1], rtol=1e-3)


@pytest.mark.parametrize("name", [name for name in NEURAL if name != "loglinear"])
def test_a_step_is_one_upload_one_graph_and_one_wait(name):
    counts, losses, model = train(name, 12, clip=1.0)
    assert model.compilation.summary()["compiled"], model.compilation.summary()
    assert (counts["uploads"], counts["waits"]) == (1, 1)  # to learn if the gradient was finite
    carried = {"rnn": 1, "gru": 1, "lstm": 2, "cnn": 4, "transformer": 5}.get(name, 0)
    assert counts["launches"] <= 2 + 2 * carried  # the graph, and copies of the loss and the state
    np.testing.assert_allclose(losses, train(name, 12, "cpu", clip=1.0)[1], rtol=1e-3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_optimizer_waits(optimizer):
    assert train("bengio", 3, optimizer=optimizer, clip=0)[0]["waits"] == 0


def test_the_stand_in_is_strict():
    standin.counts.clear()
    x = mg.ones(3).array
    for misuse in (lambda: x + np.ones(3), lambda: np.asarray(x)):
        with pytest.raises(TypeError):
            misuse()
    assert float(x[np.array([7])].sum()) == 1
    assert standin.counts["waits"] == standin.counts["uploads"] == 1
