"""Every model trains, scores and samples the same, compiled or not."""

import json

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.cli import main
from lm.models import MODELS, NeuralModel
from lm.models.base import compilation
from lm.text import Text

pytest.importorskip("llvmlite")

RNG = np.random.default_rng(0)
LINES = [" ".join(RNG.choice(list("abcdefg"), n)) for n in RNG.integers(1, 6, 150)]


class Own(lm.SequenceModel):
    def build(self):
        self.embedding = mg.nn.Embedding(self.V, 5)
        self.cell, self.out = mg.nn.Linear(10, 5), mg.nn.Linear(5, self.V)

    def forward(self, ids, state=None):
        h, hs = mg.zeros(len(ids), 5) if state is None else state, []
        for t in range(ids.shape[1]):
            h = mg.tanh(self.cell(mg.concatenate([self.embedding(ids[:, t]), h], axis=1)))
            hs.append(h)
        return self.out(mg.stack(hs, axis=1)), h


NEURAL = [family for family in MODELS.values() if issubclass(family, NeuralModel)]
NEURAL.remove(lm.LogLinear)  # the sizes of its arrays depend on the batch's tokens


@pytest.fixture(autouse=True)
def _on_the_cpu(device):
    if device != "cpu":
        pytest.skip("no code is generated for the GPU")


@pytest.mark.parametrize("unit", ["line", "stream"])
@pytest.mark.parametrize("family", [*NEURAL, Own], ids=lambda family: family.name)
def test_compiled_and_plain_agree(family, unit, monkeypatch):
    monkeypatch.setattr(compilation, "COMPILING", (0, 0))
    small = {"dim": 4, "hidden": 5, "span": 3, "dropout": 0.1, "length": 4}
    known = {*family.Options.__dataclass_fields__, *["length"] * (not hasattr(family, "window"))}
    options = {name: value for name, value in small.items() if name in known}
    options |= {"unit": unit, "steps": 8, "batch": 6, "holdout": 0, "optimizer": "sgd"}
    results = []
    for way in (mg.unfused(), mg.enable_grad()):
        with way:
            model = lm.train(family, LINES, progress=False, **options)
            text = Text.from_string(LINES[:2], model.vocabulary, unit)
            sample = model.generate(length=5, seed=0) if model.causal else ""
            results.append((model.state_dict(), model.log_probs(text), sample))
    (weights, scores, sample), compiled = results
    for name in weights:
        np.testing.assert_allclose(compiled[0][name], weights[name], atol=1e-5)
    np.testing.assert_allclose(compiled[1], scores, atol=1e-5)
    assert compiled[2] == sample
    reports = [function.report() for function in model.compilation.functions.values()]
    assert len(reports) == 2 + model.causal and not any(r.plain_calls for r in reports), reports


def test_commands_say_whether_they_compiled(tmp_path, monkeypatch, capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0
        report = json.loads(capsys.readouterr().out)
        return report["compiled"] or report["not_compiled_because"]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("\n".join(LINES * 3))
    train = "train feedforward text --unit stream --dim 4 --hidden 4 -o m --force"
    assert "too small" in run(f"{train} --steps 5") and "too small" in run("score m a")
    (tmp_path / "long").write_text("\n".join(LINES * 60))
    scored = "train rnn text --unit stream --valid long --dim 4 --hidden 4 --steps 1 -o scored"
    assert "too small" in run(scored) and run("eval scored long") is True
    assert "switched off" in run(f"{train} --steps 420 --no-compile")
    assert run(f"{train} --steps 420") is run("sample m --length 500") is True
    assert "switched off" in run("sample m --length 500 --no-compile")
    run("train rnn text --unit stream --dim 4 --hidden 4 --steps 1 -o rnn")
    assert run("eval rnn text") is True
