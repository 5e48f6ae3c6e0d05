"""The counted model, against worked values, published figures and a slow textbook version."""

import functools
import math
from collections import Counter
from fractions import Fraction as F

import numpy as np
import pytest

import lm
from lm.cli import main
from lm.errors import UserError
from lm.models.ngram import counts
from lm.models.ngram.smoothing import good_turing_ratios
from lm.text import BOUNDARY, Text
from tests.lm.counted import EVERY_SMOOTHING, SMOOTHED, fit, needs_corpora, zipf_lines

TRAIN, TEST = zipf_lines(250), [*zipf_lines(12, seed=1), "w0 new w1 w0"]
PLAIN = {"smoothing": "plain-interpolation"}


class Textbook:
    """Each smoothing straight from its definition, with dictionaries and padded sentences."""

    def __init__(self, lines, n, tokens):
        self.n, self.tokens = n, tokens
        self.c = Counter(g[k:] for line in lines for g in self.ngrams(line) for k in range(n))

    def ngrams(self, line):
        words = [word if word in self.tokens else "<unk>" for word in line.split()]
        padded = ("<s>",) * (self.n - 1) + (*words, "</s>")
        return [padded[i : i + self.n] for i in range(len(words) + 1)]

    def total(self, h):
        return sum(self.c[*h, w] for w in self.tokens)

    def add_k(self, g, k):
        return (self.c[g] + k) / (self.total(g[:-1]) + k * len(self.tokens))

    def interpolate(self, g, weights):
        terms = [(weights[0], F(1, len(self.tokens)))]
        for order in range(1, self.n + 1):
            if total := self.total(g[-order:-1]):
                terms.append((weights[order], F(self.c[g[-order:]], total)))
        return sum(λ * p for λ, p in terms) / sum(λ for λ, _ in terms)

    def homework(self, g, weights):
        frequencies = [F(self.c[g[-k:]], self.total(g[-k:-1]) or 1) for k in range(1, self.n + 1)]
        terms = zip(weights, [F(1, len(self.tokens)), *frequencies], strict=True)
        return sum(λ * p for λ, p in terms) / sum(weights)

    def witten_bell(self, g):
        if not g:
            return F(1, len(self.tokens))
        T = sum(self.c[*g[:-1], w] > 0 for w in self.tokens)
        if not T or g[1:2] == ("<s>",):  # one start marker is all the history there is
            return self.witten_bell(g[1:])
        return (self.c[g] + T * self.witten_bell(g[1:])) / (self.total(g[:-1]) + T)

    def katz(self, ratios):
        @functools.cache
        def p(h):
            seen = {w: c for w in self.tokens if (c := self.c[*h, w])}
            if not seen or h[1:2] == ("<s>",):
                return p(h[1:])
            if len(seen) == len(self.tokens):
                return {w: F(c, self.total(h)) for w, c in seen.items()}
            d = dict(enumerate(ratios[len(h)], 1))
            total = self.total(h) + all(d.get(c, 1) == 1 for c in seen.values())
            own = {w: d.get(c, 1) * F(c, total) for w, c in seen.items()}
            lower = p(h[1:]) if h else dict.fromkeys(self.tokens, 1)
            α = (1 - sum(own.values())) / sum(lower[w] for w in self.tokens if w not in seen)
            return {w: own.get(w, α * lower[w]) for w in self.tokens}

        return lambda g: p(g[:-1])[g[-1]]

    def kneser_ney(self, discounts):
        real = {g: c for g, c in self.c.items() if g[1:2] != ("<s>",)}
        adjusted = Counter(g[1:] for g in real)
        adjusted.update({g: c for g, c in real.items() if len(g) == self.n or g[0] == "<s>"})
        by_order = {
            k: discounts(Counter(c for g, c in adjusted.items() if len(g) == k))
            for k in range(1, self.n + 1)
        }

        def p(g):
            if not g:
                return F(1, len(self.tokens))
            seen = [adjusted[*g[:-1], w] for w in self.tokens]
            if not sum(seen):
                return p(g[1:])
            D = (0, *by_order[len(g)])
            freed = sum(D[min(c, 3)] for c in seen)
            return (adjusted[g] - D[min(adjusted[g], 3)] + freed * p(g[1:])) / sum(seen)

        return p


