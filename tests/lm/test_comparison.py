"""Mixing and comparing models."""

import math
import re

import numpy as np
import pytest

import lm
from lm.comparison.mix import fit_weights
from lm.text.fingerprint import fingerprint, share_seen
from tests.lm.counted import zipf_lines
from tests.lm.markov import Markov, markov, random_markov

TRAIN, VALID = zipf_lines(300, types=12), zipf_lines(40, seed=1, types=12)
SMALL = {"dim": 6, "hidden": 6, "steps": 3, "progress": False}


@pytest.fixture(scope="module")
def ngram():
    return lm.train("ngram", TRAIN)


@pytest.fixture(scope="module")
def gru():
    return lm.train("gru", TRAIN, unit="stream", **SMALL)


@pytest.fixture(scope="module")
def birnn():
    return lm.train("birnn", TRAIN, **SMALL)


def test_em_finds_the_best_weights_on_a_grid():
    p = np.random.default_rng(0).random((2, 200)) ** np.array([[2], [2.5]])
    best = max(np.linspace(0, 1, 1001), key=lambda w: np.log(w * p[0] + (1 - w) * p[1]).sum())
    assert 0.1 < best < 0.9
    assert fit_weights(np.log(p)) == pytest.approx([best, 1 - best], abs=1e-3)
    assert fit_weights(np.log(p) - 2000) == pytest.approx([best, 1 - best], abs=1e-3)


def test_weights_follow_the_text_and_pass_over_impossible_tokens():
    only_a, only_b = markov([0.5, 0, 0.5, 0, 0]), markov([0.5, 0, 0, 0.5, 0])
    assert lm.mix([only_a, only_b], ["a a a b c"]).weights == pytest.approx([0.75, 0.25], abs=1e-5)


def test_a_mixture_is_the_weighted_sum_with_each_part_in_its_own_unit(ngram, gru, tmp_path):
    mixture = lm.mix([ngram, gru], weights=[1, 3])
    context = "w1 w2\nw0"
    expected = 0.25 * ngram.distribution("w0") + 0.75 * gru.distribution(context)
    assert mixture.distribution(context) == pytest.approx(expected, rel=1e-5)
    in_one_go = mixture.score(context + " w3").tokens[4].probability
    assert in_one_go == pytest.approx(mixture.prob("w3", context), rel=1e-4)
    loaded = lm.load(lm.mix([mixture, ngram], VALID).save(tmp_path / "nested.safetensors"))
    assert loaded.evaluate(VALID).loss == pytest.approx(loaded.record["valid"]["loss"], rel=1e-6)
    assert loaded.record["valid"]["perplexity"] <= min(loaded.record["alone"].values()) + 1e-3
    assert loaded.parameter_count == 2 * ngram.parameter_count + gru.parameter_count
    assert loaded.generate("w1", beam=3, length=4).startswith("w1")


def test_parts_may_number_their_tokens_differently():
    model, order = random_markov(0), [0, 1, 4, 2, 3]
    same = markov(np.exp(model.table)[np.ix_(order, order)], types="cab")
    mixture = lm.mix([model, same], ["a b c c"])
    assert mixture.distribution("b") == pytest.approx(model.distribution("b"))
    assert mixture.evaluate(["c a b"]).loss == pytest.approx(model.evaluate(["c a b"]).loss)
    first, second = lm.compare([model, same], on=[["c a b"]]).entries
    assert first.loss == pytest.approx(second.loss)


def test_a_mixture_of_a_users_classes_needs_them_named(tmp_path):
    path = lm.mix([random_markov(0), random_markov(1)], weights=[1, 0]).save(tmp_path / "m")
    with pytest.raises(lm.UserError, match="Markov"):
        lm.load(path)
    assert lm.load(path, model=Markov).prob("a") == pytest.approx(random_markov(0).prob("a"))


@pytest.mark.parametrize("seen", [TRAIN, TRAIN[50:120], TRAIN + VALID, TRAIN[::10], sorted(TRAIN)])
def test_weights_are_not_fitted_on_training_text(seen, ngram, gru):
    with pytest.raises(lm.UserError, match="ngram was trained on"):
        lm.mix([ngram, gru], seen)


def test_a_fingerprint_estimates_the_share_of_a_long_text():
    old, new = np.random.default_rng(0).integers(0, 50, (2, 600_000), dtype=np.int32)
    known = fingerprint(old)
    assert share_seen(known, old[400_000:430_000]) == 1
    assert share_seen(known, new) < 0.01
    part = np.concatenate([old[:100_000], new[:300_000]])
    assert share_seen(known, part) == pytest.approx(0.25, abs=0.06)


def test_what_mix_refuses(ngram, gru, birnn):
    for models, keywords, message in [
        ([ngram], {"valid": VALID}, "at least two"),
        ([ngram, gru], {}, "needs --valid"),
        ([ngram, birnn], {"valid": VALID}, "cloze"),
        ([ngram, gru], {"weights": [1]}, "needs 2 values"),
        ([ngram, gru], {"weights": [2, -1]}, "at least 0"),
    ]:
        with pytest.raises(lm.UserError, match=message):
            lm.mix(models, **keywords)


@pytest.mark.parametrize(
    "combine", [lm.mix, lambda models, text: lm.compare(models, [text], by="perplexity")]
)
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (random_markov(1, kind="char", types="abd"), "(?s)only one has 'c'.*lm vocab.*--vocab"),
        (random_markov(1, kind="word"), "--tokens: char against word"),
        (random_markov(1, kind="char", unit="line"), "predict different tokens"),
    ],
)
def test_models_that_predict_different_things_are_refused(combine, other, message):
    with pytest.raises(lm.UserError, match=message):
        combine([random_markov(0, kind="char"), other], ["ab", "", "c"])


def test_compare_ranks_by_loss_and_keeps_cloze_models_apart(ngram, gru, birnn):
    report = lm.compare([birnn, gru, ngram], on=[VALID, VALID[:20]]).to_dict()["models"]
    losses = {m.name: m.evaluate(VALID).loss + m.evaluate(VALID[:20]).loss for m in (gru, ngram)}
    assert [row["name"] for row in report] == [*sorted(losses, key=losses.get), "birnn"]
    assert [row["rank"] for row in report] == [1, 2, None]
    assert math.log(report[2]["results"][0]["pseudo_perplexity"]) == pytest.approx(
        birnn.evaluate(VALID).loss
    )


def test_names_stay_text_in_every_format():
    comparison = lm.compare({"[red]a_b|$x$&\\\x1b[2J\n%": random_markov(0)}, on=[["a b"]])
    assert r"[red]a_b|$x$&\\x1b[2J\n%" in str(comparison)
    assert r"\[red\]a\_b\|\$x\$\&\\\\x1b\[2J\\n%" in comparison.markdown()
    rows = [line for line in comparison.markdown().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {7}
    slash = r"\textbackslash{}"
    assert (
        rf"{{[}}red]a\_b\textbar{{}}\$x\$\&{slash}{slash}x1b{{[}}2J{slash}n\%" in comparison.latex()
    )
