"""Budgets, best weights, and losing no work."""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.cli import main
from lm.errors import UserError
from lm.models import MODELS
from lm.models.base import ModelFile
from lm.text import load_dataset
from lm.training import Batches, Diverged, Interrupted, Trainer, TrainOptions
from lm.training.budget import Budget
from lm.training.callbacks import Callback
from lm.training.loop import fit, schedule

RNG = np.random.default_rng(0)
LINES = [" ".join(RNG.choice(list("abcdef"), RNG.integers(1, 9))) for _ in range(60)]
TINY = {"dim": 4, "hidden": 5, "batch": 3}
FLAGS = ["--dim", "4", "--hidden", "5", "--batch", "3"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("\n".join(LINES))
    return tmp_path


def stopping(at, number=signal.SIGINT):
    """A trainer that is sent a signal in the middle of a step."""

    class Stopping(Trainer):
        taken = 0

        def step(self, batch):
            self.taken += 1
            if self.taken == at:
                signal.raise_signal(number)
            return super().step(batch)

    return Stopping


def assert_same_weights(a, b):
    exact = mg.get_device() == "cpu"  # a GPU adds gradients up in any order
    for name, array in a.arrays().items():
        np.testing.assert_allclose(array, b.arrays()[name], rtol=0, atol=0 if exact else 1e-3)


def run(capsys, *words):
    status = main(["train", *words])
    return status, *capsys.readouterr()


def test_the_rate_warms_up_and_then_falls_to_zero():
    rates = [schedule(step / 10, (step + 1) / 10, warmup=0.2) for step in range(10)]
    assert rates == pytest.approx([0.5, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8])


def test_the_loop_needs_no_callback_and_calls_one_only_when_it_is_due():
    class Every(Callback):
        unit, due = "tokens", 6

        def __call__(self, loss):
            calls.append(budget.steps)
            self.due += 9

    data, options, calls = load_dataset(LINES), TrainOptions(steps=10, lr=0.01), []
    model = MODELS["bengio"](data.vocabulary)
    for callbacks in ([], [Every()]):
        before, budget = model.evaluate(data.train).loss, Budget(options, len(data.train))
        fit(Trainer(model, options), iter(Batches.of(model, data.train, 3)), budget, callbacks)
        assert budget.tokens == 30 and model.evaluate(data.train).loss != before
    assert calls == [2, 5, 8]


def test_budgets():
    steps = lm.train("gru", LINES, unit="stream", steps=7, length=4, **TINY).record
    assert (steps["steps"], steps["tokens"]) == (7, 7 * 3 * 4)
    assert lm.train("bengio", LINES, steps=7, **TINY).record["tokens"] == 7 * 3
    epochs = lm.train("gru", LINES, unit="line", epochs=2, holdout=0, **TINY).record
    assert epochs["tokens"] == 2 * sum(len(line.split()) + 1 for line in LINES)
    assert epochs["valid"] is None
    assert lm.train("gru", LINES, minutes=0.001, **TINY).record["seconds"] >= 0.06
    assert lm.train("gru", LINES, minutes=10, steps=3, **TINY).record["steps"] == 3


def test_the_best_weights_are_kept_and_patience_stops_early():
    options = {"dim": 16, "hidden": 64, "batch": 32, "lr": 0.02, "dropout": 0, "steps": 300}
    options |= {"holdout": 0.1}
    model = lm.train("feedforward", LINES, **options)
    losses = [entry["valid_loss"] for entry in model.history if entry["valid_loss"]]
    assert model.record["valid"]["loss"] == pytest.approx(min(losses))
    assert losses[-1] > min(losses) + 0.3  # it did overfit
    assert lm.train("feedforward", LINES, patience=2, **options).record["steps"] < 200


def test_a_licence_at_the_end_does_not_pick_the_weights():
    lines = [" ".join(RNG.choice(list("ab"), 20)) for _ in range(600)] + ["you may not"] * 375
    assert lm.train("bengio", lines, steps=100, lr=0.05).record["valid"]["perplexity"] < 2.6


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "adagrad", "adadelta"])
def test_each_optimizer_learns_at_its_default_rate(optimizer):
    model = lm.train("feedforward", ["a b c d"] * 50, optimizer=optimizer, steps=100)
    assert model.record["valid"]["perplexity"] < 1.5


def test_a_seed_fixes_the_model_and_leaves_the_callers_randomness_alone():
    before, handler = mg.get_rng_state(), signal.getsignal(signal.SIGINT)
    a, b, c = (lm.train("gru", LINES, steps=3, dropout=0.3, seed=s, **TINY) for s in (1, 1, 2))
    assert_same_weights(a, b)
    assert not np.allclose(a.arrays()["M"], c.arrays()["M"], atol=0.01)
    assert (mg.get_rng_state(), signal.getsignal(signal.SIGINT)) == (before, handler)


def test_the_output_bias_starts_at_the_unigram():
    model = lm.train("gru", ["a a a a a a a b"] * 99, steps=1, lr=1e-9, holdout=0, **TINY)
    assert np.exp(model.b.numpy()) == pytest.approx([1 / 9, 0, 7 / 9, 1 / 9], abs=0.003)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("tokens", ["word", "char", "byte"])