def chen_and_goodman(n):
    if n[1] and n[2] and n[3]:
        Y = F(n[1], n[1] + 2 * n[2])
        D = 1 - 2 * Y * n[2] / n[1], 2 - 3 * Y * n[3] / n[2], 3 - 4 * Y * n[4] / n[3]
        if min(D) > 0:
            return D
    return F(1, 2), F(1), F(3, 2)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("options", [*SMOOTHED, PLAIN], ids=lambda options: options["smoothing"])
def test_each_smoothing_matches_its_definition(options, order):
    model = fit(TRAIN, order=order, **options)
    book = Textbook(TRAIN, order, model.vocabulary.tokens)
    p = {
        "add-k": lambda g: book.add_k(g, F(1, 2)),
        "interpolation": lambda g: book.interpolate(g, [F(str(w)) for w in model.options.weights]),
        "plain-interpolation": lambda g: book.homework(
            g, [F(str(w)) for w in model.options.weights]
        ),
        "witten-bell": book.witten_bell,
        "katz": book.katz(getattr(model.smoothing, "ratios", None)),
        "kneser-ney": book.kneser_ney(lambda n: [F(3, 5)] * 3),
        "modified-kneser-ney": book.kneser_ney(chen_and_goodman),
    }[options["smoothing"]]
    expected = [p(g) for line in TEST for g in book.ngrams(line)]
    text = Text.from_string(TEST, model.vocabulary, "line")
    assert model.fractions(text.ids) == expected
    np.testing.assert_allclose(np.exp(model.log_probs(text)), np.array(expected, float), rtol=1e-10)


@pytest.mark.parametrize("tokens", ["word", "char"])
@pytest.mark.parametrize("unit", ["line", "stream"])
@pytest.mark.parametrize("options", EVERY_SMOOTHING, ids=lambda options: options["smoothing"])
def test_token_by_token_sums_to_one_and_equals_the_whole_text(options, unit, tokens, tmp_path):
    model = fit(TRAIN, order=4, unit=unit, tokens=tokens, **options)
    text = Text.from_string(TEST[-4:], model.vocabulary, unit)
    state, stepwise = model.start(), []
    for read, target in zip([BOUNDARY, *text.ids], text.ids, strict=False):
        log_probs, state = model.advance(state, np.array([read]))
        assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-12)
        stepwise.append(log_probs[0, target])
    np.testing.assert_allclose(stepwise, model.log_probs(text), rtol=1e-12)
    loaded = lm.load(model.save(tmp_path / "model.safetensors"))
    np.testing.assert_array_equal(loaded.log_probs(text), model.log_probs(text))


def test_a_stream_carries_its_history_over_a_line_break():
    lines = ["a b", "c d"] * 3
    assert fit(lines, smoothing="none", unit="stream").prob("c", "a b\n") == 1
    assert fit(lines, smoothing="none", unit="line").fraction("c", "a b\n") == F(1, 2)


def test_the_worked_kneser_ney_bigram():
    model = fit(["a b", "a c"], order=2, smoothing="kneser-ney", discount=0.75)
    unseen = [model.fraction(token, "z") for token in ("a", "b", "c", "</s>", "<unk>")]
    assert unseen == [F(17, 100), F(17, 100), F(17, 100), F(37, 100), F(12, 100)]
    assert model.evaluate(["a z"]).perplexity == pytest.approx(3.5196, abs=5e-5)


