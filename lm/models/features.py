"""The features φ(h) of a log-linear model.

φ has millions of entries, of which a few are 1 for any history. So it is given as two lists: for
each 1, its row of the batch and the number of its feature. Only features that the training text
had are numbered.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from lm.errors import UserError
from lm.models.base import Arrays
from lm.text import START_TOKEN, Vocabulary

# From the last n - 1 tokens, the oldest first, to the names of the features that are on.
FeatureFunction = Callable[[tuple[str, ...]], Iterable[str]]

Ones = tuple[np.ndarray, np.ndarray]  # the rows and the features at which φ is 1


def word_shape(token: str) -> str:
    """ "McCoy-2" has the shape "XxXx-0"."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "0" if c.isdigit() else c for c in token
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


class Template(NamedTuple):
    """A feature for each value of the tokens at some distances, named as in "suffix2=ed"."""

    label: str  # templates with the same label share their features
    distances: tuple[int, ...]  # 1 is the previous token
    describe: Callable[[str], str] = str  # what it keeps of a token


def words_at(*distances: int) -> Template:
    return Template("word-" + ",".join(map(str, distances)), distances)


def suffix(letters: int) -> Template:
    return Template(f"suffix{letters}", (1,), lambda token: token[-letters:])


# Each set of features, for a history of n tokens.
SETS: dict[str, Callable[[int], list[Template]]] = {
    "ngrams": lambda n: [words_at(*range(j, 0, -1)) for j in range(1, n + 1)],
    "skipgrams": lambda n: [words_at(*d) for d in [(2,), (3, 1), (3, 2)] if d[0] <= n],
    "previous": lambda n: [words_at(1)],
    "earlier": lambda n: [words_at(j) for j in range(2, n + 1)],
    "bag": lambda n: [Template("bag", (j,)) for j in range(1, n + 1)],
    "endings": lambda n: [suffix(2), suffix(3)],
    "suffixes": lambda n: [suffix(1), suffix(2), suffix(3)],
    "shape": lambda n: [Template("shape", (1,), word_shape)],
}


def as_read(vocabulary: Vocabulary) -> list[str]:
    """The tokens as they are in a history, where the boundary is the start marker."""
    return [START_TOKEN, *vocabulary.tokens[1:]]


def as_keys(ids: np.ndarray) -> np.ndarray:
    """Each row of ids as one string of bytes, so that NumPy can sort and search whole rows."""
    return np.ascontiguousarray(ids, "<i4").view(f"S{4 * ids.shape[1]}")[:, 0]


def distinct(keys: np.ndarray) -> np.ndarray:
    """What np.unique gives, but by sorting in place, which takes less time and memory."""
    keys.sort()
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return keys[is_first]


