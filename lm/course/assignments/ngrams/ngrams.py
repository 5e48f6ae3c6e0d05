"""Counts, smoothing and perplexity. Read README.md first."""

import math
from collections.abc import Callable

START, END, UNKNOWN = "<s>", "</s>", "<unk>"

Sentence = list[str]
History = tuple[str, ...]
Counts = dict[History, dict[str, int]]


def vocabulary(sentences: list[Sentence], min_count: int) -> set[str]:
    """The words that occur at least min_count times, and END and UNKNOWN.

    START is never predicted, so it is not among them.
    """
    # BEGIN SOLUTION
    seen: dict[str, int] = {}
    for sentence in sentences:
        for word in sentence:
            seen[word] = seen.get(word, 0) + 1
    return {word for word, times in seen.items() if times >= min_count} | {END, UNKNOWN}
    # END SOLUTION


def list_ngrams(sentence: Sentence, n: int) -> list[tuple[History, str]]:
    """The (history, word) pairs of a sentence, in order: one for each word, and one for END.

    START fills the places before the first word. With n = 3, ["I", "saw"] gives
        [((START, START), "I"), ((START, "I"), "saw"), (("I", "saw"), END)]
    """
    # BEGIN SOLUTION
    padded = [START] * (n - 1) + sentence + [END]
    return [(tuple(padded[i - n + 1 : i]), padded[i]) for i in range(n - 1, len(padded))]
    # END SOLUTION


def count(sentences: list[Sentence], n: int) -> Counts:
    """counts[history][word]: how often that pair is among the n-grams of the sentences."""
    # BEGIN SOLUTION
    counts: Counts = {}
    for sentence in sentences:
        for history, word in list_ngrams(sentence, n):
            row = counts.setdefault(history, {})
            row[word] = row.get(word, 0) + 1
    return counts
    # END SOLUTION


def add_k(counts: Counts, history: History, word: str, k: float, V: int) -> float:
    """p(word | history) = (c(history, word) + k) / (c(history) + k V)

    c(history) is the sum of the counts of the words that followed it. k = 0 gives the relative
    frequency. After a history that was never seen, each word has probability 1 / V, whatever k is.
    """
    # BEGIN SOLUTION
    if history not in counts:
        return 1 / V
    row = counts[history]
    return (row.get(word, 0) + k) / (sum(row.values()) + k * V)
    # END SOLUTION


def interpolate(
    tables: list[Counts], weights: list[float], history: History, word: str, V: int
) -> float:
    """p(word | history) = sum over j of weights[j] * p_j(word | the last j words of the history)

    tables[j] holds the counts for histories of j words, so tables[0] is for unigrams. p_j is the
    relative frequency in it, as add_k gives it with k = 0.
    """
    # BEGIN SOLUTION
    return sum(
        weight * add_k(tables[j], history[len(history) - j :], word, 0, V)
        for j, weight in enumerate(weights)
    )
    # END SOLUTION


def continuation(counts: Counts) -> dict[str, float]:
    """For each word in the counts, the share of the distinct (history, word) pairs that end in it.

    "Francisco" is frequent, but it follows few words, so it is a poor guess after a new one.
    """
    # BEGIN SOLUTION
    histories: dict[str, int] = {}
    for row in counts.values():
        for word in row:
            histories[word] = histories.get(word, 0) + 1
    pairs = sum(histories.values())
    return {word: number / pairs for word, number in histories.items()}
    # END SOLUTION


def kneser_ney(
    counts: Counts, lower: dict[str, float], history: History, word: str, discount: float
) -> float:
    """p(word | history) = max(c(history, word) - discount, 0) / c(history) + alpha * lower[word]

    The discount is between 0 and 1, and `lower` is a distribution such as `continuation` gives, in
    which a missing word has probability 0. Work out alpha: it makes p sum to 1 over the words.
    After a history that was never seen, p is lower[word].
    """
    # BEGIN SOLUTION
    if history not in counts:
        return lower.get(word, 0)
    row = counts[history]
    total = sum(row.values())
    alpha = discount * len(row) / total
    return max(row.get(word, 0) - discount, 0) / total + alpha * lower.get(word, 0)
    # END SOLUTION


def perplexity(p: Callable[[History, str], float], sentences: list[Sentence], n: int) -> float:
    """exp(-mean of log p(history, word)), over all the n-grams of all the sentences.

    It is math.inf if any of them has probability 0.
    """
    # BEGIN SOLUTION
    probabilities = [p(*pair) for sentence in sentences for pair in list_ngrams(sentence, n)]
    if min(probabilities) == 0:
        return math.inf
    return math.exp(-sum(map(math.log, probabilities)) / len(probabilities))
    # END SOLUTION


def compare_smoothing(train: list[Sentence], valid: list[Sentence]) -> dict[str, float]:
    """The perplexities on `valid` of three bigram models that are counted on `train`.

    The vocabulary is that of `train` with min_count = 2. Before you count or score, replace
    every other word of both texts with UNKNOWN. The keys of the result, and their models, are
        "add-one"        add_k with k = 1
        "interpolated"   0.3 for unigrams and 0.7 for bigrams
        "kneser-ney"     a discount of 0.75, and the continuation probabilities of the bigrams
    """
    # BEGIN SOLUTION
    words = vocabulary(train, min_count=2)
    train, valid = (
        [[word if word in words else UNKNOWN for word in sentence] for sentence in text]
        for text in (train, valid)
    )
    unigrams, bigrams, V = count(train, 1), count(train, 2), len(words)
    lower = continuation(bigrams)
    models = {
        "add-one": lambda h, w: add_k(bigrams, h, w, 1, V),
        "interpolated": lambda h, w: interpolate([unigrams, bigrams], [0.3, 0.7], h, w, V),
        "kneser-ney": lambda h, w: kneser_ney(bigrams, lower, h, w, 0.75),
    }
    return {name: perplexity(p, valid, 2) for name, p in models.items()}
    # END SOLUTION
