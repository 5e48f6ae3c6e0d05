"""Mistakes in a user's own model, and in naming an output."""

import json
import shlex
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import lm
from lm.cli import main
from lm.errors import UserError
from lm.training.callbacks.history import History

OWN = """import lm

class Good(lm.WindowModel):
    def build(self):
        self.add_embeddings()
        self.add_output(self.options.dim)
    def forward(self, history):
        return self.output(self.embed(history).mean(axis=1))

class Typo(Good):
    def forward(self, history):
        return self.outptu(history)

class Product(Good):
    def forward(self, history):
        return self.M @ self.M

class Wide(Good):
    def forward(self, history):
        return self.embed(history).mean(axis=1)

class Silent(Good):
    def forward(self, history):
        pass

class Empty(lm.WindowModel):
    pass

class Stateless(lm.SequenceModel):
    build = Good.build
    def forward(self, ids, state=None):
        return self.output(self.embed(ids))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line, check its exit status, and give what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN)
    Path("toy.txt").write_text("I love food\nwe eat food\n" * 10)

    def run(line, status=0):
        capsys.readouterr()
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.mark.parametrize("line", ["train {} toy.txt --steps 1", "gradcheck {}", "graph {}"])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Typo", "own.py, line 12: AttributeError"),
        ("Typo", "\n    return self.outptu(history)"),
        ("Product", "own.py, line 16: ValueError: matmul"),
        ("Wide", "Wide.forward must give logits of shape"),
        ("Silent", "but gave NoneType"),
        ("Empty", "Empty needs a build() method"),
        ("Stateless", "must return a pair"),
    ],
)
def test_a_fault_in_a_users_model_is_placed(run, line, name, message):
    assert message in run(line.format(f"own.py:{name}"), status=1)


def test_a_fault_met_on_loading_is_placed(run):
    run("train own.py:Good toy.txt --steps 1 -o good")
    Path("later.py").write_text(OWN.replace("add_embeddings", "add_embedings"))
    assert "later.py, line 5: AttributeError" in run("info good --model later.py:Good", status=1)


def test_no_output_replaces_a_users_class(run):
    run("train own.py:Good toy.txt --steps 1 -o good")
    run("train ngram toy.txt -o counts")
    for line in ["train own.py:Good toy.txt", "mix good counts --weights 1,1 --model own.py:Good"]:
        assert "own.py is an input" in run(f"{line} -o own.py --force", status=1)
    assert Path("own.py").read_text() == OWN


def test_a_model_file_is_not_passed_off_as_arpa(run):
    assert "lm export" in run("train ngram toy.txt -o toy.arpa", status=1)
    assert not Path("toy.arpa").exists()


def test_a_prefix_without_its_flag(run):
    assert "as --prefix" in run("sample model 'I love'", status=2)


def test_graph_gives_json(run):
    run("train gru toy.txt --steps 1 --unit line -o gru.safetensors")
    report = json.loads(run("graph gru.safetensors 'I love food' -o g.dot --json"))
    loss = pytest.approx(lm.load("gru.safetensors").evaluate(["I love food"]).loss, rel=1e-5)
    assert report == {"file": "g.dot", "model": "gru", "tokens": 4, "loss": loss}
    assert Path("g.dot").exists()


def test_a_model_too_large_to_train_still_loads(run, monkeypatch):
    model = lm.train("gru", "toy.txt", steps=1, output="gru.safetensors")
    machine = SimpleNamespace(total=20 * model.size())
    monkeypatch.setattr("lm.models.base.memory.SMALL", 0)
    monkeypatch.setattr("psutil.virtual_memory", lambda: machine)
    assert lm.load("gru.safetensors").parameter_count == model.parameter_count
    with pytest.raises(UserError, match="training this gru"):
        lm.train("gru", "toy.txt", steps=1)
    machine.total = model.size()
    with pytest.raises(UserError, match="GB of memory"):
        lm.load("gru.safetensors")


def test_repeating_an_interrupted_command_points_at_resume(run, monkeypatch):
    line = "train gru toy.txt --steps 5 -o gru.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(History, "entry", lambda self: signal.raise_signal(signal.SIGINT))
        run(line)
    assert "go on with --resume" in run(line, status=1)
    run(f"{line} --resume")
    assert "--resume" not in run(line, status=1)
