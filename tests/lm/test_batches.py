"""Batches hold the right tokens, cover the text, and waste little."""

import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lm.models import MODELS
from lm.text import BOUNDARY, Text, Vocabulary
from lm.training import Batches
from lm.training.batches import LONG_LINE, Shuffle

VOCABULARY = Vocabulary("abc")


def model_of(name, unit):
    family = MODELS[name]
    return family(VOCABULARY, unit, family.Options(dim=2, hidden=2))


def numbered(lengths, unit="line"):
    """Lines in which each token's id tells where it is."""
    ids = np.arange(1, sum(lengths) + 1, dtype=np.int32)
    ids[np.cumsum(lengths) - 1] = BOUNDARY
    return Text(ids, unit)


def epoch(batches):
    tokens, taken = 0, []
    for batch in batches:
        taken.append(batch)
        tokens += batch.size
        if tokens >= len(batches.text):
            return taken


def counted(batch):
    return batch.targets.ravel() if batch.scored is None else batch.targets[batch.scored]


@pytest.mark.parametrize("size", [1, 2, 30, 97, 2310])
def test_each_epoch_is_a_permutation(size):
    first, second = Shuffle(size, seed=3)(0, 2 * size).reshape(2, size)
    assert sorted(first) == sorted(second) == list(range(size))
    assert size < 30 or list(first) != list(second)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    lengths=st.lists(st.integers(2, 9) | st.integers(250, 1100), min_size=1, max_size=30),
    rows=st.integers(1, 4),
    length=st.integers(1, 9),
    name=st.sampled_from(["gru", "birnn"]),
)
def test_an_epoch_of_lines_predicts_each_token_once(lengths, rows, length, name):
    text = numbered(lengths)
    batches = epoch(Batches.of(model_of(name, "line"), text, rows, length))
    assert Counter(np.concatenate([counted(b) for b in batches])) == Counter(text.ids)
    assert max(b.size for b in batches) <= 2 * LONG_LINE
    if name == "gru":  # only a long line is cut, and every input is the token before its target
        starts = np.concatenate([b.inputs[:, 0] for b in batches])
        assert max(lengths) > LONG_LINE or not starts.any()
        for b in batches:
            words = (b.targets > 0) & (b.inputs > 0)
            assert (b.targets - b.inputs)[words if b.scored is None else words & b.scored].min(
                initial=1
            ) == 1


def test_padding_wastes_little_even_beside_a_long_line():
    lengths = [*np.random.default_rng(0).integers(2, 60, 4000), 250]
    batches = epoch(Batches.of(model_of("gru", "line"), numbered(lengths), 20, 35))
    assert max(b.inputs.size for b in batches) <= 700
    assert sum(b.inputs.size for b in batches) < 1.25 * sum(lengths)
    assert len({b.inputs.shape for b in batches}) <= 11  # each shape is compiled


def test_the_rows_of_a_stream_read_on_from_step_to_step():
    text = Text(np.arange(1, 1201, dtype=np.int32), "stream")
    batches = epoch(Batches.of(model_of("gru", "stream"), text, 4, 10))
    targets = np.concatenate([b.targets for b in batches], axis=1)
    np.testing.assert_array_equal(targets.ravel(), text.ids)
    np.testing.assert_array_equal(np.concatenate([b.inputs for b in batches], axis=1), targets - 1)
    assert [b.fresh for b in batches[:3]] == [True, False, False]


@pytest.mark.parametrize(("unit", "history"), [("line", [0, 0, 0, 4]), ("stream", [1, 2, 0, 4])])
def test_a_window_stops_at_the_start_of_its_line(unit, history):
    (batch,) = epoch(Batches.of(model_of("bengio", unit), numbered([3, 3], unit), 100))
    assert batch.size == 6  # the batch has shrunk to the text
    assert batch.inputs[batch.targets == 5].tolist() == [history]


@pytest.mark.parametrize("name", ["bengio", "gru", "birnn"])
@pytest.mark.parametrize("unit", ["line", "stream"])
def test_batches_go_on_from_a_saved_place(name, unit):
    text, model = numbered([3, 9, 5] * 20, unit), model_of(name, unit)
    first, second = (Batches.of(model, text, 3, 6, seed=5) for _ in range(2))
    stream = iter(first)
    for _ in range(37):
        next(stream)
    second.place = first.place
    for a, b in itertools.islice(zip(stream, second, strict=False), 40):
        np.testing.assert_equal(a, b)


@pytest.mark.parametrize(("name", "unit"), [("bengio", "line"), ("gru", "line"), ("gru", "stream")])
def test_memory_does_not_grow_with_the_text(name, unit):
    peaks, model = [], model_of(name, unit)
    for size in (200_000, 4_000_000):
        text = Text(np.arange(1, size + 1, dtype=np.int32) % 5, unit)
        tracemalloc.start()
        next(iter(Batches.of(model, text, 20, 35)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
