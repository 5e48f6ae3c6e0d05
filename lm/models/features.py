"""The features φ(h) of a log-linear model. Each turns histories into rows of θ, by name."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lm.errors import UserError
from lm.text import START_TOKEN, Vocabulary

ABSENT = -1  # in place of a row, for a history that has fewer features than its neighbours
RARE = "(rare)"  # stands for all the values of a template that have no row of their own

# From the last n - 1 tokens, the oldest first, to the names of the features that are on.
FeatureFunction = Callable[[tuple[str, ...]], Iterable[str]]


def word_shape(token: str) -> str:
    """ "McCoy-2" has the shape "XxXx-0"."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "0" if c.isdigit() else c for c in token
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


class Template(NamedTuple):
    """One feature of the token at some distance, named as in "suffix2=ed"."""

    label: str
    distance: int  # 1 is the previous token
    describe: Callable[[str], str] = str

    def names(self, tokens: Iterable[str]) -> Iterator[str]:
        return (f"{self.label}={self.describe(token)}" for token in tokens)

    @property
    def rare(self) -> str:
        return f"{self.label} {RARE}"


# Each set of features, for a history of n tokens.
SETS: dict[str, Callable[[int], list[Template]]] = {
    "previous": lambda n: [Template("word-1", 1)],
    "earlier": lambda n: [Template(f"word-{j}", j) for j in range(2, n + 1)],
    "bag": lambda n: [Template("bag", j) for j in range(1, n + 1)],
    "suffixes": lambda n: [
        Template("suffix1", 1, lambda token: token[-1:]),
        Template("suffix2", 1, lambda token: token[-2:]),
        Template("suffix3", 1, lambda token: token[-3:]),
    ],
    "shape": lambda n: [Template("shape", 1, word_shape)],
}


def as_read(vocabulary: Vocabulary) -> list[str]:
    """The tokens as they are in a history, where the boundary is the start marker."""
    return [START_TOKEN, *vocabulary.tokens[1:]]


def template_names(templates: Sequence[Template], vocabulary: Vocabulary, most: int) -> list[str]:
    """The names of the `most` commonest features, and one a template for the rest."""
    # A vocabulary is in order of frequency, so by Zipf's law its r-th token has weight 1 / r.
    weight: dict[str, float] = {}
    for template in {t.label: t for t in templates}.values():
        for rank, name in enumerate(template.names(as_read(vocabulary)), start=1):
            weight[name] = weight.get(name, 0) + 1 / rank
    if len(weight) <= most:
        return list(weight)
    commonest = sorted(weight, key=lambda name: -weight[name])[:most]
    return commonest + list(dict.fromkeys(template.rare for template in templates))


def function_names(found: Iterable[list[str]], most: int) -> list[str]:
    """The `most` commonest of the features that a user's function found."""
    return [name for name, _ in Counter(itertools.chain.from_iterable(found)).most_common(most)]


class TemplateFeatures:
    """Looks up the rows of θ for the built-in features, in a table of templates by tokens."""

    def __init__(
        self, templates: Sequence[Template], vocabulary: Vocabulary, row_of: dict[str, int]
    ) -> None:
        tokens = as_read(vocabulary)
        self.columns = np.array([-template.distance for template in templates])
        self.table = np.array(
            [
                [row_of[name if name in row_of else t.rare] for name in t.names(tokens)]
                for t in templates
            ]
        )

    def __call__(self, history: np.ndarray) -> np.ndarray:
        """From token ids (batch, n - 1) to rows of θ (batch, features)."""
        return self.table[np.arange(len(self.table)), history[:, self.columns]]


class FunctionFeatures:
    """Calls a user's function on each history. A feature that training never saw is left out."""

    def __init__(
        self, function: FeatureFunction | None, vocabulary: Vocabulary, row_of: dict[str, int]
    ) -> None:
        self.function, self.tokens, self.row_of = function, as_read(vocabulary), row_of

    def names(self, history: np.ndarray) -> Iterator[list[str]]:
        if self.function is None:
            raise UserError(
                "this model's features come from a Python function, which a file cannot hold; "
                "load it in Python with lm.load(path, features=function)"
            )
        for ids in history.tolist():
            found = self.function(tuple(self.tokens[i] for i in ids))
            yield [found] if isinstance(found, str) else list(map(str, found))

    def __call__(self, history: np.ndarray) -> np.ndarray:
        found = [
            [self.row_of[n] for n in names if n in self.row_of] for names in self.names(history)
        ]
        rows = np.full((len(found), max(1, *map(len, found))), ABSENT)
        for row, own in zip(rows, found, strict=True):
            row[: len(own)] = own
        return rows
