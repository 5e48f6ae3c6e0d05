"""Counting the n-grams of a text."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lm.errors import UserError
from lm.models.base.memory import check_memory
from lm.models.ngram.trie import ABSENT, Trie, next_contexts
from lm.text import BOUNDARY, Text

MAX_ORDER = 50
MAX_NGRAMS = 100_000_000
BYTES_EACH = 60  # at the peak, while the probabilities are estimated


@dataclass
class Counts:
    """How often each n-gram of a trie was seen."""

    trie: Trie
    by_order: list[np.ndarray]  # one count for each row of the trie
    predictable: np.ndarray  # bool (V,): every token, but for the markers that a table lacks

    @cached_property
    def suffixes(self) -> list[np.ndarray]:
        """By order: for each n-gram, the row of all but its first token."""
        trie = self.trie
        rows = np.zeros(trie.vocabulary_size, dtype=np.int64)
        suffixes = [rows.astype(np.int32)]
        for k in range(2, trie.order + 1):
            rows = trie.find(k - 1, rows[trie.contexts(k)], trie.tokens(k))
            suffixes.append(rows.astype(np.int32))
        return suffixes


def count_text(text: Text, vocabulary_size: int, order: int) -> Counts:
    """Count the n-grams of each order up to `order`. Each order is one sort."""
    places = _places(text, order)
    if order > MAX_ORDER:
        raise _too_large(order, places.sum())
    trie = Trie.of_tokens(vocabulary_size)
    rows = text.ids.astype(np.int64)
    counts = [np.bincount(rows, minlength=vocabulary_size).astype(np.int32)]
    for k in range(1, order):
        # Higher orders have as many distinct n-grams as this one, while there is room for them.
        expected = sum(map(len, counts)) + np.minimum(places[k:], trie.size(k)).sum()
        if expected > MAX_NGRAMS:
            raise _too_large(order, expected)
        check_memory(expected * BYTES_EACH, f"--order {order}", "Choose a lower order")
        rows = next_contexts(rows, text.ids, k, text.unit)
        fits = rows != ABSENT
        rows[fits] = trie.grow(rows[fits], text.ids[fits])
        counts.append(np.bincount(rows[fits]).astype(np.int32))
    return Counts(trie, counts, np.ones(vocabulary_size, dtype=bool))


def _places(text: Text, order: int) -> np.ndarray:
    """By order: at how many places in the text an n-gram fits, counting <s> as a token."""
    ends = np.flatnonzero(text.ids == BOUNDARY) if text.unit == "line" else [len(text) - 1]
    lengths = np.diff(ends, prepend=-1) + 1
    # A line has room for one more n-gram than (n + 1)-grams, if it has n tokens or more.
    lines_at_least = _sums_onwards(np.bincount(lengths))
    return _sums_onwards(lines_at_least)[1 : order + 1]


def _sums_onwards(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum()[::-1]


def _too_large(order: int, ngrams: int) -> UserError:
    return UserError(
        f"--order {order:,} is too large: that is about {ngrams:,} n-grams, or "
        f"{int(ngrams) * BYTES_EACH / 1e9:,.2f} GB. The limits are order {MAX_ORDER} and "
        f"{MAX_NGRAMS:,} n-grams; little is gained beyond 5 words or 10 characters"
    )
