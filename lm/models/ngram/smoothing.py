"""Smoothing: every method keeps part of each count, and backs off with the rest.

    p(w | h) = kept(h w) / c(h) + γ(h) p(w | h′)        γ(h) = 1 - Σ_w kept(h w) / c(h)

Here h′ is h without its oldest token, and c(h) = Σ_w c(h w). Below the unigram lies the uniform
distribution, and a history that was never seen backs off entirely: γ = 1. Most methods say only
which counts c they use, and how much of them is kept. Katz and PlainInterpolation also combine
the two terms in their own way. All the formulas take floats or Fractions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lm.models.ngram.counts import Counts
from lm.models.ngram.options import NGramOptions

# Where counts are too few to estimate them:
FALLBACK_DISCOUNTS = (Fraction(1, 2), Fraction(1), Fraction(3, 2))  # modified Kneser-Ney's
FALLBACK_RATIOS = (Fraction(1, 2),)  # Katz's

# Turns a constant into the kind of number being worked in: `float`, or `exactly`.
Number = Callable[[Any], Any]


def exactly(value: float | Fraction) -> Fraction:
    """The fraction that a number was written as: 0.1 is 1/10."""
    return Fraction(str(value))


@dataclass
class NGrams:
    """Some n-grams h w of one order, with all that follow each of their histories."""

    order: int
    c: np.ndarray  # c(h w)
    h: np.ndarray  # the number of its history
    opening: np.ndarray  # whether h starts a line, so that no longer history exists
    number: Number
    sum_over_w: Callable[[np.ndarray], np.ndarray]  # from a value an n-gram to one a history

    @property
    def total(self) -> np.ndarray:
        """c(h), for each n-gram."""
        return self.sum_over_w(self.c)[self.h]


class Smoothing:
    """The base of every method, which by itself keeps everything: p(w | h) = c(h w) / c(h)."""

    form: str | None = None  # for the conventions of a result, where courses disagree
    warning: str | None = None  # for whoever fits it

    def __init__(self, counts: Counts, options: NGramOptions, unit: str) -> None:
        self.counts, self.options, self.unit = counts, options, unit
        self.V = int(counts.predictable.sum())
        self.c = self.choose_counts()

    def choose_counts(self) -> list[np.ndarray]:
        """The counts c, by order."""
        return self.counts.by_order

    def kept(self, ngrams: NGrams) -> np.ndarray:
        return ngrams.c

    def combine(self, ngrams: NGrams, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """p(w | h) for each n-gram and γ(h) for each history, given p(w | h′) for each n-gram."""
        kept, total, h = self.kept(ngrams), ngrams.sum_over_w(ngrams.c), ngrams.h
        divisor = np.maximum(total, 1)  # where nothing was counted, nothing is kept
        gamma = np.where(total > 0, ngrams.sum_over_w(ngrams.c - kept) / divisor, 1)
        return kept / divisor[h] + gamma[h] * lower, gamma

    def estimates(self) -> dict[str, tuple[Fraction, ...]]:
        """What the method has estimated from the counts, by name."""
        return {}

    def opening(self, order: int) -> np.ndarray:
        """Which n-grams start a line. In a stream, a line break is a token like any other."""
        trie = self.counts.trie
        return np.arange(trie.size(order)) < (trie.opening(order) if self.unit == "line" else 0)


class AddK(Smoothing):
    """p(w | h) = (c(h w) + k) / (c(h) + k V)."""

    def choose_counts(self) -> list[np.ndarray]:
        # Only whole histories count, so they back off straight to the uniform: k / (c(h) + k V).
        *lower, highest = self.counts.by_order
        return [c * self.opening(order) for order, c in enumerate(lower, 1)] + [highest]

    def kept(self, ngrams: NGrams) -> np.ndarray:
        k, total = ngrams.number(self.options.k), ngrams.total
        return ngrams.c * total / (total + k * self.V)


class Interpolation(Smoothing):
    """p(w | h) = λ_0 / V + Σ_n λ_n c(h_n w) / c(h_n), where h_n is the last n - 1 tokens of h.

    Orders whose history was never seen drop out, and the other weights grow in proportion.
    So order n keeps λ_n / (λ_0 + … + λ_n) of what reaches it.
    """

    form = "interpolation renormalised for unseen histories"

    def weights(self, number: Number) -> list[Any]:
        """λ_0 … λ_n, which sum to 1."""
        λ = [number(weight) for weight in self.options.weights or ()]
        if len(λ) == self.options.order:  # the uniform distribution was given no weight
            λ.insert(0, number(0))
        return [weight / sum(λ) for weight in λ]

    def kept(self, ngrams: NGrams) -> np.ndarray:
        n, λ = ngrams.order, self.weights(ngrams.number)
        share = λ[n] / sum(λ[: n + 1]) if any(λ[: n + 1]) else 1
        # At the start of a line, the higher orders see this same history, padded with <s>.
        return np.where(ngrams.opening, min(sum(λ[n:]), 1), share) * ngrams.c


class PlainInterpolation(Interpolation):
    """The same sum as homework has it: an order whose history was never seen adds 0.

    Its weight is then lost, so after such a history the probabilities sum to less than 1.
    """

    form = "interpolation not renormalised for unseen histories"

    def combine(self, ngrams: NGrams, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each order adds its term to the sum so far, which is `lower`."""
        n, λ = ngrams.order, self.weights(ngrams.number)
        total, h = ngrams.sum_over_w(ngrams.c), ngrams.h
        weight = np.where(ngrams.opening, sum(λ[n:]), λ[n])
        gamma = np.full_like(total, λ[0] if n == 1 else 1)
        return weight * ngrams.c / np.maximum(total, 1)[h] + gamma[h] * lower, gamma


