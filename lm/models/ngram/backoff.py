"""The form in which every counted model is scored, which is also the form of an ARPA file.

p(w | h) = listed(h w)            if the n-gram h w is listed
         = γ(h) p(w | h′)         if not, with γ(h) = 1 where h is not listed either
"""

from dataclasses import dataclass

import numpy as np

from lm.models.ngram.trie import ABSENT, Trie
from lm.text import BOUNDARY


@dataclass
class Backoff:
    """Natural logs, by order, for the rows of a trie."""

    trie: Trie
    log_p: list[np.ndarray]  # NaN for an n-gram that is in the trie only as a context
    log_gamma: list[np.ndarray]  # for each n-gram as a context; the highest order has none

    def score(self, ids: np.ndarray, unit: str) -> np.ndarray:
        """log p of every token of a text, refined one order at a time."""
        log_p = np.zeros(len(ids))
        for k, (contexts, rows) in enumerate(self.trie.walk(ids, unit)):
            if k:
                log_p += look_up(self.log_gamma[k - 1], contexts, absent=0)
            listed = look_up(self.log_p[k], rows, absent=np.nan)
            log_p = np.where(np.isnan(listed), log_p, listed)
        return log_p

    def read(self, histories: np.ndarray, ids: np.ndarray, unit: str) -> np.ndarray:
        """Add a token to each history: (rows, n - 1), the trie rows of its last 1, 2, … tokens."""
        longer = np.empty_like(histories)
        longer[:, :1] = ids[:, None]
        for k in range(1, histories.shape[1]):
            longer[:, k] = self.trie.find(k + 1, histories[:, k - 1], ids)
        if unit == "line":
            longer[ids == BOUNDARY, 1:] = ABSENT
        return longer

    def distribution(self, history: np.ndarray) -> np.ndarray:
        """log p(w | history) for every token w: (V,)."""
        log_p = self.log_p[0].copy()
        for k, context in enumerate(history.tolist(), 1):
            if context != ABSENT:
                log_p += self.log_gamma[k - 1][context]
                rows = self.trie.following(k + 1, context)
                tokens, listed = self.trie.tokens(k + 1, rows), self.log_p[k][rows]
                log_p[tokens] = np.where(np.isnan(listed), log_p[tokens], listed)
        return log_p


def look_up(values: np.ndarray, rows: np.ndarray, absent: float) -> np.ndarray:
    """`values[rows]`, with `absent` for the rows that are ABSENT."""
    found = np.full(len(rows), absent, dtype=np.float64)
    present = rows != ABSENT
    found[present] = values[rows[present]]
    return found
