"""Sampling against the distribution that it should have, and beam search against brute force."""

import itertools
from collections import Counter

import numpy as np
import pytest

import lm
from lm.cli import main
from tests.lm.markov import markov, random_markov

ROW = [0, 0, 0.2, 0.5, 0.3]  # </s>, <unk>, a, b, c


@pytest.mark.parametrize(
    ("row", "options", "weights"),
    [
        (ROW, {}, [0.2, 0.5, 0.3]),
        (ROW, {"temperature": 0.5}, [0.04, 0.25, 0.09]),
        (ROW, {"temperature": 1e9}, [1, 1, 1]),
        (ROW, {"top_k": 2}, [0, 0.5, 0.3]),
        (ROW, {"top_k": 99, "top_p": 1}, [0.2, 0.5, 0.3]),
        (ROW, {"top_p": 0.8}, [0, 0.5, 0.3]),
        (ROW, {"top_p": 0.81}, [0.2, 0.5, 0.3]),
        (ROW, {"top_p": 1e-9}, [0, 1, 0]),
        (ROW, {"top_k": 2, "top_p": 0.6}, [0, 1, 0]),  # b holds 0.625 of the top two
        (ROW, {"temperature": 0.5, "top_p": 0.6}, [0, 1, 0]),
        ([0, 0, 0.25, 0.5, 0.25], {"top_k": 2}, [0.25, 0.5, 0]),
        ([0, 0, 0.25, 0.5, 0.25], {"top_k": 3}, [0.25, 0.5, 0.25]),
        ([0, 0.9, 0.02, 0.05, 0.03], {"unknown": False}, [0.2, 0.5, 0.3]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(row, options, weights):
    counts = Counter(markov(row).generate(length=4000, seed=0, **options).split())
    shares = np.array([counts[token] for token in "abc"]) / 4000
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.025)
    assert list(shares > 0) == [weight > 0 for weight in weights]


@pytest.mark.parametrize(
    "options", [{"temperature": t} for t in (0, 1e-8, 1e-320, 1e-4)] + [{"top_k": 1}, {"beam": 1}]
)
def test_the_ways_to_be_greedy(options):
    assert markov(ROW).generate("a", length=3, **options) == "a b b b"


def test_a_seed_fixes_the_samples_and_each_differs():
    model = markov(ROW)
    samples = model.generate(count=3, seed=5)
    assert samples == model.generate(count=3, seed=5) != model.generate(count=3, seed=6)
    assert len(set(samples)) == 3
    assert "".join(model.stream(seed=5)) == samples[0]
    assert model.generate() != model.generate()


def test_a_stream_reads_one_token_for_each_that_it_gives(monkeypatch):
    model, read = markov(ROW), []
    advance = model.advance
    monkeypatch.setattr(model, "advance", lambda s, ids: read.append(ids) or advance(s, ids))
    pieces = list(itertools.islice(model.stream(length=10**12), 50))
    assert len(pieces) == len(read) == 50


def test_a_line_stops_at_its_end_and_a_stream_goes_on():
    table = np.eye(5)[[2, 2, 3, 0, 0]]  # <s> a b </s>
    assert markov(table, unit="line").generate(length=5) == "a b"
    assert markov(table, unit="stream").generate(length=5) == "a b\na b"


@pytest.mark.parametrize("kind", ["char", "byte"])
@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 2}, {"beam": 2}])
def test_no_unknown_character_is_written(kind, options):
    text = markov([0, 0.97, 0.01, 0.01, 0.01], kind=kind).generate(length=30, **options)
    assert len(text) == 30 and set(text) <= set("abc")


def test_a_prefix_with_unseen_tokens_works_and_names_them(caplog):
    assert markov(ROW).generate("a zebra", length=1, temperature=0) == "a zebra b"
    assert "'zebra'" in caplog.text


