"""The model file, and the rules for outputs."""

import errno
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lm
import minigrad as mg
from lm.cli import main
from lm.models.base import ModelFile
from lm.models.base.model_file import VERSION
from lm.outputs import check_output, reserve_output
from tests.lm.counted import quick
from tests.lm.markov import Markov, random_markov

LINES = ["I love food", "you love music", "we eat food"] * 3


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = lm.train("gru", LINES, dim=4, hidden=4, steps=2, progress=False)
    return model.save(tmp_path_factory.mktemp("saved") / "gru.safetensors")


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_version_still_scores_as_it_did(version):
    """Each is a mixture of the whole causal zoo, or a birnn. tests/lm/formats/make.py made them."""
    folder = Path(__file__).parent / "formats"
    expected = json.loads((folder / f"version-{version}.json").read_text("utf-8"))
    for name, log_prob in expected.items():
        model = lm.load(folder / name)
        assert model.score("we love zebra food").log_prob == pytest.approx(log_prob, rel=1e-4)


def test_the_file_is_plain_safetensors(saved):
    with safe_open(saved, framework="numpy") as file:
        metadata, table = file.metadata(), file.get_tensor("M")
    header = json.loads(metadata["header"])
    assert (metadata["format"], metadata["version"]) == ("minigrad-lm", str(VERSION))
    assert (header["model"], header["options"]["dim"]) == ("gru", 4)
    assert table.shape == (len(header["vocabulary"]["tokens"]), 4)
    model = lm.load(saved)
    assert model.history == header["history"] != [] and model.record["steps"] == 2


def test_the_trainers_state_travels_apart_from_the_weights(saved, tmp_path):
    file = ModelFile.read(saved)
    file.resume, file.resume_arrays = {"place": [1, 2]}, {"M": np.arange(3), "t": np.array(7)}
    file.write(tmp_path / "run")
    again = ModelFile.read(tmp_path / "run")
    assert again.resume == {"place": [1, 2]} and again.resume_arrays["t"].shape == ()
    assert lm.load(tmp_path / "run").prob("I") == lm.load(saved).prob("I")


@quick
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_damage_anywhere_is_reported_or_harmless(saved, place, bit, cut):
    data, path = bytearray(saved.read_bytes()), saved.with_name("damaged.safetensors")
    at = int(place * len(data))
    data[at] ^= 1 << bit
    path.write_bytes(data[:at] if cut else data)
    try:
        model = lm.load(path)
    except lm.UserError as error:
        assert path.name in str(error)
    else:
        assert model.score("I love food") == lm.load(saved).score("I love food")


def test_a_changed_weight_is_damage(saved, tmp_path):
    data = bytearray(saved.read_bytes())
    data[-4] ^= 1
    (tmp_path / "m").write_bytes(data)
    with pytest.raises(lm.UserError, match=r"damaged.*checksum"):
        lm.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": "pt"}, "not a model saved by lm"), ({"version": "99"}, "version 99.*newer")],
)
def test_foreign_and_newer_files(saved, tmp_path, change, message):
    with safe_open(saved, framework="numpy") as file:
        save_file(load_file(saved), tmp_path / "m", file.metadata() | change)
    with pytest.raises(lm.UserError, match=message):
        lm.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "os.system"}, "no model 'os.system'"),
        ({"user_class": "trap.py:Trap"}, "only code that you name"),
        ({"options": {"dim": 5}}, "don't fit its settings"),
        ({"options": {"dim": "many"}}, "--dim must be a whole number"),
        ({"options": {"colour": 1}}, "no option --colour"),
        ({"vocabulary": []}, "vocabulary is damaged"),
        ({"unit": "page"}, "damaged"),
        ({"history": 3}, "damaged"),
        ({"arrays": {}}, "don't fit its settings"),
    ],
)
def test_a_header_that_makes_no_sense_runs_nothing(saved, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    Path("trap.py").write_text("open('sprung', 'w')")
    file = ModelFile.read(saved)
    vars(file).update(change)
    file.write("m")
    with pytest.raises(lm.UserError, match=message):
        lm.load("m")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["m.safetensors", "m.pt", "m.txt"])
