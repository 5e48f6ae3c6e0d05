"""What lm 0.1.0 left unfinished goes on with the split and the vocabulary that it had."""

import json
import shutil

import pytest

import lm
from lm.training import Interrupted, defaults
from tests.lm.formats.make_runs import FOLDER, LINES, RUNS, SMALL, Stopping

EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_ends_as_it_would_have(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(defaults, "PATIENCE", 1)  # no change of a default may matter
    monkeypatch.setattr(defaults, "OTHER_OPTIMIZERS", {"adamw": {"lr": 0.5}})
    monkeypatch.setattr(
        "lm.training.batches.bucket", lambda lengths: lengths
    )  # as it grouped lines
    path, expected = shutil.copy(FOLDER / f"{name}.safetensors", "gru.safetensors"), EXPECTED[name]
    assert lm.load(path).score("a 42 é").log_prob == pytest.approx(expected["score"], rel=1e-4)
    with pytest.raises(Interrupted, match="step 10"):
        lm.train("gru", output=path, resume=True, trainer=Stopping, **RUNS[name], **SMALL)
    valid = lm.train("gru", output=True, resume=True, **RUNS[name], **SMALL).record["valid"]
    assert valid["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    for key in ("text", "tokens", "unknown", "conventions"):
        assert valid[key] == expected[key]


def test_a_run_on_a_file_that_now_counts_as_records_goes_on_with_raw(tmp_path):
    text, path = tmp_path / "lines.csv", shutil.copy(FOLDER / "words.safetensors", tmp_path)
    text.write_text("\n".join(LINES), "utf-8")
    with pytest.raises(lm.UserError, match="--raw"):
        lm.train("gru", text, output=path, resume=True, **SMALL)
    model = lm.train("gru", text, raw=True, output=path, resume=True, **SMALL)
    assert (model.record["steps"], model.record["split"]) == (12, "end")


@pytest.mark.parametrize("raw", [None, True])
def test_a_study_goes_on(raw, tmp_path):
    pytest.importorskip("optuna")
    path = shutil.copy(FOLDER / "study.journal", tmp_path)
    trials = lm.tune("ngram", LINES, tokens="byte", raw=raw, trials=3, storage=path).trials
    assert trials[:2] == EXPECTED["study"] and len(trials) == 3
