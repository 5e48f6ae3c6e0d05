"""A student's counted model, against the built-in one."""

import copy
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

import lm
from lm.errors import AuditError, UserError
from lm.text import Text
from tests.lm.counted import zipf_lines

TRAIN, TEST = zipf_lines(150, types=20), [*zipf_lines(6, seed=1, types=20), "w0 new w1"]


class AddK(lm.CountedModel):
    @dataclass(frozen=True)
    class Options(lm.CountedModel.Options):
        k: float = lm.option(1.0, "what is added to each count", above=0)

    def probability(self, word, history):
        after, k = self.counts[history], self.options.k
        return (after[word] + k) / (after.total() + k * self.V)


class KneserNey(lm.CountedModel):
    def build(self):
        self.before = Counter(w for h, after in self.counts.items() if len(h) == 1 for w in after)

    def probability(self, word, history):
        def discounted(after, lower):
            return (max(after[word] - 0.75, 0) + 0.75 * len(after) * lower) / after.total()

        unigram = discounted(self.before, 1 / self.V)
        return discounted(self.counts[history], unigram) if self.counts[history] else unigram


def with_probability(probability, **attributes):
    family = type("Mine", (lm.CountedModel,), {"probability": probability, **attributes})
    return lm.train(family, TRAIN)


@pytest.mark.parametrize(
    ("family", "smoothing", "options"),
    [
        (AddK, "add-k", {"order": 1}),
        (AddK, "add-k", {"order": 4, "k": 0.1}),
        (AddK, "add-k", {"order": 3, "tokens": "char", "unit": "line"}),
        (KneserNey, "kneser-ney", {"order": 2}),
        (KneserNey, "kneser-ney", {"order": 2, "unit": "stream"}),
    ],
)
def test_it_scores_and_samples_as_the_built_in_model_does(family, smoothing, options, tmp_path):
    ours = lm.train("ngram", TRAIN, smoothing=smoothing, **options)
    lm.train(family, TRAIN, output=tmp_path / "mine", **options)
    mine = copy.deepcopy(lm.load(tmp_path / "mine", model=family))
    text = Text.from_string(TEST, ours.vocabulary, ours.unit)
    np.testing.assert_allclose(mine.log_probs(text), ours.log_probs(text))
    for prefix in ["", "w1", "w0 w1 w0 w2 w0", "w3\nw0"]:
        np.testing.assert_allclose(mine.distribution(prefix), ours.distribution(prefix))
    assert mine.generate(length=20, seed=1) == ours.generate(length=20, seed=1)
    beams = [model.beam_search("w1", length=3)[0].log_prob for model in (mine, ours)]
    assert beams[0] == pytest.approx(beams[1])
    assert mine.evaluate(TRAIN).training_data


def test_it_mixes_and_its_options_are_tuned(tmp_path):
    parts = [lm.train(AddK, TRAIN, order=1), lm.train("ngram", TRAIN)]
    mixture = lm.load(lm.mix(parts, valid=TEST).save(tmp_path / "mix"), model=AddK)
    assert mixture.evaluate(TEST).loss <= min(part.evaluate(TEST).loss for part in parts) + 1e-3
    pytest.importorskip("optuna")
    trials = lm.tune(AddK, TRAIN, trials=2, storage=tmp_path / "study").trials
    assert set(trials[-1]["options"]) == {"order", "k"}


def test_a_model_that_sums_to_less_than_one_must_say_so():
    def frequency(self, word, history):
        return self.counts[history][word] / (self.counts[history].total() or 1)

    with pytest.raises(AuditError, match="sum to 1"):
        with_probability(frequency).evaluate(TEST)
    result = with_probability(frequency, deficient=True).evaluate(TEST)
    assert result.perplexity == math.inf and "less than 1" in result.conventions["form"]
    with pytest.raises(AuditError, match="at most 1"):
        with_probability(lambda self, word, history: 0.5, deficient=True).evaluate(TEST)


@pytest.mark.parametrize(
    ("probability", "error", "message"),
    [
        (lambda self, w, h: math.log(1 / self.V), UserError, "not its logarithm"),
        (lambda self, w, h: None, UserError, "gave None"),
        (lm.CountedModel.probability, UserError, r"needs a probability\(word, history\)"),
        (lambda self, w, h: self.counts[h[-1]][w], TypeError, "a history is a tuple"),
        (lambda self, w, h: self.counts[()].update([w]), TypeError, "read-only"),
    ],
)
def test_mistakes_are_named(probability, error, message):
    with pytest.raises(error, match=message):
        with_probability(probability).prob("w0")