class WittenBell(Smoothing):
    """p(w | h) = (c(h w) + T(h) p(w | h′)) / (c(h) + T(h)), where T(h) distinct tokens follow h.

    Each of them was once new after h, so T(h) counts how often something new has come.
    """

    def kept(self, ngrams: NGrams) -> np.ndarray:
        total, T = ngrams.total, ngrams.sum_over_w(ngrams.c > 0)[ngrams.h]
        return ngrams.c * total / np.maximum(total + T, 1)


class Katz(Smoothing):
    """p(w | h) = d_c c(h w) / c(h) if h w was seen, and α(h) p(w | h′) if not.

    The ratios d_c come from Good-Turing, and α(h) shares what they free among the unseen tokens.
    """

    def __init__(self, counts: Counts, options: NGramOptions, unit: str) -> None:
        super().__init__(counts, options, unit)
        estimates = [good_turing_ratios(c, options.threshold or 0) for c in self.c]
        if np.count_nonzero(self.c[0]) == self.V:  # no token is unseen, so no unigram is discounted
            estimates[0] = (Fraction(1),)
        self.ratios = [found or FALLBACK_RATIOS for found in estimates]
        if orders := _lacking(estimates):
            self.warning = (
                f"the counts of order {orders} don't suit Good-Turing: halving those of 1"
            )

    def kept(self, ngrams: NGrams) -> np.ndarray:
        d = np.array([ngrams.number(d) for d in (1, *self.ratios[ngrams.order - 1], 1)])
        return ngrams.c * d[np.minimum(ngrams.c, len(d) - 1).astype(int)]

    def combine(self, ngrams: NGrams, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sum_over_w, h, seen = ngrams.sum_over_w, ngrams.h, ngrams.c > 0
        some_unseen = sum_over_w(seen) < self.V  # if not, there is nothing to free counts for
        kept = np.where(some_unseen[h], self.kept(ngrams), ngrams.c)
        freed = sum_over_w(ngrams.c - kept)
        # Large counts are not discounted. If they are all that h has, an unseen token would be
        # impossible, so h counts as seen once more.
        freed = np.where(some_unseen & (freed == 0), ngrams.number(1), freed)
        total = sum_over_w(kept) + freed
        α = freed / total / np.where(some_unseen, 1 - sum_over_w(seen * lower), 1)
        return np.where(seen, kept / total[h], α[h] * lower), α

    def estimates(self) -> dict[str, tuple[Fraction, ...]]:
        return {f"Good-Turing ratios of {k}-grams": d for k, d in enumerate(self.ratios, 1)}


def good_turing_ratios(c: np.ndarray, threshold: int) -> tuple[Fraction, ...] | None:
    """Katz's d_r = (r* / r - A) / (1 - A) for r = 1 … k, with A = (k + 1) n_{k+1} / n_1.

    n_r n-grams have the count r, and r* = (r + 1) n_{r+1} / n_r is Good-Turing's count. A makes up
    for leaving counts above k alone, so that n_1 is still freed in all. k is the highest up to the
    threshold for which every ratio is above 0 and at most 1. Gives None where there is no such k.
    """
    n = np.bincount(np.minimum(c, threshold + 2), minlength=threshold + 3).tolist()
    for k in range(threshold, 1, -1):
        if all(n[1 : k + 1]) and (A := Fraction((k + 1) * n[k + 1], n[1])) < 1:
            adjusted = [Fraction((r + 1) * n[r + 1], n[r]) for r in range(1, k + 1)]
            d = tuple((r_star / r - A) / (1 - A) for r, r_star in enumerate(adjusted, 1))
            if all(0 < d_r <= 1 for d_r in d):
                return d
    return None


class KneserNey(Smoothing):
    """p(w | h) = max(c(h w) - D, 0) / c(h) + γ(h) p(w | h′).

    Below the highest order, c(h w) is the continuation count, the number of distinct tokens seen
    before h w: "Francisco" is common, but follows little else than "San". Nothing comes before <s>,
    so an n-gram that starts a line keeps its own count.
    """

    def choose_counts(self) -> list[np.ndarray]:
        raw, chosen = self.counts.by_order, []
        for order, suffixes in enumerate(self.counts.suffixes[1:], 1):
            distinct_before = np.bincount(suffixes[raw[order] > 0], minlength=len(raw[order - 1]))
            c = np.where(self.opening(order), raw[order - 1], distinct_before)
            chosen.append(c.astype(raw[0].dtype))
        return [*chosen, raw[-1]]

    def kept(self, ngrams: NGrams) -> np.ndarray:
        return np.maximum(ngrams.c - ngrams.number(self.options.discount), 0)


class ModifiedKneserNey(KneserNey):
    """Kneser-Ney with three discounts at each order, for counts of 1, of 2, and of 3 or more."""

    def __init__(self, counts: Counts, options: NGramOptions, unit: str) -> None:
        super().__init__(counts, options, unit)
        estimates = [estimate_discounts(c) for c in self.c]
        self.discounts = [found or FALLBACK_DISCOUNTS for found in estimates]
        if orders := _lacking(estimates):
            self.warning = (
                f"too few counts to estimate Kneser-Ney discounts at order {orders}: "
                "using 0.5, 1, 1.5"
            )

    def kept(self, ngrams: NGrams) -> np.ndarray:
        D = np.array([ngrams.number(d) for d in (0, *self.discounts[ngrams.order - 1])])
        return ngrams.c - D[np.minimum(ngrams.c, 3).astype(int)]

    def estimates(self) -> dict[str, tuple[Fraction, ...]]:
        return {f"discounts of {k}-grams": D for k, D in enumerate(self.discounts, 1)}


def estimate_discounts(c: np.ndarray) -> tuple[Fraction, ...] | None:
    """D_j = j - (j + 1) Y n_{j+1} / n_j with Y = n_1 / (n_1 + 2 n_2), after Chen and Goodman.

    n_j is the number of n-grams whose count is j. Gives None where they are too few.
    """
    n = np.bincount(np.minimum(c, 5), minlength=6).tolist()
    if not all(n[1:4]):
        return None
    Y = Fraction(n[1], n[1] + 2 * n[2])
    D = tuple(j - (j + 1) * Y * n[j + 1] / n[j] for j in (1, 2, 3))
    return D if min(D) > 0 else None


def _lacking(estimates: list[tuple[Fraction, ...] | None]) -> str:
    """The orders that have no estimate, as in "1, 3"."""
    return ", ".join(str(order) for order, found in enumerate(estimates, 1) if not found)


METHODS: dict[str, type[Smoothing]] = {
    "none": Smoothing,
    "add-k": AddK,
    "interpolation": Interpolation,
    "plain-interpolation": PlainInterpolation,
    "witten-bell": WittenBell,
    "katz": Katz,
    "kneser-ney": KneserNey,
    "modified-kneser-ney": ModifiedKneserNey,
}