@pytest.mark.parametrize("data", [b"", b"PK\x03\x04\0\0\x08\x08\0\0", b"Just some prose.\n"])
def test_other_files_are_not_models(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(lm.UserError, match=f"{name} is .*not a model"):
        lm.load(tmp_path / name)


def test_a_book_with_a_year_in_it_is_no_table_of_counts(tmp_path):
    (tmp_path / "book.txt").write_text("Printed in the year 1915\n" + "The end.\n" * 30)
    with pytest.raises(lm.UserError, match=r"not a model.*in no table"):
        lm.load(tmp_path / "book.txt")


def test_counted_models_load_by_their_contents(tmp_path):
    model = lm.train("ngram", LINES)
    arpa = lm.load(model.to_arpa(tmp_path / "model.lm"))
    assert arpa.prob("food", "love") == pytest.approx(model.prob("food", "love"), rel=1e-4)
    (tmp_path / "counts.txt").write_text("\ta\tb\na\t1\t3\nb\t2\t0\n")
    assert lm.load(tmp_path / "counts.txt").prob("b", "a") == pytest.approx(3 / 4)
    assert lm.load(tmp_path / "counts.txt", smoothing="add-k").prob("b", "a") == pytest.approx(
        4 / 6
    )


def test_a_users_class_is_named_when_loading(tmp_path):
    path = random_markov(0).save(tmp_path / "m")
    with pytest.raises(lm.UserError, match=r"--model FILE\.py:Markov"):
        lm.load(path)
    assert np.array_equal(lm.load(path, model=Markov).table, random_markov(0).table)


def test_a_users_class_is_not_mistaken_for_ours_of_the_same_name(tmp_path):
    class GRU(Markov):
        pass

    model = random_markov(0)
    path = GRU(model.vocabulary, "line", model.table).save(tmp_path / "m")
    with pytest.raises(lm.UserError, match="class of your own"):
        lm.load(path)


def test_a_save_that_fails_halfway_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = random_markov(0).save(tmp_path / "m")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        random_markov(1).save(path)
    assert np.array_equal(lm.load(path, model=Markov).table, random_markov(0).table)
    assert list(tmp_path.iterdir()) == [path]


def test_save_replaces_a_model_but_no_other_file(tmp_path):
    (tmp_path / "essay").write_text("a year's work")
    with pytest.raises(lm.UserError, match="already exists"):
        random_markov(0).save(tmp_path / "essay")
    assert (tmp_path / "essay").read_text() == "a year's work"
    path = random_markov(1).save(random_markov(0).save(tmp_path / "m"))
    assert np.array_equal(lm.load(path, model=Markov).table, random_markov(1).table)


def test_the_rules_for_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["a.svg", "a-2.svg"]:
        Path(name).touch()
    os.link("a.svg", "link.svg")
    with reserve_output(None, "a.svg", force=True) as free:
        assert free == Path("a-3.svg")
    assert check_output("a.svg", inputs=["ptb", None], force=True) == Path("a.svg")
    for output, force, message in [
        ("a-2.svg", False, "already exists.*--force"),
        (tmp_path / "a.svg", True, "is an input"),
        ("link.svg", True, "is an input"),
        (".", True, "folder"),
        ("new/", True, "folder"),
        ("missing/a.svg", True, "no folder missing"),
        ("x" * 300, True, "cannot write"),
    ]:
        with pytest.raises(lm.UserError, match=message):
            check_output(output, inputs=["a.svg"], force=force)
    assert sorted(os.listdir()) == ["a-2.svg", "a.svg", "link.svg"]


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), mg.replacing(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_sigterm_leaves_no_scratch_file(tmp_path, monkeypatch):
    path, handler = lm.train("ngram", LINES).save(tmp_path / "m"), signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))
    assert main(["export", str(path), "-o", str(tmp_path / "m.arpa")]) == 143
    assert list(tmp_path.iterdir()) == [path] and signal.getsignal(signal.SIGTERM) == handler