def test_a_text_of_twenty_characters_trains(name, tokens):
    budget = {} if name == "ngram" else {"steps": 2, "batch": 1000}
    model = lm.train(name, ["thé cat sat on a mat"], tokens=tokens, **budget)
    assert np.isfinite(model.evaluate(["a cat"]).loss)


@pytest.mark.parametrize("name", ["bengio", "gru", "cnn", "birnn"])
def test_one_enormous_line_trains_in_pieces(name):
    model = lm.train(name, ["a b c " * 5000], unit="line", steps=3, **TINY)
    assert model.record["tokens"] <= 3 * 512


@pytest.mark.parametrize(
    ("name", "unit", "steps", "stops"),
    [
        ("bengio", "line", 10, [5]),
        ("gru", "line", 10, [5]),
        ("lstm", "stream", 70, [5, 18, 30]),
        ("cnn", "stream", 10, [5]),
        ("transformer", "stream", 10, [5]),
        ("birnn", "stream", 10, [5]),
    ],
)
def test_an_interrupted_run_resumes_exactly(name, unit, steps, stops):
    options = {"unit": unit, "steps": steps, "dropout": 0.2, **TINY}
    whole = lm.train(name, LINES, **options)
    for stop in stops:
        with pytest.raises(Interrupted, match="--resume"):
            lm.train(name, LINES, output="m", resume=True, trainer=stopping(stop), **options)
        assert lm.load("m").record["status"] == "unfinished"
    resumed = lm.train(name, LINES, output="m", resume=True, **options)
    assert_same_weights(whole, resumed)
    assert_same_weights(whole, lm.load("m"))
    assert [entry["step"] for entry in resumed.history] == [e["step"] for e in whole.history]
    assert ModelFile.read("m").resume is None


def test_resuming_counts_the_time_already_spent():
    with pytest.raises(Interrupted):
        lm.train("gru", LINES, output="m", minutes=10, trainer=stopping(2, signal.SIGTERM), **TINY)
    file = ModelFile.read("m")
    file.record["seconds"] = 599.99999
    file.write("m")
    assert lm.train("gru", LINES, output="m", minutes=10, resume=True, **TINY).record["steps"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": 6}, "had --hidden 5, and now has --hidden 6"),
        ({"steps": 20}, "had --steps 10, and now has --steps 20"),
        ({"text": LINES[::-1]}, "another text"),
        ({"model": "lstm"}, "holds the model gru"),
    ],
)
def test_another_run_is_not_resumed(change, message, folder):
    command = {"model": "gru", "text": LINES, "steps": 10, "output": "m", **TINY}
    with pytest.raises(Interrupted):
        lm.train(trainer=stopping(5), **command)
    before = (folder / "m").read_bytes()
    with pytest.raises(UserError, match=message):
        lm.train(resume=True, **command | change)
    assert (folder / "m").read_bytes() == before


def test_resuming_with_no_output_finds_the_run(capsys, folder):
    command = ["gru", "text.txt", "--steps", "10", *FLAGS]
    run(capsys, *command, "--seed", "1")
    with pytest.raises(Interrupted):
        lm.train("gru", "text.txt", output=True, steps=10, trainer=stopping(5), **TINY)
    assert "resuming gru-2.safetensors from step 5" in run(capsys, *command, "--resume")[2]
    assert "finished already" in run(capsys, *command, "--resume")[2]
    assert len(list(folder.glob("*.safetensors"))) == 2


@pytest.mark.parametrize("options", [{"steps": 1}, {"steps": 5000}, {"steps": 50, "lr": 1e30}])
def test_a_run_that_diverges_stops_and_keeps_sound_weights(options):
    with pytest.raises(Diverged, match="lower --lr") as caught:
        lm.train("bengio", LINES, output="m", **{"lr": 300, "weight_decay": 0} | TINY | options)
    assert caught.value.model.record["steps"] < 200
    assert lm.load("m").evaluate(LINES).perplexity < 8


def test_divergence_late_in_a_run_keeps_the_best_validated_weights():
    class Exploding(Trainer):
        def step(self, batch):
            if self.steps >= 100:
                self.optimizer.lr = 1e30
            return super().step(batch)

    with pytest.raises(Diverged):
        lm.train("bengio", ["a b c"] * 30, output="m", steps=500, lr=0.05, trainer=Exploding)
    assert lm.load("m").evaluate(["a b c"]).perplexity < 1.1


