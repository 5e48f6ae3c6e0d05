"""Two commands at once, --force over a good model, and validations that take long."""

import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import lm
import minigrad as mg
from lm.cli import main
from lm.models.base import ModelFile
from lm.outputs import reserve_output
from lm.training import Diverged, Interrupted, Trainer
from lm.training.callbacks import progress, validation
from tests.lm.counted import zipf_lines
from tests.lm.test_training import assert_same_weights, stopping

LINES = zipf_lines(300)
TINY = {"dim": 4, "hidden": 4, "batch": 2, "length": 4, "steps": 10}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names():
    return sorted(path.name for path in Path().iterdir())


def starting(other):
    """A trainer that calls `other` once it has chosen its output, before it has written any."""

    class Starting(Trainer):
        def __init__(self, *args):
            super().__init__(*args)
            other()

    return Starting


def test_two_runs_that_start_together_get_a_name_each():
    second = starting(lambda: lm.train("gru", LINES, output=True, seed=2, **TINY))
    lm.train("gru", LINES, output=True, seed=1, trainer=second, **TINY)
    assert names() == ["gru-2.safetensors", "gru.safetensors"]
    assert [lm.load(name).record["options"]["seed"] for name in names()] == [2, 1]


@pytest.mark.parametrize("flags", [{}, {"force": True}, {"resume": True}])
def test_a_second_run_with_the_same_output_is_refused(flags):
    def second():
        with pytest.raises(lm.UserError, match="another lm command is writing"):
            lm.train("gru", LINES, output="./m", seed=2, **flags, **TINY)

    lm.train("gru", LINES, output="m", seed=1, trainer=starting(second), **TINY)
    assert names() == ["m"] and lm.load("m").record["options"]["seed"] == 1


@pytest.mark.parametrize(
    ("words", "name"), [("mix a b --weights 1,1", "mixture.safetensors"), ("export a", "a.arpa")]
)
def test_other_commands_keep_off_a_name_that_is_taken(words, name):
    for each in "ab":
        lm.train("ngram", LINES, output=each)
    with reserve_output(name, name):
        assert main([*words.split(), "-o", name, "--force"]) == 1
        assert main(words.split()) == 0
    assert set(names()) == {"a", "b", name.replace(".", "-2.")}


def test_a_good_model_outlasts_a_forced_run_that_diverges():
    good = lm.train("ngram", LINES).save("m.safetensors").read_bytes()
    with pytest.raises(Diverged, match=r"m\.unfinished\.safetensors"):
        lm.train("gru", LINES, output="m.safetensors", force=True, lr=1e30, **TINY)
    assert Path("m.safetensors").read_bytes() == good
    lm.train("gru", LINES, output="m.safetensors", force=True, **TINY)
    assert names() == ["m.safetensors"] and lm.load("m.safetensors").name == "gru"


@pytest.mark.parametrize("force", [True, False])
def test_a_forced_run_is_saved_aside_and_resumes(force):
    path = lm.train("ngram", LINES).save("m")
    path.chmod(0o600)
    mode = path.stat().st_mode
    with pytest.raises(Interrupted, match=r"m\.unfinished"):
        lm.train("gru", LINES, output="m", force=True, trainer=stopping(5), **TINY)
    assert lm.load("m").name == "ngram" and Path("m.unfinished").stat().st_mode == mode
    with pytest.raises(Interrupted, match="step 7"):
        lm.train("gru", LINES, output="m", force=force, resume=True, trainer=stopping(2), **TINY)
    lm.train("gru", LINES, output="m", force=force, resume=True, **TINY)
    assert names() == ["m"] and path.stat().st_mode == mode
    assert_same_weights(lm.load("m"), lm.train("gru", LINES, **TINY))


def test_a_file_of_the_users_is_not_taken_for_the_checkpoint():
    lm.train("ngram", LINES, output="m")
    Path("m.unfinished").write_text("mine")
    with pytest.raises(lm.UserError, match="in the way"):
        lm.train("gru", LINES, output="m", force=True, **TINY)
    assert Path("m.unfinished").read_text() == "mine"


def test_the_next_run_removes_what_a_killed_one_was_writing():
    dying = (
        "import os, minigrad as mg\n"
        "with mg.replacing('m') as a, mg.replacing('m.unfinished') as b, mg.replacing('n') as c:\n"
        "    a.touch(), b.touch(), c.touch(), os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", dying], check=True)
    assert len(names()) == 3
    lm.train("gru", LINES, output="m", **TINY)
    (others,) = mg.scratch_files("n")
    assert names() == [others.name, "m"]


def test_a_run_that_is_refused_leaves_the_scratch_file_of_the_other():
    with reserve_output("m", "m"), mg.replacing("m") as scratch:
        scratch.write_text("new")
        with pytest.raises(lm.UserError, match="another lm command"):
            lm.train("gru", LINES, output="m", **TINY)
    assert Path("m").read_text() == "new"


@pytest.mark.parametrize("method", ["estimate", "evaluate"], ids=["in mid-run", "the last"])
def test_a_signal_cuts_a_validation_short_and_the_run_resumes_exactly(method, monkeypatch):
    gru, options = lm.MODELS["gru"], TINY | {"steps": 400, "valid": zipf_lines(20, seed=1)}
    real, whole = getattr(gru, method), lm.train("gru", LINES, **options)

    def signalled(model, text):
        if text.name == "the text" and len(text) < 200:  # not a spot check
            signal.raise_signal(signal.SIGTERM)
            pytest.fail("the validation went on")
        return real(model, text)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(gru, method, signalled)
        lm.train("gru", LINES, output="m", **options)
    assert (ModelFile.read("m").record["steps"] == 400) == (method == "evaluate")
    resumed = lm.train("gru", LINES, output="m", resume=True, **options)
    if method == "estimate":  # had one of them run plainly, it would have rounded differently
        assert resumed.compile_summary() == whole.compile_summary()
    assert_same_weights(resumed, whole)
    assert [e["step"] for e in resumed.history] == [e["step"] for e in whole.history]
    assert resumed.record["valid"]["loss"] == pytest.approx(whole.record["valid"]["loss"], rel=1e-3)


def test_the_last_validation_keeps_to_the_budget(monkeypatch):
    """By this test's clock, scoring a token takes a millisecond, and nothing else takes any."""
    gru, clock, valid = lm.MODELS["gru"], [0.0], zipf_lines(8000, seed=1)
    real = gru.log_probs

    def slow(model, text):
        clock[0] += len(text) / 1000
        return real(model, text)

    monkeypatch.setattr(gru, "log_probs", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    result = lm.train("gru", LINES, valid=valid, minutes=2, **TINY).record["valid"]
    assert 10 < clock[0] < 12.1 and result["tokens"] > 4 * validation.FIRST_TOKENS
    assert result["text"] == f"the first {result['tokens']:,} tokens of the text"
    assert lm.train("gru", LINES, valid=valid, **TINY).record["valid"]["text"] == "the text"


def test_a_long_validation_shows_signs_of_life(monkeypatch, caplog):
    monkeypatch.setattr(progress, "TICK", 0.01)
    caplog.set_level("INFO", "lm")
    with progress.Progress(SimpleNamespace(budget=None), True).waiting("validating", expected=80):
        for _ in range(3000):
            if not caplog.messages:
                time.sleep(0.01)
    assert caplog.messages[0] == "validating: 0.01 s of about 80"