def test_good_turing_ratios_free_as_much_as_was_seen_once():
    n = {1: 120, 2: 40, 3: 20, 4: 12, 5: 8, 6: 6, 9: 3}  # r* is 2/3, 3/2, 12/5, 10/3, 9/2; A, 3/10
    c = np.repeat(list(n), list(n.values()))
    d = good_turing_ratios(c, 5)
    assert d == (F(11, 21), F(9, 14), F(5, 7), F(16, 21), F(6, 7))
    assert sum(n[r] * r * (1 - d_r) for r, d_r in enumerate(d, 1)) == n[1]
    assert len(good_turing_ratios(np.append(c, [6] * 3), 5)) == 4  # 5* would be above 5
    assert good_turing_ratios(c[c > 1], 5) is None


def test_katz_leaves_something_for_the_unseen_after_only_large_counts(caplog):
    model = fit(["a b"] * 9, order=2, smoothing="katz")
    assert "don't suit Good-Turing" in caplog.text
    assert model.fraction("b", "a") == F(9, 10)
    assert model.fraction("a", "a") == F(1, 10) * F(9, 28) / (1 - F(9, 28))


@pytest.mark.parametrize("order", [2, 3])
def test_witten_bell_is_nltks(order):
    nltk = pytest.importorskip("nltk.lm")
    model = fit(TRAIN, order=order, smoothing="witten-bell", min_count=1)
    theirs = nltk.WittenBellInterpolated(
        order, vocabulary=nltk.Vocabulary(["<s>", *model.vocabulary.tokens])
    )

    def ngrams(line):
        words = ("<s>", *line.split(), "</s>")
        return [words[max(end - order, 0) : end] for end in range(2, len(words) + 1)]

    theirs.fit([g[k:] for g in ngrams(line) for k in range(len(g))] for line in TRAIN)
    # NLTK leaves the unigram unsmoothed. We take its formula one step further, to the uniform.
    unigrams, V = theirs.counts.unigrams, len(model.vocabulary)
    N, T = unigrams.N(), unigrams.B()
    theirs.estimator.unigram_score = lambda word: (unigrams[word] + T / V) / (N + T)
    for line in TEST[:-1]:
        expected = [theirs.score(g[-1], g[:-1]) for g in ngrams(line)]
        assert [t.probability for t in model.score(line).tokens] == pytest.approx(expected)


def test_the_two_interpolations_differ_after_an_unseen_history_and_say_so(tmp_path, capsys):
    lines, options = ["a b", "a c"], {"order": 2, "weights": (0.25, 0.75), "min_count": 1}
    usual, plain = fit(lines, smoothing="interpolation", **options), fit(lines, **PLAIN, **options)
    assert plain.fraction("b", "a") == usual.fraction("b", "a")
    assert (usual.fraction("b", "z"), plain.fraction("b", "z")) == (F(1, 6), F(1, 24))
    assert plain.distribution("z").sum() == pytest.approx(1 / 4)
    assert "at most 1" in str(lm.audit(plain)) and lm.audit(plain)
    arpa = lm.load(plain.to_arpa(tmp_path / "plain.arpa"))
    assert arpa.score("a c b").log_prob == pytest.approx(plain.score("a c b").log_prob, rel=1e-5)
    assert arpa.prob("b", "z") == pytest.approx(1 / 24, rel=1e-5)
    (tmp_path / "text").write_text("a b\n")
    for model, form in [(usual, "interpolation renormalised"), (plain, "not renormalised")]:
        main(["eval", str(model.save(tmp_path / "model")), str(tmp_path / "text")])
        assert form in capsys.readouterr().out.splitlines()[-1]


def test_the_end_of_a_line_is_predicted_and_its_start_is_not():
    model = fit(TRAIN)
    assert model.evaluate(["a b"]).tokens == 3
    lines = ["w0", "w1 w0", "w2 w0 w1 w0 w3"]
    together = model.evaluate(lines)
    assert together.tokens == 11
    alone = [model.evaluate([line]) for line in lines]
    assert together.loss * 11 == pytest.approx(sum(each.loss * each.tokens for each in alone))


def test_an_unseen_ngram_with_no_smoothing_is_named_with_its_line():
    result = fit(["a b", "a c"], order=2, smoothing="none").evaluate(["a b", "", "a b c"])
    assert result.perplexity == math.inf
    assert (result.impossible.ngram, result.impossible.line) == (["b", "c"], 3)


