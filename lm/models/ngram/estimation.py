"""From counts to probabilities, by the equation at the top of smoothing.py."""

import functools
from fractions import Fraction

import numpy as np

from lm.models.ngram.backoff import Backoff, look_up
from lm.models.ngram.counts import Counts
from lm.models.ngram.smoothing import NGrams, Smoothing, exactly
from lm.models.ngram.trie import ABSENT
from lm.text import BOUNDARY, Text


def estimate(smoothing: Smoothing) -> Backoff:
    """p(w | h) for every n-gram that was seen, and γ(h) for every history, an order at a time."""
    counts, trie = smoothing.counts, smoothing.counts.trie
    p = counts.predictable / counts.predictable.sum()  # order 0: uniform
    log_p, log_gamma = [], []
    for order, c in enumerate(smoothing.c, 1):
        h = trie.contexts(order)
        sum_over_w = functools.partial(np.bincount, h, minlength=trie.size(order - 1))
        ngrams = NGrams(order, c, h, smoothing.opening(order), float, sum_over_w)
        p, gamma = smoothing.combine(ngrams, p if order == 1 else p[counts.suffixes[order - 1]])
        with np.errstate(divide="ignore"):  # with no smoothing, log 0 is rightly -inf
            log_p.append(np.log(p))
            log_gamma.append(np.log(gamma))
    return Backoff(trie, log_p, log_gamma[1:])


def exact_unigrams(smoothing: Smoothing) -> np.ndarray:
    """The same equation in fractions, for order 1: p(w) of every token (V,)."""
    uniform = smoothing.counts.predictable * Fraction(1, smoothing.V)
    return smoothing.combine(_exact_ngrams(smoothing, 1, slice(None)), uniform)[0]


def exact_probability(
    smoothing: Smoothing, unigrams: np.ndarray, history: np.ndarray, token: int
) -> Fraction:
    """And for the higher orders, for one token. `history` is as in `Backoff.read`."""
    trie = smoothing.counts.trie
    contexts = [(k, context) for k, context in enumerate(history.tolist(), 2) if context != ABSENT]
    rows = {order: trie.following(order, context) for order, context in contexts}
    # Katz's α(h) depends on p(w | h′) of all that follows h, so those tokens are worked out too.
    tokens = np.unique(np.concatenate([[token], *(trie.tokens(*each) for each in rows.items())]))
    p = unigrams[tokens]
    for order, following in rows.items():
        at = tokens.searchsorted(trie.tokens(order, following))
        listed, gamma = smoothing.combine(_exact_ngrams(smoothing, order, following), p[at])
        p = gamma * p
        p[at] = listed
    return p[tokens.searchsorted(token)]


def _exact_ngrams(smoothing: Smoothing, order: int, rows: slice) -> NGrams:
    """The n-grams that follow one history, counted in Fractions."""

    def sum_over_w(values: np.ndarray) -> np.ndarray:
        return np.array([sum(values.tolist(), Fraction(0))])

    c = smoothing.c[order - 1][rows].astype(object) * Fraction(1)
    h = np.zeros(len(c), int)
    return NGrams(order, c, h, smoothing.opening(order)[rows], exactly, sum_over_w)


def fit_weights(counts: Counts, held_out: Text, renormalised: bool) -> tuple[float, ...]:
    """The interpolation weights λ_0 … λ_n under which `held_out` is likeliest, by EM.

    Each round sets an order's weight to its total responsibility for the held-out tokens, divided
    by how often it could take part. If the sum is `renormalised`, that is where it has seen the
    history; if not, everywhere.
    """
    frequency, takes_part = _frequencies(counts, held_out)
    if not renormalised:
        takes_part[:] = 1
    λ = np.full(len(frequency), 1 / len(frequency))
    for _ in range(500):
        # A pseudo-count of one for each order keeps every weight above 0.
        responsibility = 1 + λ * (frequency @ (1 / (λ @ frequency)))
        chances = len(λ) + takes_part @ (1 / (λ @ takes_part))
        rates = responsibility / chances
        previous, λ = λ, rates / rates.sum()
        if np.abs(λ - previous).max() < 1e-6:
            break
    return tuple(float(f"{weight:.4g}") for weight in λ)


def _frequencies(counts: Counts, text: Text) -> tuple[np.ndarray, np.ndarray]:
    """For orders 0 … n and each token: c(h w) / c(h), and whether c(h) > 0. Each (n + 1, T)."""
    trie = counts.trie
    frequency = np.full((trie.order + 1, len(text)), 1 / trie.vocabulary_size)
    takes_part = np.ones_like(frequency)
    in_line = _tokens_before_in_line(text) if text.unit == "line" else trie.order
    for order, (contexts, rows) in enumerate(trie.walk(text.ids, text.unit), 1):
        c = counts.by_order[order - 1]
        total = look_up(np.bincount(trie.contexts(order), c, trie.size(order - 1)), contexts, 0)
        own = look_up(c, rows, 0) / np.maximum(total, 1)
        padded = order > in_line + 2  # the history is that of the order below, padded with <s>
        frequency[order] = np.where(padded, frequency[order - 1], own)
        takes_part[order] = np.where(padded, takes_part[order - 1], total > 0)
    return frequency, takes_part


def _tokens_before_in_line(text: Text) -> np.ndarray:
    positions = np.arange(len(text))
    starts_line = np.roll(text.ids == BOUNDARY, 1)
    return positions - np.maximum.accumulate(positions * starts_line)
