"""Smoothing: every method keeps part of each count, and backs off with the rest.

    p(w | h) = kept(h w) / c(h) + γ(h) p(w | h′)        γ(h) = 1 - Σ_w kept(h w) / c(h)

Here h′ is h without its oldest token, and c(h) = Σ_w c(h w). Below the unigram lies the uniform
distribution, and a history that was never seen backs off entirely: γ = 1. A method says only
which counts c it uses, and how much of them is kept. Its formulas take floats or Fractions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lm.errors import UserError
from lm.models.ngram.counts import Counts
from lm.options import BaseOptions, flag, option

SMOOTHINGS = ("modified-kneser-ney", "kneser-ney", "interpolation", "add-k", "none")

# The options that one smoothing alone has: (that smoothing, the default)
_OWNERS = {"k": ("add-k", 1), "discount": ("kneser-ney", 0.75), "weights": ("interpolation", None)}


@dataclass(frozen=True)
class NGramOptions(BaseOptions):
    order: int = option(3, "n, so n - 1 tokens of history; 6 for characters", minimum=1)
    smoothing: str = option(SMOOTHINGS[0], "how unseen n-grams get their share", choices=SMOOTHINGS)
    k: float | None = option(None, "what add-k adds to each count (default: 1)", above=0)
    discount: float | None = option(
        None, "what kneser-ney takes from each count (default: 0.75)", above=0, maximum=1
    )
    weights: tuple[float, ...] | None = option(
        None,
        "interpolation's weight for each order from the unigram up, with one more in front "
        "for the uniform distribution if wanted (default: fitted on held-out text)",
        minimum=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (owner, default) in _OWNERS.items():
            given = getattr(self, name) is not None
            if given and self.smoothing != owner:
                raise UserError(f"{flag(name)} is for --smoothing {owner}, not {self.smoothing}")
            if not given and self.smoothing == owner:
                object.__setattr__(self, name, default)
        if self.weights is None:
            return
        if len(self.weights) not in (self.order, self.order + 1):
            raise UserError(
                f"--weights needs {self.order} values for --order {self.order}, from the unigram "
                f"up, or {self.order + 1} with the uniform first; not {len(self.weights)}"
            )
        if abs(sum(self.weights) - 1) > 0.02:  # 0.33 three times will do: only ratios matter
            raise UserError(f"--weights must add up to 1, not {sum(self.weights):g}")


FALLBACK_DISCOUNTS = (Fraction(1, 2), Fraction(1), Fraction(3, 2))

# Turns a constant into the kind of number being worked in: `float`, or `exactly`.
Number = Callable[[Any], Any]


def exactly(value: float | Fraction) -> Fraction:
    """The fraction that a number was written as: 0.1 is 1/10."""
    return Fraction(str(value))


@dataclass
class NGrams:
    """Some n-grams h w of one order."""

    order: int
    c: np.ndarray  # c(h w)
    total: np.ndarray  # c(h)
    opening: np.ndarray  # whether h starts a line, so that no longer history exists
    number: Number


class Smoothing:
    """The base of every method, which by itself keeps everything: p(w | h) = c(h w) / c(h)."""

    def __init__(self, counts: Counts, options: NGramOptions, unit: str) -> None:
        self.counts, self.options, self.unit = counts, options, unit
        self.c = self.choose_counts()

    def choose_counts(self) -> list[np.ndarray]:
        """The counts c, by order."""
        return self.counts.by_order

    def kept(self, ngrams: NGrams) -> np.ndarray:
        return ngrams.c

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
        k, V = ngrams.number(self.options.k), int(self.counts.predictable.sum())
        return ngrams.c * ngrams.total / (ngrams.total + k * V)


class Interpolation(Smoothing):
    """p(w | h) = λ_0 / V + Σ_n λ_n c(h_n w) / c(h_n), where h_n is the last n - 1 tokens of h.

    Orders whose history was never seen drop out, and the other weights grow in proportion.
    So order n keeps λ_n / (λ_0 + … + λ_n) of what reaches it.
    """

    def kept(self, ngrams: NGrams) -> np.ndarray:
        n = ngrams.order
        λ = [ngrams.number(weight) for weight in self.options.weights or ()]
        if len(λ) == self.options.order:  # the uniform distribution was given no weight
            λ.insert(0, ngrams.number(0))
        share = λ[n] / sum(λ[: n + 1]) if any(λ[: n + 1]) else 1
        # At the start of a line, the higher orders see this same history, padded with <s>.
        share_at_start = sum(λ[n:]) / sum(λ)
        return np.where(ngrams.opening, share_at_start, share) * ngrams.c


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
        self.fallback_orders = [order for order, found in enumerate(estimates, 1) if not found]

    def kept(self, ngrams: NGrams) -> np.ndarray:
        D = np.array([ngrams.number(d) for d in (0, *self.discounts[ngrams.order - 1])])
        return ngrams.c - D[np.minimum(ngrams.c, 3).astype(int)]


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


METHODS: dict[str, type[Smoothing]] = {
    "none": Smoothing,
    "add-k": AddK,
    "interpolation": Interpolation,
    "kneser-ney": KneserNey,
    "modified-kneser-ney": ModifiedKneserNey,
}
