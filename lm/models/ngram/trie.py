"""A set of n-grams as sorted arrays, one for each order, with no Python object for an n-gram.

An n-gram is a shorter one, its context, followed by a token. Its key is

    row of the context in the order below × V + token

and its row is the place of that key among the sorted keys of its order. So a binary search finds
an n-gram, and all that follow one context lie side by side. Order 1 lists every token, each
following the empty context, row 0. Lists "by order" start at order 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lm.text import BOUNDARY

ABSENT = -1  # the row of an n-gram that is not in the trie


@dataclass
class Trie:
    keys: list[np.ndarray]  # by order: sorted int64

    @classmethod
    def of_tokens(cls, vocabulary_size: int) -> "Trie":
        return cls([np.arange(vocabulary_size, dtype=np.int64)])

    @classmethod
    def of_ngrams(
        cls, ngrams: Sequence[np.ndarray], vocabulary_size: int
    ) -> tuple["Trie", list[np.ndarray]]:
        """A trie of `ngrams` (by order, each (count, order) ids) and of their contexts.

        Also gives the row at which each of them landed.
        """
        trie = cls.of_tokens(vocabulary_size)
        rows = [group[:, 0].astype(np.int64) for group in ngrams]
        for k in range(1, len(ngrams)):
            tokens = np.concatenate([group[:, k] for group in ngrams[k:]])
            new_rows = trie.grow(np.concatenate(rows[k:]), tokens)
            rows[k:] = np.split(new_rows, np.cumsum([len(group) for group in ngrams[k:-1]]))
        return trie, rows

    @property
    def order(self) -> int:
        return len(self.keys)

    @property
    def vocabulary_size(self) -> int:
        return len(self.keys[0])

    def grow(self, contexts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Add the next order, made of these n-grams. Gives the row of each."""
        keys, rows = np.unique(contexts * self.vocabulary_size + tokens, return_inverse=True)
        self.keys.append(keys)
        return rows

    def size(self, order: int) -> int:
        """How many n-grams an order has. Order 0 has one: the empty context."""
        return len(self.keys[order - 1]) if order else 1

    def contexts(self, order: int) -> np.ndarray:
        """For each n-gram, the row of all but its last token."""
        return self.keys[order - 1] // self.vocabulary_size

    def tokens(self, order: int, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """For each n-gram, its last token."""
        return self.keys[order - 1][rows] % self.vocabulary_size

    def opening(self, order: int) -> int:
        """How many n-grams start with <s>. Its id is 0, so they are the first of their order."""
        count = 1
        for keys in self.keys[1:order]:
            count = int(keys.searchsorted(count * self.vocabulary_size))
        return count if order > 1 else 0  # alone, the boundary is </s>

    def following(self, order: int, context: int) -> slice:
        """The rows of the n-grams that have this context."""
        first_key, keys = context * self.vocabulary_size, self.keys[order - 1]
        return slice(*keys.searchsorted((first_key, first_key + self.vocabulary_size)).tolist())

    def find(self, order: int, contexts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """The row of each context followed by its token, or ABSENT."""
        wanted = contexts * self.vocabulary_size + tokens  # negative if the context is ABSENT
        if order == 1:
            return wanted
        keys = self.keys[order - 1]
        if not len(keys):
            return np.full_like(wanted, ABSENT)
        # Searching in sorted order keeps to the cache, and is several times faster.
        in_order = wanted.argsort()
        rows = np.empty_like(wanted)
        rows[in_order] = keys.searchsorted(wanted[in_order])
        return np.where(keys.take(rows, mode="clip") == wanted, rows, ABSENT)

    def spell(self, order: int, rows: np.ndarray) -> np.ndarray:
        """The token ids of these n-grams: (len(rows), order)."""
        ids = np.empty((len(rows), order), dtype=np.int64)
        for k in reversed(range(order)):
            rows, ids[:, k] = np.divmod(self.keys[k][rows], self.vocabulary_size)
        return ids

    def walk(self, ids: np.ndarray, unit: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """By order: for each token of a text, the rows of its context and of its n-gram."""
        contexts = np.zeros(len(ids), dtype=np.int64)
        for k in range(1, self.order + 1):
            rows = self.find(k, contexts, ids)
            yield contexts, rows
            contexts = next_contexts(rows, ids, k, unit)


def next_contexts(rows: np.ndarray, ids: np.ndarray, order: int, unit: str) -> np.ndarray:
    """The n-gram that ends at one token of a text is the context of the next, one order up."""
    contexts = np.roll(rows, 1)
    contexts[:1] = BOUNDARY if order == 1 else ABSENT  # before the text there is only <s>
    if unit == "line" and order > 1:
        contexts[1:][ids[:-1] == BOUNDARY] = ABSENT  # and so it is before each line
    return contexts
