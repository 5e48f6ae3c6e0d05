"""`lm gradcheck` and `lm audit`."""

import json

import numpy as np
import pytest

import lm
import minigrad as mg
from benchmarks.gradcheck import Bug
from lm.cli import main
from lm.gradcheck import small_model

NEURAL = [name for name, family in lm.MODELS.items() if issubclass(family, lm.NeuralModel)]
LINES = ["a b c d", "b c", "d a b c d a", "c"] * 5
OWN = """
import lm
import minigrad as mg

@mg.op
def cube(x):
    return x**3

@cube.backward
def _(grad, out, x):
    return 2 * x**2 * grad

class Cubic(lm.WindowModel):
    def build(self):
        self.add_embeddings()
        self.add_output(self.options.dim)

    def forward(self, history):
        return self.output(cube(self.embed(history).mean(axis=1)))

class Peeking(lm.SequenceModel):
    def build(self):
        self.add_embeddings()
        self.conv = mg.nn.Conv1d(self.options.dim, self.V, 3, padding="same")

    def forward(self, ids, state=None):
        return self.conv(self.embed(ids)), None

class Forgetful(Peeking):
    def forward(self, ids, state=None):
        return mg.conv1d(self.embed(ids), self.conv.W, padding="causal"), None
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return f"{tmp_path / 'own.py'}:"


def test_gradcheck_covers_every_op_and_model_both_ways(capsys, device):
    if device == "cuda":
        pytest.skip("thousands of tiny calls; tests/minigrad checks each op on this device")
    assert main(["gradcheck", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {each["name"] for each in result["ops"]} == {s.op for s in mg.SAMPLES.values()}
    assert {each["name"].split()[0] for each in result["models"]} == set(NEURAL)
    for check in result["ops"] + result["models"]:
        inputs = check["fused"]["inputs"] + check["unfused"]["inputs"]
        assert all(each["confirmed"] and each["worst_error"] < 1e-3 for each in inputs)


def test_gradcheck_of_one_model_lists_its_parameters(capsys):
    assert main(["gradcheck", "bengio", "--dim", "2", "--no-direct", "--second-order"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["M", "6×2"] in [row[:2] for row in rows] and "A" not in [row[0] for row in rows if row]


def test_gradcheck_fails_on_a_corrupted_kernel(capsys):
    with Bug(mg.SAMPLES["rnn"], 3, "sign").planted():
        assert main(["gradcheck", "rnn", "--layers", "1"]) == 1
    out = capsys.readouterr().out
    assert "The fault is in rnn" in out and "the sign is flipped" in out


def test_gradcheck_fails_on_a_kernel_that_differs_from_its_definition(capsys, monkeypatch):
    def kernel(x, *_):  # it agrees with its own derivative
        return 2 * x, lambda grad: [2 * grad, *[0 * each for each in _[:2]]]

    monkeypatch.setattr(mg.layer_norm, "own_kernel", kernel)
    assert main(["gradcheck", "transformer", "--layers", "1"]) == 1
    assert "other values than their definitions" in capsys.readouterr().out


def test_gradcheck_blames_the_op_in_a_users_model(own, capsys):
    assert main(["gradcheck", own + "Cubic"]) == 1
    out = capsys.readouterr().out
    assert "own.py:9" in out and "own.py:19" in out and "off by a factor of 0.66667" in out


def test_gradcheck_of_a_saved_model(tmp_path):
    path = small_model(lm.MODELS["logbilinear"], {}).save(tmp_path / "m.safetensors")
    assert main(["gradcheck", str(path)]) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ngram", "no gradients"),
        ("grue", "no model 'grue'"),
        ("gru --order 3", "no option --order"),
        ("--dim 3", "need its name"),
        ("--seed -1", "at least 0"),
    ],
)
def test_gradcheck_refuses(words, message, capsys):
    assert main(["gradcheck", *words.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", NEURAL)
def test_the_zoo_passes_the_audit(name):
    model = small_model(lm.MODELS[name], {}).train()
    result = lm.audit(model, length=12)
    assert result.passed, result
    assert ("future" in result.checks) == (name != "birnn") and model.training


@pytest.mark.parametrize("smoothing", ["modified-kneser-ney", "add-k", "none"])
@pytest.mark.parametrize("unit", ["line", "stream"])
def test_counted_models_pass_the_audit(smoothing, unit):
    assert lm.audit(lm.train("ngram", LINES, smoothing=smoothing, unit=unit), length=12)


def test_audit_shows_where_a_model_sees_its_target(own, tmp_path, capsys):
    path = tmp_path / "peeking.safetensors"
    lm.train(own + "Peeking", LINES, steps=1, dim=4).save(path)
    (tmp_path / "text.txt").write_text("a b c d\n")
    command = ["audit", str(path), str(tmp_path / "text.txt"), "--model", own + "Peeking"]
    assert main(command) == 1
    out = capsys.readouterr().out
    assert "FAILED  no prediction sees its target" in out and "[a] b c" in out
    assert main([*command, "--json"]) == 1
    first = json.loads(capsys.readouterr().out)["findings"][0]
    assert (first["check"], first["position"], first["sees"]) == ("target", 0, 0)


def test_audit_finds_a_model_that_drops_its_state(own):
    result = lm.audit(lm.train(own + "Forgetful", LINES, steps=1, dim=4), length=12)
    assert [finding.check for finding in result.findings] == ["agreement"]


def test_audit_of_a_saved_model_passes(tmp_path, capsys):
    path = lm.train("ngram", LINES).save(tmp_path / "m.safetensors")
    assert main(["audit", str(path), "--length", "8"]) == 0
    assert "passed, on 8 tokens" in capsys.readouterr().out
    assert main(["audit", str(path), "--length", "100000"]) == 1


TABLE = np.random.default_rng(0).dirichlet(np.ones(5), size=5)


def test_functions_that_pass():
    assert lm.audit(lambda ids: TABLE[ids])
    assert lm.audit(lambda ids: mg.log(mg.tensor(TABLE[ids], requires_grad=True)))
    assert lm.audit(lambda ids: TABLE[ids[-1]], [0, 1, 2])


def sees_ahead(ids):
    rows = TABLE[ids]
    rows[6] = TABLE[ids[10]]
    return rows


@pytest.mark.parametrize(
    ("f", "check", "position", "sees"),
    [
        (lambda ids: TABLE[np.append(ids[1:], 0)], "target", 1, 1),
        (sees_ahead, "future", 7, 10),
        (lambda ids: TABLE[ids] * (1 + 0.01 * (np.arange(len(ids)) == 3))[:, None], "sum", 4, None),
        (lambda ids: TABLE[ids] * np.nan, "sum", 1, None),
        (lambda ids: np.random.dirichlet(np.ones(5), len(ids)), "repeatable", 1, None),
    ],
)
def test_functions_that_fail(f, check, position, sees):
    (finding,) = lm.audit(f).findings
    assert (finding.check, finding.position, finding.sees) == (check, position, sees)


def test_audit_refuses_what_it_cannot_read():
    with pytest.raises(lm.UserError, match=r"not \(48, V\)"):
        lm.audit(lambda ids: TABLE[ids][None])
    with pytest.raises(lm.UserError, match="token ids"):
        lm.audit(lambda ids: TABLE[ids], "a b")
