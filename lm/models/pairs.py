"""The pairs of a feature and a next word that have a weight in a log-linear model.

A weight for every pair would make billions. Only the few million that occur in the training text
get one, and all the others count as 0.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lm.models.base import Arrays
from lm.models.features import Features, distinct

MOST_PAIRS = 20_000_000  # unless --max-features says otherwise
AT_ONCE = 100_000  # histories


@dataclass
class Pairs:
    """Pair k has the weight θ_k. A feature's pairs lie side by side, as in a CSR matrix."""

    spans: np.ndarray  # (features, 2): each one's first pair, and how many it has
    words: np.ndarray  # (pairs,)

    def __len__(self) -> int:
        return len(self.words)

    def of(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of all these features, one feature after another; and how many each has."""
        first, sizes = self.spans[features].T
        earlier = sizes.cumsum() - sizes
        return np.arange(sizes.sum()) + np.repeat(first - earlier, sizes), sizes

    def feature_of(self, pair: int) -> int:
        first, sizes = self.spans.T
        return int(np.argmax((first <= pair) & (pair < first + sizes)))

    def arrays(self) -> Arrays:
        return {"pairs.spans": self.spans, "pairs.words": self.words}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["pairs.spans"], arrays["pairs.words"])

    @classmethod
    def from_sizes(cls, sizes: np.ndarray, words: np.ndarray) -> Self:
        spans = np.column_stack([sizes.cumsum() - sizes, sizes])
        return cls(spans.astype(np.int32), words.astype(np.int32))

    @classmethod
    def every(cls, features: int, V: int) -> Self:
        """Each feature with every word, so that θ is a dense matrix, row after row."""
        return cls.from_sizes(np.full(features, V), np.tile(np.arange(V, dtype=np.int32), features))


def occurring(
    phi: Features, history: np.ndarray, targets: np.ndarray, V: int, most_features: int | None
) -> Pairs:
    """The pairs in a text. If they are too many, `phi` is cut down to its commonest features."""
    found, frequency = [], np.zeros(len(phi), np.int64)
    for start in range(0, len(targets), AT_ONCE):
        rows, features = phi(history[start : start + AT_ONCE])
        np.add.at(frequency, features, 1)
        found.append(features * V + targets[start + rows])
    features, words = np.divmod(distinct(np.concatenate(found)), V)
    sizes = np.bincount(features, minlength=len(phi))

    commonest = np.argsort(-frequency, kind="stable")
    fitting = sizes[commonest].cumsum().searchsorted(MOST_PAIRS, "right")
    wanted = np.zeros(len(phi), bool)
    wanted[commonest[: most_features or fitting]] = True
    phi.keep(wanted)
    return Pairs.from_sizes(sizes[wanted], words[wanted[features]])
