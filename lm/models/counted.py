"""The base of a counted model of your own, which writes p(w | h) in plain Python.

`ngram` is fast because it works on whole arrays. This is slower, and reads like the textbook.
"""

import functools
import math
import numbers
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from lm.errors import UserError
from lm.models.base import Arrays, LanguageModel
from lm.models.base.batch import histories, within_line
from lm.models.base.memory import check_memory
from lm.models.ngram.counts import MAX_ORDER
from lm.options import BaseOptions, option
from lm.text import BOUNDARY, START_TOKEN, Dataset, Text, Vocabulary

History = tuple[str, ...]  # the oldest token first

BYTES_EACH = 500  # for a history with its Counter


@dataclass(frozen=True)
class CountedOptions(BaseOptions):
    order: int = option(3, "n, for n - 1 tokens of history", minimum=1, maximum=MAX_ORDER)


class Followers(Counter[str]):
    """c(h w) for each token w that follows one history. It never changes, so keeps its total."""

    @functools.cached_property
    def _total(self) -> int:
        return sum(self.values())

    def total(self) -> int:
        """c(h)."""
        return self._total

    def __setitem__(self, token: str, count: int) -> NoReturn:
        raise TypeError("the counts are read-only; work on a copy, Counter(self.counts[history])")


class CountsByHistory(dict[History, Followers]):
    """Nothing follows a history that was never seen. Unlike a defaultdict, it doesn't note it."""

    def __missing__(self, history: History) -> Followers:
        if not isinstance(history, tuple):
            raise TypeError(f"a history is a tuple of tokens, as in ('the',), not {history!r}")
        return Followers()


class CountedModel(LanguageModel):
    """A subclass defines `probability`, from `self.counts`.

    `counts[history][word]` is c(h w), for each history of up to n - 1 tokens. Start markers fill a
    history that is too short. `counts[()]` has the unigrams.
    """

    Options: ClassVar[type[Any]] = CountedOptions
    counted = True
    given_only_history = True

    def __init__(
        self, vocabulary: Vocabulary, unit: str, options: Any, ngrams: np.ndarray, times: np.ndarray
    ) -> None:
        """`ngrams` (distinct, n) are ids, and `times` (distinct,) says how often each was seen."""
        super().__init__(vocabulary, unit, options)
        self.V = len(vocabulary)
        self._ngrams, self._times = ngrams, times
        self._as_read = [START_TOKEN, *vocabulary.tokens[1:]]
        self.counts = self._by_history()
        self.build()

    # What a subclass implements

    def probability(self, word: str, history: History) -> float:
        """p(word | history), where the history has n - 1 tokens. A line's end is "</s>"."""
        raise UserError(f"{type(self).__name__} needs a probability(word, history) method")

    def build(self) -> None:
        """Work out anything more from the counts. It runs after counting, and after loading."""

    # Counting

    @classmethod
    def fit(cls, dataset: Dataset, options: Any) -> Self:
        """Count the whole training text."""
        text, n = dataset.train, options.order
        check_memory(30 * n * len(text), f"counting {n}-grams", "Choose a lower --order")
        ngrams = np.column_stack([histories(text, np.arange(len(text)), n - 1), text.ids])
        distinct, times = np.unique(ngrams, axis=0, return_counts=True)
        return cls(dataset.vocabulary, text.unit, options, distinct, times)

    def _by_history(self) -> CountsByHistory:
        """Each n-gram counts for its history, and for every shorter one."""
        n = self.options.order
        needed = BYTES_EACH * len(self._ngrams) * n / 2  # the lower orders have fewer
        check_memory(needed, f"{self.name}, with --order {n},", "Choose a lower order")
        counts: dict[History, Any] = defaultdict(dict)
        for (history, word), times in zip(self._spelt(self._ngrams), self._times, strict=True):
            for start in range(n):
                after = counts[history[start:]]
                after[word] = after.get(word, 0) + int(times)
        for history, after in counts.items():
            counts[history] = Followers(after)
        return CountsByHistory(counts)

    def _spelt(self, ngrams: np.ndarray) -> Iterator[tuple[History, str]]:
        """The history and the last token of each row of ids."""
        for *history, word in map(np.ndarray.tolist, ngrams):
            yield tuple(self._as_read[i] for i in history), self.vocabulary.tokens[word]

    # Scoring and sampling

    def log_probs(self, text: Text) -> np.ndarray:
        before = histories(text, np.arange(len(text)), self.options.order - 1)
        ngrams = self._spelt(np.column_stack([before, text.ids]))
        return np.fromiter((self._log_p(word, history) for history, word in ngrams), float)

    def _log_p(self, word: str, history: History) -> float:
        p = self.probability(word, history)
        if not (isinstance(p, float | numbers.Real) and 0 <= p < math.inf):
            raise UserError(
                f"{type(self).__name__}.probability({word!r}, {history}) gave {p!r}; "
                "it must return a probability, and not its logarithm"
            )
        return math.log(p) if p else -math.inf

    def _log_distribution(self, ids: list[int]) -> list[float]:
        """log p of every token, after these."""
        history = tuple(self._as_read[i] for i in ids)
        return [self._log_p(word, history) for word in self.vocabulary.tokens]

    def start(self) -> np.ndarray:
        return np.full((1, self.options.order - 1), BOUNDARY)

    def prefill(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = np.append(self.start(), ids[:-1])[len(ids) - 1 :]  # the last n - 1
        return self.advance(before[None], ids[-1:])

    def advance(self, state: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state = np.column_stack([state, ids])[:, 1:]
        state = within_line(state) if self.unit == "line" else state
        return np.array([self._log_distribution(row) for row in state.tolist()]), state

    def select(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return state[rows]

    # Files

    def blocks(self) -> dict[str, tuple[int, ...]]:
        return {f"{self.options.order}-grams": self._times.shape}

    def arrays(self) -> Arrays:
        return {"ngrams": self._ngrams, "counts": self._times}

    @classmethod
    def from_arrays(cls, vocabulary: Vocabulary, unit: str, options: Any, arrays: Arrays) -> Self:
        if arrays["ngrams"].shape[1] != options.order:
            raise UserError(
                f"it holds {arrays['ngrams'].shape[1]}-grams, not {options.order}-grams"
            )
        return cls(vocabulary, unit, options, arrays["ngrams"], arrays["counts"])