@pytest.mark.parametrize("unit", ["line", "stream"])
@pytest.mark.parametrize("seed", range(5))
def test_a_wide_beam_finds_what_brute_force_does(seed, unit):
    model, every = random_markov(seed, unit=unit), {}
    for ids in itertools.product(range(5), repeat=4):
        read = ids[: ids.index(0) + 1] if unit == "line" and 0 in ids else ids
        log_prob = sum(model.table[pair] for pair in itertools.pairwise((2, *read)))
        written = read[:-1] if unit == "line" and read[-1] == 0 else read
        every[tuple(model.vocabulary.tokens[i] for i in written)] = log_prob
    found = model.beam_search("a", beam=625, length=4, count=3)
    assert [each.log_prob for each in found] == pytest.approx(sorted(every.values())[:-4:-1])
    assert all(every[tuple(each.tokens)] == pytest.approx(each.log_prob) for each in found)


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"beam": 3}])
def test_a_dead_end_is_a_message(options):
    with pytest.raises(lm.UserError, match="no token any probability"):
        markov(np.zeros(5)).generate("a", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "--temperature must be at least 0"),
        ({"temperature": float("nan")}, "--temperature must be a number"),
        ({"top_p": 0}, "--top-p must be above 0"),
        ({"top_k": 2.5}, "--top-k must be a whole number"),
        ({"beam": 2, "top_k": 3}, "--beam draws nothing"),
        ({"beam": 2, "count": 3}, "--beam of at least 3"),
        ({"beam": 10**9}, "--beam may be at most"),
        ({"topk": 3}, "Did you mean --top-k"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lm.UserError, match=message):
        markov(ROW).generate(**options)


def ngrams(tokens, n):
    return [tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)]


def test_a_banned_token_gives_its_share_to_the_others():
    counts = Counter(markov(ROW).generate(length=2000, seed=0, ban="b").split())
    assert set(counts) == {"a", "c"} and counts["a"] / 2000 == pytest.approx(0.4, abs=0.03)


def test_a_banned_phrase_is_never_completed_even_from_the_prefix(caplog):
    text = markov(ROW).generate("a", length=500, seed=0, ban=["a b", "c c a", "zebra"]).split()
    assert ("a", "b") not in ngrams(text, 2) and ("c", "c", "a") not in ngrams(text, 3)
    assert {("c", "a"), ("c", "c"), ("c", "b")} < set(ngrams(text, 2))
    assert markov(ROW).generate("a", length=1, temperature=0, ban="a b") == "a c"
    assert "zebra" in caplog.text


def test_no_ngram_is_written_twice():
    assert markov(ROW).generate("b b", length=4, temperature=0, no_repeat_ngram=2) == "b b c b a b"
    with pytest.raises(lm.UserError, match="only banned"):
        markov(ROW).generate(length=4, no_repeat_ngram=1)


def test_beam_search_finds_the_likeliest_text_that_the_bans_allow():
    p = dict(zip("abc", ROW[2:], strict=True))
    allowed = [
        np.prod([p[token] for token in text])
        for text in itertools.product("abc", repeat=5)
        if len(set(pairs := ngrams(["b", *text], 2))) == 5
        and ("c", "b", "a") not in ngrams(["b", *text], 3)
        and ("a", "a") not in pairs
    ]
    bans = {"ban": ["c b a", "a a"], "no_repeat_ngram": 2}
    found = markov(ROW).beam_search("b", beam=243, count=243, length=5, **bans)
    assert [each.probability for each in found] == pytest.approx(sorted(allowed, reverse=True))


def test_a_comma_can_be_banned_from_the_command_line(tmp_path, capsys):
    lm.train("ngram", ["a , b , c d"], order=1, output=tmp_path / "m")
    flags = ["--ban", ",", "--ban", "a", "--ban", "</s>", "--no-unknown", "--seed", "0"]
    assert main(["sample", str(tmp_path / "m"), *flags]) == 0
    words = capsys.readouterr().out.split()
    assert len(words) == 100 and set(words) == set("bcd")
