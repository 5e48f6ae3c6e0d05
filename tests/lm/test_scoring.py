"""The scoring conventions, against probabilities that are known in advance."""

import math

import numpy as np
import pytest

import lm
from tests.lm.markov import markov, random_markov

ROW = [0.2, 0.05, 0.4, 0.25, 0.1]  # </s>, <unk>, a, b, c


@pytest.mark.parametrize("unit", ["line", "stream"])
def test_the_end_counts_and_the_start_does_not(unit):
    model = markov(ROW, unit=unit)
    result = model.evaluate(["a b"])
    assert result.tokens == 3
    assert result.perplexity == pytest.approx((0.4 * 0.25 * 0.2) ** (-1 / 3))
    assert result.bits == pytest.approx(math.log2(result.perplexity))
    assert model.evaluate(["a", "a b", "a b c b a"]).tokens == 11


def test_the_loss_is_a_mean_over_tokens_not_over_lines():
    result = markov(ROW, unit="line").evaluate(["c", "a a a a a"])
    assert result.loss == pytest.approx(-math.log(0.1 * 0.4**5 * 0.2**2) / 8)


def test_figures_with_and_without_unknown_tokens():
    report = markov(ROW).evaluate(["a zebra <unk> b"]).to_dict()
    assert (report["tokens"], report["unknown"], report["unknown_rate"]) == (5, 2, 0.4)
    assert report["perplexity"] == pytest.approx((0.4 * 0.05**2 * 0.25 * 0.2) ** (-1 / 5))
    assert report["perplexity_without_unknown"] == pytest.approx((0.4 * 0.25 * 0.2) ** (-1 / 3))
    assert report["conventions"].items() >= {"tokens": "word", "vocabulary": 5}.items()


def test_a_loss_of_800_is_an_infinite_perplexity():
    model = markov(ROW)
    model.table = np.tile([-800.0, 0, -800, -800, -800], (5, 1))  # it is sure of <unk>
    result = model.evaluate(["a b"])
    assert (result.loss, result.perplexity, result.impossible) == (800, math.inf, None)


def test_the_first_impossible_token_is_named_with_its_line_and_history():
    result = markov([0.3, 0, 0.3, 0.4, 0], unit="line").evaluate(["a b", "", "b c", "c"])
    assert result.perplexity == math.inf
    assert (result.impossible.ngram, result.impossible.line) == (["<s>", "b", "c"], 3)


def test_a_score_is_the_chain_rule_of_prob():
    model = random_markov(0)
    score = model.score("b zebra a")
    typed = [(token.token, token.unknown) for token in score.tokens]
    assert typed == [("b", False), ("zebra", True), ("a", False), ("</s>", False)]
    pairs = [("b", ""), ("zebra", "b"), ("a", "b zebra"), ("</s>", "b zebra a")]
    factors = [model.prob(token, context) for token, context in pairs]
    assert [token.probability for token in score.tokens] == pytest.approx(factors)
    assert score.probability == pytest.approx(math.prod(factors))
    assert score.tokens[0].surprisal == pytest.approx(-math.log2(factors[0]))


def test_predictions_come_likeliest_first_and_leave_out_the_impossible():
    model = markov([0.3, 0, 0.1, 0.6, 0])
    assert [token for token, _ in model.predict("a")] == ["b", "</s>", "a"]
    assert model.predict("a", top=1) == [("b", pytest.approx(0.6))]


def test_unseen_tokens_of_a_context_are_named(caplog):
    model = random_markov(1)
    assert model.distribution("a zebra") == pytest.approx(np.exp(model.table[1]))
    assert "'zebra'" in caplog.text


def test_a_cloze_model_has_only_a_pseudo_perplexity():
    model = lm.train("birnn", ["I love food", "I eat food"] * 4, dim=4, hidden=4, steps=2)
    result = model.evaluate(["I love food"])
    assert result.pseudo_perplexity == pytest.approx(math.exp(result.loss))
    assert "perplexity" not in result.to_dict() and not hasattr(result, "perplexity")
    score = model.score("I love food")
    assert "probability" not in score.to_dict()
    assert model.prob("love", "I ___ food") == pytest.approx(score.tokens[1].probability, rel=1e-4)
    for context in ["I love", "___ love ___"]:
        with pytest.raises(lm.UserError, match="___ once"):
            model.predict(context)
    with pytest.raises(lm.UserError, match="cloze"):
        model.generate()


def test_neighbours_are_ranked_by_cosine():
    model = markov(np.full(6, 1 / 6), types="abcd")
    rows = [[1, 0], [1, 0], [1, 0], [9, 9], [0.1, 0], [-1, 0]]
    model.embeddings = lambda: np.array(rows, dtype=float)
    found = model.neighbours("a")
    assert [token for token, _ in found] == ["c", "b", "d"]
    assert [cosine for _, cosine in found] == pytest.approx([1, 0.5**0.5, -1])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.prob(""), "0 tokens"),
        (lambda model: model.score(" "), "nothing to predict"),
        (lambda model: model.predict("a ___ b"), "birnn"),
        (lambda model: model.predict("a", top=0), "--top must be at least 1"),
        (lambda model: model.neighbours("a"), "no embeddings"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(lm.UserError, match=message):
        mistake(markov(ROW))


@pytest.mark.parametrize("name", ["ngram", "gru"])
def test_a_word_has_a_probability_in_a_model_of_characters(name):
    options = {"steps": 2, "hidden": 4} if name == "gru" else {}
    model = lm.train(name, ["I love food", "we eat food"] * 5, tokens="char", **options)
    factors = [token.probability for token in model.score("I love food").tokens[7:11]]
    assert model.prob("food", context="I love ") == pytest.approx(math.prod(factors), rel=1e-4)


def test_a_distribution_sums_to_one_in_float64():
    words = [f"w{i}" for i in range(400)]
    model = lm.train("gru", [" ".join(words)], dim=4, hidden=4, steps=1)
    for context in words[:5]:
        assert model.distribution(context).sum() == pytest.approx(1, abs=1e-14)
    assert markov([0.5, 0, 0.5, 0.5, 0]).distribution().sum() == pytest.approx(1.5)


def test_the_note_on_unknown_words_is_short(caplog):
    markov([0.2] * 5).predict(" ".join(["z" * 5000, *map(str, range(3000))]))
    assert len(caplog.messages[-1]) < 200 and caplog.messages[-1].endswith("and 2,991 more")
