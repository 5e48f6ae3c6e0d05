"""What is held out of a text stands in for fresh text."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lm
from lm.text import BOUNDARY, TextOptions, hold_out, load_dataset, split
from lm.training import plan
from tests.lm.counted import quick, zipf_lines

NAMES = ["".join(letters) for letters in itertools.product("abcdefghij", repeat=4)]  # sorted


def prose(count, seed=0):
    """Long lines, which don't repeat by chance, in chapters that each have words of their own."""
    rng, common = random.Random(seed), " ".join(zipf_lines(3 * count, seed, types=5000)).split()
    return [
        " ".join([*common[10 * i : 10 * i + 10], f"name{seed}.{i // 20}.{rng.randrange(5)}"])
        for i in range(count)
    ]


def sides(lines, **options):
    data = load_dataset(lines, TextOptions(**options))
    return [data.vocabulary.decode(part.ids).splitlines() for part in split(data.train, 0.1)]


@pytest.mark.parametrize("unit", ["line", "stream"])
def test_a_sorted_file_is_held_out_from_all_over(unit):
    train, held = sides(NAMES, tokens="char", unit=unit)
    assert sorted(train + held) == NAMES and len(held) == pytest.approx(1000, rel=0.1)
    assert min(Counter(name[0] for name in train)[letter] for letter in "abcdefghij") > 500
    assert len({name[0] for name in held}) >= 6


def test_so_is_the_sample_for_validation_in_mid_run(monkeypatch):
    monkeypatch.setattr(plan, "VALID_TOKENS", (1000, 1000))
    data = load_dataset(NAMES, TextOptions(tokens="char", unit="line"))
    sample = plan.make_plan(lm.MODELS["gru"], data, {}, None, plan.Pretrained()).sample
    assert len(sample) == pytest.approx(1000, rel=0.05)
    assert len({name[0] for name in data.vocabulary.decode(sample.ids).split()}) == 10


@pytest.mark.parametrize("options", [{"unit": "line"}, {"unit": "stream"}, {"tokens": "char"}])
def test_copies_stay_on_one_side(options):
    train, held = sides(prose(1000) * 2, **options)
    assert len(held) > 150 and not set(train) & set(held)


def test_a_text_of_one_line_is_split_in_passages_whose_copies_stay_together():
    data = load_dataset([" ".join(prose(1000) * 2)])
    train, held = (
        set(zip(*(part.ids[i:] for i in range(8)), strict=False)) for part in split(data.train, 0.1)
    )
    assert len(held) > 900 and len(held & train) < 20


@pytest.mark.parametrize("joint", [" ", "\n"])
def test_nothing_leaks_where_one_copy_meets_the_next(joint):
    for seed in range(25):
        words = [f"w{i}" for i in random.Random(seed).sample(range(400), 400)]
        once = joint.join(" ".join(words[i : i + 4]) for i in range(0, 400, 4))
        text = load_dataset([once + joint + once], TextOptions(unit="stream")).train
        train, held = (set(part.ids.tolist()) - {BOUNDARY} for part in split(text, 0.5))
        assert held and not held & train


def test_a_refrain_is_always_trained_on():
    refrains = [f"refrain {i}" for i in range(40)]
    assert set(refrains) < set(sides(prose(1000) + refrains * 10, min_count=1)[0])


@quick
@given(
    st.lists(st.text("ab ", max_size=150), max_size=40),
    st.sampled_from(["line", "stream"]),
    st.floats(0.01, 0.99),
)
def test_a_split_loses_no_token_and_leaves_neither_side_empty(lines, unit, share):
    text = load_dataset(["ab", *lines], TextOptions(tokens="char", unit=unit)).train
    parts = split(text, share)
    assert all(len(part) and (unit == "stream" or part.ids[-1] == BOUNDARY) for part in parts)
    both = np.concatenate([part.ids for part in parts])
    assert sorted(both[both != BOUNDARY]) == sorted(text.ids[text.ids != BOUNDARY])


def test_held_out_tokens_know_their_lines_in_the_file():
    data = load_dataset(NAMES, TextOptions(tokens="char", unit="line"))
    held = split(data.train, 0.1)[1]
    names = data.vocabulary.decode(held.ids).split()
    assert [NAMES[held.line_of(i) - 1] for i in range(0, len(held), 5)] == names


def test_the_figure_is_that_of_a_split_by_hand():
    lines = prose(2000)
    part = split(load_dataset(lines, counted=True).train, 0.1)[1]
    held = [lines[part.line_of(i) - 1] for i in np.flatnonzero(part.ids == BOUNDARY)]
    train = sorted(set(lines) - set(held))
    by_hand = lm.train("ngram", train, valid=held, order=2).record["valid"]
    ours = lm.train("ngram", lines, holdout=0.1, order=2).record["valid"]
    assert ours["unknown_rate"] == by_hand["unknown_rate"]
    assert ours["perplexity"] == pytest.approx(by_hand["perplexity"], rel=0.2)


def test_a_held_out_word_is_unknown_unless_the_rest_has_it_twice():
    whole = load_dataset(prose(500))
    data, raw = hold_out(whole, 0.1), split(whole.train, 0.1)[1].ids.tolist()
    counts = Counter(data.train.ids.tolist())
    assert data.valid.ids.tolist() == [i if counts[i] >= 2 else 1 for i in raw] != raw
    assert data.vocabulary == whole.vocabulary  # so that it compares with a model of all the text


def test_one_sentence_is_learnt_with_no_validation():
    sentence = "the quick brown fox jumps over the lazy dog while the old cat sleeps by the fire"
    model = lm.train("gru", [sentence], steps=150)
    assert model.record["valid"] is None and model.generate(temperature=0) == sentence


def test_a_drill_is_scored_on_itself_and_says_so():
    valid = lm.train("gru", ["I love food", "we eat food"] * 10, steps=1).record["valid"]
    assert valid["training_data"] and valid["tokens"] == 80


def test_interpolation_is_fitted_on_no_copy_of_what_it_counted():
    def top_weight(text, **valid):
        return lm.train("ngram", text, smoothing="interpolation", **valid).options.weights[-1]

    lines = prose(500)
    assert top_weight(lines * 2) < 0.3
    assert top_weight(lines, valid=lines) == top_weight(lines)
