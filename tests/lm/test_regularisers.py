"""Dropout on U and on whole embeddings, and averaged weights."""

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.gradcheck import small_model
from lm.models.base import compilation
from lm.training import Interrupted, Trainer
from tests.lm.test_training import LINES, TINY, assert_same_weights, stopping

ALL = {"weight_dropout": 0.3, "embedding_dropout": 0.2, "average": 0.8, "unit": "stream", **TINY}


def test_a_token_loses_its_whole_embedding_wherever_it_is():
    model = small_model(lm.MODELS["gru"], {"embedding_dropout": 0.5, "dropout": 0})
    ids = np.tile(np.arange(model.V), (3, 2))
    plain = model.embed(ids).numpy()
    np.testing.assert_array_equal(plain, model.M.numpy()[ids])
    factors = model.train().embed(ids).numpy() / plain
    by_token = factors[0, : model.V, 0]
    assert set(by_token) == {0, 2} and (factors == by_token[ids][..., None]).all()


def test_weight_dropout_is_one_mask_on_u_for_every_step():
    layer, x = mg.nn.RNN(3, 6, weight_dropout=0.5), mg.randn(4, 5, 3)
    cell, (out, _) = layer.layers[0], layer(x)
    out.sum().backward()
    kept = cell.U.grad.numpy() != 0
    assert 0.2 < kept.mean() < 0.8 and cell.W.grad.numpy().all()
    with mg.no_grad():
        cell.U[...] = cell.U.numpy() * kept * 2
    np.testing.assert_allclose(layer.eval()(x)[0].numpy(), out.numpy(), atol=1e-6)


@pytest.mark.parametrize("holdout", [0, 0.1])
def test_the_average_is_what_is_validated_and_saved(holdout):
    raw = []

    class Noting(Trainer):
        def step(self, batch):
            loss = super().step(batch)
            raw.append(self.model.M.numpy())
            return loss

    options = {"steps": 4, "lr": 0.05, "holdout": holdout, "trainer": Noting, **TINY}
    model = lm.train("gru", LINES, average=0.8, **options)
    expected = np.average(raw, axis=0, weights=0.8 ** np.arange(4)[::-1])
    np.testing.assert_allclose(model.M.numpy(), expected, atol=1e-6)
    np.testing.assert_allclose(lm.train("gru", LINES, **options).M.numpy(), raw[3], atol=1e-4)


def test_they_resume_exactly(tmp_path):
    options = {"steps": 50, "length": 20, "holdout": 0.05, **ALL}
    whole = lm.train("lstm", LINES, **options)
    best = min(entry["valid_loss"] or np.inf for entry in whole.history)
    assert whole.record["valid"]["loss"] == pytest.approx(best)
    options |= {"output": tmp_path / "m", "resume": True}
    with pytest.raises(Interrupted):
        lm.train("lstm", LINES, trainer=stopping(23), **options)
    assert_same_weights(whole, lm.train("lstm", LINES, **options))


def test_they_compile(monkeypatch, device):
    pytest.importorskip("llvmlite")
    if device != "cpu":
        pytest.skip("no code is generated for the GPU")
    monkeypatch.setattr(compilation, "COMPILING", (0, 0))
    options = {"steps": 9, "length": 3, "holdout": 0, "optimizer": "sgd", **ALL}
    compiled, plain = (lm.train("lstm", LINES, compile=way, **options) for way in (True, False))
    for name, array in plain.arrays().items():
        np.testing.assert_allclose(compiled.arrays()[name], array, atol=1e-5)
    step = next(iter(compiled.compilation.functions.values())).report()
    assert step.compiled_calls == 9 and step.programs <= 4, step
