"""The log-linear model against its equation, and the files of its dense predecessor."""

import json
import shutil

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.errors import UserError
from lm.models import LogLinear, NGram, pairs
from lm.models.base import ModelFile
from lm.models.features import word_shape
from lm.text import Text, Vocabulary
from lm.training import Interrupted
from tests.lm.counted import zipf_lines
from tests.lm.formats import make_dense

LINES = ["I walked far", "you talked too far", "I talked", "Ann-2 walked too"]
EVERY_SET = "ngrams,skipgrams,previous,earlier,bag,endings,suffixes,shape"


def random_model(lines=LINES, unit="line", spare=0, **options):
    """`spare` tokens make the ids large."""
    vocabulary = Vocabulary([*map(str, range(spare)), *sorted({*" ".join(lines).split()})])
    text = Text.from_string(lines, vocabulary, unit)
    model = LogLinear.for_text(vocabulary, text, LogLinear.Options(**options)).astype(np.float64)
    rng = np.random.default_rng(0)
    model.load_state_dict({name: rng.normal(size=shape) for name, shape in model.blocks().items()})
    return model


def features_by_hand(words):
    a, b, c = ["<s>", "<s>", "<s>", *words][-3:]
    ngrams = [f"word-1={c}", f"word-2,1={b} {c}", f"word-3,2,1={a} {b} {c}"]
    skips = [f"word-2={b}", f"word-3={a}", f"word-3,1={a} {c}", f"word-3,2={a} {b}"]
    spelling = [f"suffix{k}={c[-k:]}" for k in (1, 2, 3)] + [f"shape={word_shape(c)}"]
    return ngrams + skips + spelling + [f"bag={word}" for word in (a, b, c)]


@pytest.mark.parametrize("spare", [0, 250])
def test_it_is_its_equation_with_a_weight_for_each_pair_that_occurs(spare):
    model = random_model(spare=spare, features=EVERY_SET, order=4, cache=5)
    p, tokens = model.state_dict(), model.vocabulary.tokens
    theta = {model.label(k, model.theta): weight for k, weight in enumerate(p["theta"])}
    occurring = {
        f"{feature} → {word}"
        for line in LINES
        for t, word in enumerate([*line.split(), "</s>"])
        for feature in features_by_hand(line.split()[:t])
    }
    assert set(theta) == occurring and len(theta) == len(p["theta"])
    for context in ["", "I walked", "far far too", "I you talked too far too Ann-2"]:
        on, recent = features_by_hand(context.split()), [*context.split()[::-1], "</s>"][:5]
        logits = p["b"] + [sum(theta.get(f"{f} → {w}", 0) for f in on) for w in tokens]
        for word in set(recent):
            i = tokens.index(word)
            logits[i] += p["alpha"][i] + p["delta"][recent.index(word)]
        expected = np.exp(logits) / np.exp(logits).sum()
        np.testing.assert_allclose(model.distribution(context), expected)
        weights = {f: theta[f"{f} → far"] for f in on if f"{f} → far" in theta}
        assert model.weights_for("far", context) == weights
    assert word_shape("McCoy-22") == "XxXx-0"


def test_only_the_commonest_features_are_kept(monkeypatch):
    lines = ["a a a a b", "b c"]
    model = random_model(lines, features="previous", max_features=1)
    assert [model.label(k, model.theta) for k in (0, 1)] == ["word-1=a → a", "word-1=a → b"]
    np.testing.assert_array_equal(model.distribution("b"), model.distribution("c"))
    monkeypatch.setattr(pairs, "MOST_PAIRS", 5)
    monkeypatch.setattr(pairs, "AT_ONCE", 3)
    assert random_model(lines, features="previous").blocks()["theta"] == (4,)


def test_the_cache_learns_that_words_recur():
    rng = np.random.default_rng(0)
    topics = rng.integers(60, size=(130, 3))
    lines = [" ".join(f"w{i}" for i in rng.choice(topic, 25)) for topic in topics]
    options = {"unit": "stream", "features": "previous", "steps": 60, "holdout": 0}
    without, cached = (lm.train("loglinear", lines[:100], cache=n, **options) for n in (0, 20))
    assert cached.evaluate(lines[100:]).perplexity < without.evaluate(lines[100:]).perplexity / 2