def test_a_full_disk_leaves_the_last_save(monkeypatch, capsys):
    write = ModelFile.write

    def once(file, path):
        if os.path.exists(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, path)

    monkeypatch.setattr(ModelFile, "write", once)
    status, _, err = run(capsys, "gru", "text.txt", "-o", "m", "--steps", "5", *FLAGS)
    assert status == 1 and "No space left on device; it still holds the last save" in err
    assert lm.load("m").record["steps"] == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_a_real_process_can_be_stopped_or_killed(ending, folder):
    command = [sys.executable, "-m", "lm", "train", "gru", "text.txt", "-o", "m", "--minutes", "5"]
    with subprocess.Popen([*command, *FLAGS], stderr=subprocess.PIPE, text=True) as process:
        while not (folder / "m").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(getattr(signal, ending))
        err = process.communicate()[1]
    assert "Traceback" not in err
    assert ending == "SIGKILL" or (process.returncode == 0 and "--resume" in err)
    assert ModelFile.read("m").resume and lm.load("m").evaluate(LINES).perplexity < 20


def test_files_are_never_replaced_unasked(capsys, folder):
    command = ["gru", "text.txt", "--steps", "1", *FLAGS]
    (folder / "m").write_text("mine")
    for flags, message in [
        (["-o", "m"], "--force"),
        (["-o", "m", "--resume"], "not a model"),
        (["-o", "text.txt", "--force"], "is an input"),
        (["-o", "nowhere/m"], "no folder"),
    ]:
        status, _, err = run(capsys, *command, *flags)
        assert status == 1 and message in err and "training" not in err
    assert (folder / "m").read_text() == "mine"
    assert run(capsys, *command, "-o", "m", "--force")[0] == 0
    assert lm.load("m").name == "gru"


@pytest.mark.parametrize("name", ["ngram", "gru", "birnn"])
def test_the_json_report(name, capsys):
    budget = [] if name == "ngram" else ["--steps", "2", *FLAGS]
    status, out, _ = run(capsys, name, "text.txt", "--valid", "text.txt", "--json", *budget)
    report, model = json.loads(out), lm.load(f"{name}.safetensors")
    assert status == 0 and {"steps", "tokens", "seconds"} < set(report)
    assert report["parameters"] == model.parameter_count
    assert report["valid"] == model.evaluate("text.txt").to_dict()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gru", "--order", "3"], "gru has no option --order"),
        (["bengio", "--length", "3"], "bengio has no option --length"),
        (["ngram", "--lr", "1"], "ngram has no option --lr"),
        (["gru", "--lr", "0"], "--lr must be above 0"),
        (["gru", "--hidden", "3000000"], "GB of memory"),
        (["bengio", "--lr", "1000", "--steps", "3"], "lower --lr"),
    ],
)
def test_mistakes_get_a_message(words, message, capsys):
    status, _, err = run(capsys, words[0], "text.txt", *words[1:])
    assert status == 1 and message in err


class Descent(mg.optim.Optimizer):
    state_names = ("velocity",)

    def update(self, w, g, state):
        state.velocity = 0.9 * state.velocity + g
        return w - self.lr * state.velocity


def test_a_students_optimizer_trains_and_resumes_as_ours_does():
    options = {"steps": 8, "lr": 0.2, "weight_decay": 0.01, "clip": 1.0, **TINY}
    ours = lm.train("gru", LINES, optimizer="sgd", **options)
    options |= {"optimizer": Descent, "output": "m", "resume": True}
    with pytest.raises(Interrupted):
        lm.train("gru", LINES, trainer=stopping(4), **options)
    with pytest.raises(UserError, match="it had --optimizer Descent"):
        lm.train("gru", LINES, **options | {"optimizer": "sgd"})
    assert_same_weights(ours, lm.train("gru", LINES, **options))


def test_a_students_optimizer_from_the_command_line(capsys, folder):
    (folder / "mine.py").write_text(
        "import minigrad as mg\n"
        "class Bare(mg.optim.Optimizer):\n"
        "    def update(self, w, g, state): return w - self.lr * g\n"
        "class Rated(Bare):\n"
        "    def __init__(self, parameters, lr=0.7): super().__init__(parameters, lr)\n"
    )
    command = ["gru", "text.txt", "--steps", "2", "--json", *FLAGS, "--optimizer"]
    options = json.loads(run(capsys, *command, "mine.py:Rated")[1])["options"]
    assert (options["lr"], options["weight_decay"]) == (0.7, 0)
    assert "needs --lr" in run(capsys, *command, "mine.py:Bare")[2]
    assert "must be one of adamw" in run(capsys, *command, "adan")[2]
    assert "is an input" in run(capsys, *command, "mine.py:Rated", "-o", "mine.py", "--force")[2]


def validated(model):
    return [entry["step"] for entry in model.history if entry["valid_loss"]]


def test_eval_every_holds_across_a_resume():
    options = {"steps": 10, "eval_every": 3, "holdout": 0.1, "output": "m", "resume": True, **TINY}
    with pytest.raises(Interrupted):
        lm.train("gru", LINES, trainer=stopping(6), **options)
    assert validated(lm.train("gru", LINES, **options)) == [3, 6, 9, 10]
    with pytest.raises(UserError, match="needs a text to validate on"):
        lm.train("gru", LINES, steps=2, eval_every=1)


def test_a_short_run_gets_a_curve():
    model = lm.train("bengio", LINES, valid=LINES[::-1] * 20, steps=20, **TINY)
    assert validated(model) == [5, 10, 15, 20] and len(model.history) == 20