class TemplateFeatures:
    """The built-in features. For each label a sorted table lists its values, as rows of ids.

    Features are numbered through the tables, in order. Where a template describes several tokens
    alike, as "suffix2" does "walked" and "red", the id of the first stands for them all.
    """

    def __init__(self, templates: list[Template], vocabulary: Vocabulary) -> None:
        self.templates, self.tokens = templates, as_read(vocabulary)
        self.by_label = {template.label: template for template in templates}
        self.tables = {t.label: np.empty((0, len(t.distances)), "<i4") for t in templates}
        self.first_alike = {f: self._first_alike(f) for f in {t.describe for t in templates}}

    def _first_alike(self, describe: Callable[[str], str]) -> np.ndarray:
        first: dict[str, int] = {}
        ids = [first.setdefault(describe(token), i) for i, token in enumerate(self.tokens)]
        return np.array(ids, np.int32)

    def __len__(self) -> int:
        return sum(map(len, self.tables.values()))

    def keys(self, template: Template, history: np.ndarray) -> np.ndarray:
        """The template's value for each history (batch, n - 1)."""
        ids = history[:, np.negative(template.distances)]
        return as_keys(self.first_alike[template.describe][ids])

    def collect(self, history: np.ndarray) -> None:
        """Number the features of these histories."""
        for template in self.templates:
            table = self.tables[template.label]
            keys = distinct(np.concatenate([as_keys(table), self.keys(template, history)]))
            self.tables[template.label] = keys.view("<i4").reshape(-1, table.shape[1])

    def __call__(self, history: np.ndarray) -> Ones:
        rows, features, starts = [], [], self.starts()
        for template in self.templates:
            known, keys = as_keys(self.tables[template.label]), self.keys(template, history)
            place = known.searchsorted(keys)
            inside = np.flatnonzero(place < len(known))
            found = inside[known[place[inside]] == keys[inside]]
            rows.append(found)
            features.append(starts[template.label] + place[found])
        return np.concatenate(rows), np.concatenate(features)

    def starts(self) -> dict[str, int]:
        """The number of each table's first feature."""
        sizes = itertools.accumulate(map(len, self.tables.values()), initial=0)
        return dict(zip(self.tables, sizes, strict=False))

    def keep(self, wanted: np.ndarray) -> None:
        """Forget all features but those of a mask, and number the rest afresh."""
        for label, start in self.starts().items():
            table = self.tables[label]
            self.tables[label] = table[wanted[start : start + len(table)]]

    def name(self, feature: int) -> str:
        label, start = [each for each in self.starts().items() if each[1] <= feature][-1]
        tokens = (self.tokens[i] for i in self.tables[label][feature - start])
        return f"{label}={' '.join(map(self.by_label[label].describe, tokens))}"

    def arrays(self) -> Arrays:
        return {f"features.{label}": table for label, table in self.tables.items()}

    def load(self, arrays: Arrays) -> Self:
        self.tables = {label: arrays[f"features.{label}"] for label in self.tables}
        return self


class FunctionFeatures:
    """A user's features, with the same methods."""

    def __init__(self, function: FeatureFunction | None, vocabulary: Vocabulary) -> None:
        self.function, self.tokens = function, as_read(vocabulary)
        self._number([])

    def _number(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))
        self.numbers = {name: number for number, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def _found(self, history: np.ndarray) -> Iterator[tuple[int, str]]:
        """The row and the name of each feature that the function finds."""
        if self.function is None:
            raise UserError(
                "this model's features come from a Python function, which a file cannot hold; "
                "load it in Python with lm.load(path, features=function)"
            )
        for row, ids in enumerate(history):
            found = self.function(tuple(self.tokens[i] for i in ids.tolist()))
            for name in [found] if isinstance(found, str) else found:
                yield row, str(name)

    def collect(self, history: np.ndarray) -> None:
        self._number(name for _, name in self._found(history))

    def __call__(self, history: np.ndarray) -> Ones:
        numbers = self.numbers
        ones = [(row, numbers[name]) for row, name in self._found(history) if name in numbers]
        rows, features = np.array(ones, np.int64).reshape(-1, 2).T
        return rows, features

    def keep(self, wanted: np.ndarray) -> None:
        self._number(itertools.compress(self.names, wanted))

    def name(self, feature: int) -> str:
        return self.names[feature]

    def arrays(self) -> Arrays:
        return {"names": np.frombuffer(json.dumps(self.names).encode(), np.uint8)}

    def load(self, arrays: Arrays) -> Self:
        self._number(json.loads(arrays["names"].tobytes()))
        return self


Features = TemplateFeatures | FunctionFeatures


def most_recent(history: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct token of each history: its row, its id, and how many have come since."""
    width = history.shape[1]
    # Sorted by id and then by age, a token's latest occurrence is the first of its run.
    ids, ages = np.divmod(np.sort(history[:, ::-1] * np.int64(width) + np.arange(width)), width)
    latest = np.diff(ids, prepend=-1) != 0
    return np.nonzero(latest)[0], ids[latest], ages[latest]
