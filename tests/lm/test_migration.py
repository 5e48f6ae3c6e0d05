"""Runs that were saved, unfinished, in format 1. tests/lm/formats/unfinished.py made them."""

import json
from pathlib import Path

import pytest

import lm
from lm.loading.migration import upgrade
from lm.models.base import ModelFile
from tests.lm.formats.unfinished import RUNS, finish

FOLDER = Path(__file__).parent / "formats"


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_ends_as_it_would_have(name, tmp_path):
    expected = json.loads((FOLDER / "unfinished-1.json").read_text("utf-8"))[name]
    found = finish(name, FOLDER / f"unfinished-1-{name}.safetensors", tmp_path)
    assert found == pytest.approx(expected, rel=1e-5)


def test_a_subclass_of_a_family_is_migrated_and_another_class_is_not():
    class Derived(lm.models.LSTM):
        pass

    class Unrelated(lm.SequenceModel):
        pass

    file = ModelFile.read(FOLDER / "unfinished-1-lstm.safetensors")
    assert "rnn.layers.1.U" in Derived.from_file(upgrade(file, Derived)).blocks()
    assert "stack.1.layers.0.U" in upgrade(file, Unrelated).arrays
