"""The tests of ngrams.py. `hw` is that file, and `check` compares its results with the answers."""

import pytest

from lm.course import part

pytest_plugins = "lm.course.plugin"

WORDS = ["I", "finished", "work", "saw", "the", "gift"]
I_SAW, SAW, THE, GIFT = ("I", "saw"), ("saw",), ("the",), ("gift",)


@pytest.fixture
def sentences(rng):
    return [[WORDS[i] for i in rng.randint(5, size=length)] for length in (4, 1, 6, 3)]


@pytest.fixture
def bigrams(rng):
    a, b, c, d, e = rng.randint(2, 20, size=5).tolist()
    return {SAW: {"the": a, "work": b, "I": 1}, THE: {"work": c, "gift": d}, ("I",): {"work": e}}


@part("vocabulary", points=2)
def test_vocabulary(hw, check, sentences):
    """A word is kept if it occurs min_count times or more, in one sentence or in several."""
    check.result(hw.vocabulary, [["a", "b", "a"], ["c", "d"], ["c"]], 2)
    check.result(hw.vocabulary, sentences, 3)


@part("list_ngrams", points=2)
def test_list_ngrams(hw, check, sentences):
    """There are n - 1 STARTs and one END, and each history is a tuple."""
    check.result(hw.list_ngrams, sentences[0], 2)
    check.result(hw.list_ngrams, sentences[1], 4)
    check.result(hw.list_ngrams, [], 3)


@part("list_ngrams", points=1)
def test_list_ngrams_of_one_word(hw, check, sentences):
    """A unigram's history is the empty tuple."""
    check.result(hw.list_ngrams, sentences[0], 1)


@part("count", points=2)
def test_count(hw, check, sentences):
    """Counts add up over the sentences, and no n-gram spans two of them."""
    check.result(hw.count, [["a", "b"], ["a", "a", "b"]], 2)
    for n in (1, 2, 3):
        check.result(hw.count, sentences, n)


@part("add_k", points=2)
def test_add_k(hw, check, bigrams):
    """k is added to the count of each of the V words, seen or not."""
    as_if = {"V were the number of words seen after the history": {"V": 3}, "k were 1": {"k": 1}}
    for word, k in ("work", 0), ("work", 1), ("the", 0.1), ("gift", 0.1):
        check.result(hw.add_k, bigrams, SAW, word, k, 8, as_if=as_if)


@part("add_k", points=1)
def test_add_k_after_a_new_history(hw, check, bigrams, rng):
    """After a history that was never seen, all V words are equally likely, even with k = 0."""
    for k in (1, 0):
        check.result(hw.add_k, bigrams, GIFT, "work", k, rng.randint(8, 99))


@part("interpolate", points=3)
def test_interpolate(hw, check, bigrams, rng):
    """tables[j] takes the last j words of the history. Beware: history[-0:] is all of it."""
    a, b = rng.randint(1, 20, size=2).tolist()
    tables = [{(): {"the": a, "work": 30, "gift": 9}}, bigrams, {I_SAW: {"the": b, "work": 4}}]
    as_if = {
        "the weights were in the opposite order": {"weights": [0.6, 0.3, 0.1]},
        "the unigrams' history, (), were not found": {"tables": [{}, *tables[1:]]},
    }
    for history, word in (I_SAW, "work"), (I_SAW, "gift"), (("saw", "the"), "gift"):
        check.result(hw.interpolate, tables, [0.1, 0.3, 0.6], history, word, 8, as_if=as_if)


@part("continuation", points=2)
def test_continuation(hw, check, bigrams):
    """What matters is how many different histories a word followed, and not how often."""
    check.result(hw.continuation, bigrams)


@part("kneser_ney", points=2)
def test_kneser_ney(hw, check, bigrams):
    """Each word seen after the history gives up the discount, and `lower` shares out the total."""
    lower = {"the": 0.1, "work": 0.5, "I": 0.15, "gift": 0.25}
    for history, word in (SAW, "work"), (SAW, "gift"), (THE, "gift"):
        check.result(hw.kneser_ney, bigrams, lower, history, word, 0.6)


@part("kneser_ney", points=1)
def test_kneser_ney_on_what_is_new(hw, check, bigrams, rng):
    """A new history leaves `lower` alone to decide, and a word missing from it has 0 there."""
    share = rng.randint(1, 100) / 100
    lower = {"the": share, "work": 1 - share}
    for history, word in (GIFT, "the"), (GIFT, "saw"), (THE, "saw"):
        check.result(hw.kneser_ney, bigrams, lower, history, word, 0.6)


def by_length(history, word):
    """A made-up probability, which is smaller for longer words and histories."""
    return 1 / (2 + len(word) + len("".join(history)))


@part("perplexity", points=2)
def test_perplexity(hw, check, sentences):
    """There is one mean, over the predictions of all the sentences. Each END is one of them."""
    for n in (2, 3):
        check.result(hw.perplexity, by_length, sentences, n)


@part("perplexity", points=1)
def test_perplexity_of_the_improbable(hw, check, sentences):
    """A product of many probabilities underflows, so add their logarithms. 0 has no logarithm."""
    check.result(hw.perplexity, by_length, [sentences[2] * 200], 2)
    check.result(hw.perplexity, lambda history, word: 0.0 if word == "b" else 0.5, [["a", "b"]], 2)


@part("compare_smoothing", points=4, trains=True)
def test_compare_smoothing_on_real_text(hw, check, text):
    """The vocabulary and the counts come from `train` alone. Both texts get UNKNOWN."""
    train, valid = ([line.split() for line in lines] for lines in (text.train, text.valid))
    perplexities = hw.compare_smoothing(train, valid)
    check.equal(perplexities, "perplexities")
    check.remark(", ".join(f"{name} {value:.1f}" for name, value in perplexities.items()))