def test_too_few_counts_fall_back_to_fixed_discounts_and_say_so(caplog):
    model = fit(["a b", "a c"], order=2)
    assert "0.5, 1, 1.5" in caplog.text
    assert model.describe()["discounts of 2-grams"] == [0.5, 1, 1.5]
    assert model.distribution("a").sum() == pytest.approx(1)


@pytest.mark.parametrize("options", SMOOTHED, ids=lambda options: options["smoothing"])
def test_independent_uniform_tokens_cannot_be_predicted(options):
    train, test = ([" ".join(row)] for row in np.random.default_rng(0).choice([*"abcd"], (2, 3000)))
    assert 3.95 < fit(train, **options).evaluate(test).perplexity < 4.2


def test_given_weights_run_from_the_unigram_up():
    model = fit(["a b", "a c"], order=2, smoothing="interpolation", weights=(0.25, 0.75))
    assert model.fraction("b", "a") == F(1, 4) * F(1, 6) + F(3, 4) * F(1, 2)


@pytest.mark.parametrize("form", ["interpolation", "plain-interpolation"])
def test_fitted_weights_are_the_best_on_the_validation_text(form):
    valid = zipf_lines(300, seed=2) + TRAIN[:60]
    model = fit(TRAIN, valid, smoothing=form)
    for i in range(4):
        for factor in (0.6, 1.5):
            weights = np.array(model.options.weights)
            weights[i] *= factor
            other = fit(TRAIN, smoothing=form, weights=weights / weights.sum())
            assert other.evaluate(valid).loss > model.evaluate(valid).loss - 2e-4


def test_without_validation_weights_are_fitted_on_text_that_was_not_counted():
    # These words are independent. Only counts that had seen the same lines would favour 4-grams.
    weights = fit(TRAIN, order=4, smoothing="interpolation").options.weights
    assert weights[1] > 0.5 > weights[4]


def test_an_order_beyond_the_longest_line_changes_nothing():
    low, high = (fit(["a b", "a c"], order=order).evaluate(["a b c"]).loss for order in (5, 20))
    assert low == high


def test_a_huge_order_is_refused_with_its_size(monkeypatch):
    with pytest.raises(UserError, match=r"1,000,000,000 is too large.* 2,005,003 n-grams.*GB"):
        fit(["a b " * 1000], order=10**9)
    monkeypatch.setattr(counts, "MAX_NGRAMS", 5000)
    fit(TRAIN, order=3, unit="stream")
    with pytest.raises(UserError, match=r"--order 20 is too large.*n-grams"):
        fit(TRAIN, order=20, unit="stream")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 7}, "--threshold is for --smoothing katz"),
        ({"smoothing": "katz", "threshold": 1}, "--threshold must be at least 2"),
        ({"k": 0.5}, "--k is for --smoothing add-k"),
        ({"smoothing": "kneser-ney", "discount": 1.5}, "--discount must be at most 1"),
        ({"smoothing": "interpolation", "weights": (0.5, 0.5)}, "needs 3 values"),
        ({"smoothing": "interpolation", "weights": (0.5, 0.5, 0.5)}, "add up to 1"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        fit(TRAIN, **options)


@needs_corpora
@pytest.mark.parametrize(
    ("corpus", "order", "perplexity", "predictions"),
    [("ptb", 3, 148.3, 82_430), ("ptb", 5, 141.2, 82_430), ("brown", 5, 329.8, 161_192)],
)
def test_published_perplexities(corpus, order, perplexity, predictions):
    result = fit(corpus, order=order).evaluate(corpus)
    assert (round(result.perplexity, 1), result.tokens) == (perplexity, predictions)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.prob("b", context=["a"]),
        lambda model: model.score(["a", "b"]),
        lambda model: model.evaluate([["a", "b"]]),
    ],
)
def test_a_list_of_tokens_is_refused_with_advice(call):
    with pytest.raises(UserError, match="join its words with spaces"):
        call(lm.train("ngram", ["a b", "a c"]))