def test_a_run_resumes_exactly(tmp_path):
    lines, options = zipf_lines(100), {"steps": 10, "output": tmp_path / "model"}
    with pytest.raises(Interrupted):
        lm.train("loglinear", lines, trainer=make_dense.Stopping, **options)
    resumed = lm.train("loglinear", lines, resume=True, **options)
    assert resumed.weights_checksum() == lm.train("loglinear", lines, steps=10).weights_checksum()


def test_fine_tuning_moves_the_pairs_of_the_new_text_and_no_others():
    first = lm.train("loglinear", ["a b", "a c", "d e"] * 20, features="previous", steps=50)
    tuned = lm.train("loglinear", ["a c"] * 20, init=first, steps=50)
    assert tuned.prob("c", "a") > 0.8 > first.prob("c", "a")
    assert tuned.weights_for("e", "d") == first.weights_for("e", "d") != {}


def test_a_drawing_names_the_pairs(tmp_path):
    loss = random_model(features="previous", cache=2).loss("I talked")
    dot = mg.draw(loss).save(tmp_path / "model.dot").read_text("utf-8")
    assert "word-1=I → talked" in dot and "1 back" in dot


def test_features_that_need_a_longer_history_are_refused():
    with pytest.raises(UserError, match="--order of 3 or more"):
        LogLinear.Options(features="skipgrams,earlier", order=2)


@pytest.mark.parametrize("name", ["bigram", *make_dense.RUNS])
def test_a_dense_model_gives_the_probabilities_that_it_did(name, tmp_path):
    expected = json.loads((make_dense.FOLDER / "expected.json").read_text("utf-8"))
    path = shutil.copy(make_dense.FOLDER / f"{name}.safetensors", tmp_path)
    assert ModelFile.read(path).version == 1
    function = {"features": make_dense.lengths} if name == "function" else {}
    again = lm.load(lm.load(path, **function).save(tmp_path / "again"), **function)
    np.testing.assert_allclose(make_dense.distributions(again), expected[name], rtol=1e-5)
    if name != "bigram":
        finished = make_dense.distributions(make_dense.train(name, output=path, resume=True))
        np.testing.assert_allclose(finished, expected[f"{name}, finished"], rtol=1e-4)


@pytest.mark.parametrize("smoothing", ["none", "add-k", "kneser-ney"])
def test_a_counted_bigram_converts_with_identical_probabilities(smoothing, tmp_path):
    bigram = lm.train("ngram", ["a b a c", "b b"], order=2, smoothing=smoothing)
    model = lm.load(LogLinear.from_bigram(bigram).save(tmp_path / "model.safetensors"))
    for context in ["", "a", "b", "a c", "z"]:
        np.testing.assert_allclose(model.distribution(context), bigram.distribution(context), 1e-12)
    for line in ["a b", "c c", "z a"]:
        assert model.evaluate([line]).loss == pytest.approx(bigram.evaluate([line]).loss, rel=1e-12)


def test_a_bigram_whose_ids_need_two_bytes_converts():
    bigram = lm.train("ngram", zipf_lines(600, types=400), order=2, min_count=1)
    text = Text.from_string(zipf_lines(30, seed=1, types=400), bigram.vocabulary, "line")
    assert text.ids.max() > 256
    np.testing.assert_allclose(
        LogLinear.from_bigram(bigram).log_probs(text), bigram.log_probs(text)
    )


def test_a_table_of_counts_converts_too(tmp_path):
    (tmp_path / "counts.tsv").write_text("\tx\ty\nx\t1\t3\ny\t2\t0\n")
    model = LogLinear.from_bigram(NGram.from_table(tmp_path / "counts.tsv"))
    assert model.prob("y", "x") == pytest.approx(3 / 4)
    assert model.prob("y", "y") == 0
    assert model.score("x y x").probability == pytest.approx(3 / 4)


def test_a_users_feature_function(tmp_path):
    def repeated(history):
        return ["repeat"] if history[0] == history[1] != "<s>" else []

    lines = ["a a x", "b b x", "a b y", "b a y"] * 20
    model = lm.train("loglinear", lines, features=repeated, order=3, steps=100, weight_decay=0)
    assert model.phi.names == ["repeat"]
    assert model.prob("x", "b b") > 0.9 > 0.1 > model.prob("x", "a b")
    path = model.save(tmp_path / "model.safetensors")
    assert lm.load(path, features=repeated).prob("x", "a a") == model.prob("x", "a a")
    with pytest.raises(UserError, match="features=function"):
        lm.load(path).prob("x", "a a")
