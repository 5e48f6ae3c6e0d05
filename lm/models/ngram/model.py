"""The counted n-gram model."""

import functools
import gzip
import io
import logging
from collections.abc import Iterable
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import LanguageModel
from lm.models.ngram.arpa import arpa_lines, lists_the_end, read_arpa
from lm.models.ngram.backoff import Backoff
from lm.models.ngram.count_tables import read_table
from lm.models.ngram.counts import Counts, count_text
from lm.models.ngram.estimation import estimate, exact_probability, exact_unigrams, fit_weights
from lm.models.ngram.options import INTERPOLATIONS, NGramOptions
from lm.models.ngram.smoothing import METHODS, Smoothing
from lm.models.ngram.trie import ABSENT, Trie
from lm.options import split_options
from lm.outputs import check_output
from lm.text import BOUNDARY, Dataset, FilePath, Text, Vocabulary, read_lines, split_dataset

HELD_OUT = 0.1  # of the training text, to fit interpolation weights where there is no other

log = logging.getLogger("lm")


class NGram(LanguageModel):
    """Counts of n-grams, smoothed. The equations are in smoothing.py.

    Build one with `lm.train("ngram", ...)`, `NGram.from_table` or `NGram.from_arpa`.
    """

    name = "ngram"
    equation = "p(w | h) = c(h w) / c(h), smoothed"
    Options = NGramOptions
    counted = True

    def __init__(
        self, vocabulary: Vocabulary, unit: str, options: NGramOptions, source: Counts | Backoff
    ) -> None:
        super().__init__(vocabulary, unit, options)
        self.smoothed = options.smoothing != "none"
        self.deficient = options.smoothing == "plain-interpolation"
        self.smoothing: Smoothing | None = None  # an ARPA file has probabilities, but no counts
        if isinstance(source, Counts):
            self.smoothing = METHODS[options.smoothing](source, options, unit)
            self.form = self.smoothing.form
            self.markers = bool(source.predictable[BOUNDARY])
            source = estimate(self.smoothing)
        else:
            self.markers = lists_the_end(source)
        self.backoff = source

    @classmethod
    def fit(cls, dataset: Dataset, options: NGramOptions | None = None) -> Self:
        """Count the whole training text, and smooth the counts."""
        options = options or NGramOptions()
        size, train = len(dataset.vocabulary), dataset.train
        counts = count_text(train, size, options.order)
        if options.smoothing in INTERPOLATIONS and options.weights is None:
            renormalised = options.smoothing == "interpolation"
            if dataset.valid is None:
                part = split_dataset(dataset, HELD_OUT)
                assert part.valid is not None
                rest = count_text(part.train, size, options.order)
                weights = fit_weights(rest, part.valid, renormalised)
            else:
                weights = fit_weights(counts, dataset.valid, renormalised)
            log.info("fitted weights, from the uniform up: %s", ", ".join(map(str, weights)))
            options = options.replace(weights=weights)
        return cls(dataset.vocabulary, train.unit, options, counts)._note_fallback()

    @classmethod
    def from_table(cls, path: FilePath, encoding: str = "utf-8", **keywords: Any) -> Self:
        """Read a table of counts. The keywords are the model's options; no smoothing by default."""
        vocabulary, counts = read_table(path, encoding)
        defaults = {"smoothing": "none", "order": counts.trie.order}
        (options,) = split_options(defaults | keywords, NGramOptions, owner="a table of counts")
        if options.order != counts.trie.order:
            raise UserError(f"{path} holds {counts.trie.order}-grams, not --order {options.order}")
        if options.smoothing in INTERPOLATIONS and options.weights is None:
            raise UserError("a table has no text to fit interpolation on: give --weights")
        return cls(vocabulary, "line", options, counts)._note_fallback()

    @classmethod
    def from_arpa(cls, path: FilePath, encoding: str = "utf-8") -> Self:
        """Read an ARPA file, plain or gzipped."""
        vocabulary, backoff = read_arpa(path, encoding)
        unit = "line" if vocabulary.tokeniser.line_tokens else "stream"
        return cls(vocabulary, unit, NGramOptions(order=backoff.trie.order), backoff)

    def _note_fallback(self) -> Self:
        if self.smoothing and self.smoothing.warning:
            log.warning("%s", self.smoothing.warning)
        return self

    def log_probs(self, text: Text) -> np.ndarray:
        return self.backoff.score(text.ids, self.unit)

    def start(self) -> np.ndarray:
        return np.full((1, self.options.order - 1), ABSENT, dtype=np.int64)

    def prefill(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().prefill(ids[-self.options.order :])  # no earlier token matters

    def advance(self, state: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state = self.backoff.read(state, np.asarray(ids), self.unit)
        return np.array([self.backoff.distribution(history) for history in state]), state

    def select(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return state[rows]

    def fraction(self, token: str, context: str = "") -> Fraction:
        """p(token | context), exactly: 5/13 where `prob` gives 0.3846…"""
        tokens = [token] if token in self.vocabulary else self.vocabulary.split(token)
        if len(tokens) != 1:
            raise UserError(f"{token!r} is {len(tokens)} tokens, and `fraction` takes one")
        return self.fractions([*self._encode(context), self.vocabulary.id_of(tokens[0])])[-1]

    def fractions(self, ids: Iterable[int]) -> list[Fraction]:
        """The exact probability of each token in turn, after the start marker."""
        if self.smoothing is None:
            raise UserError("an ARPA file holds rounded logarithms, so it has no exact fractions")
        state, found = self.start(), []
        for previous, token in pairwise([BOUNDARY, *ids]):
            state = self.backoff.read(state, np.array([previous]), self.unit)
            found.append(exact_probability(self.smoothing, self._exact_unigrams, state[0], token))
        return found

    @functools.cached_property
    def _exact_unigrams(self) -> np.ndarray:
        assert self.smoothing is not None
        return exact_unigrams(self.smoothing)

    def to_arpa(self, path: FilePath, force: bool = False) -> Path:
        """Write an ARPA file, gzipped if its name ends in .gz."""
        path = check_output(path, force=force)
        if not self.markers:
            raise UserError("an ARPA file needs <s> and </s>, and this model has no markers")
        if self.unit == "stream" and self.vocabulary.tokeniser.line_tokens:
            log.warning("an ARPA model reads each line afresh: n-grams across lines are left out")
        if self.deficient:
            log.warning(
                "this model sums to less than 1 after an unseen history; the file can't say so"
            )
        with mg.replacing(path) as scratch, open(scratch, "wb") as file:
            # A gzip file records a name to unpack to, which must not be the scratch file's.
            stream = gzip.GzipFile(path.name, "wb", fileobj=file) if path.suffix == ".gz" else file
            with io.TextIOWrapper(stream, encoding="utf-8", newline="") as text:
                text.writelines(arpa_lines(self.backoff, self.vocabulary))
        return path

    def arrays(self) -> dict[str, np.ndarray]:
        """The trie and its counts, which are smoothed again on loading; or an ARPA file's logs."""
        groups = {"keys": self.backoff.trie.keys}
        if self.smoothing is None:
            groups |= {"log_p": self.backoff.log_p, "log_gamma": self.backoff.log_gamma}
        else:
            counts = self.smoothing.counts
            groups |= {"counts": counts.by_order, "predictable": [counts.predictable]}
        return {
            f"{name}.{order}": array
            for name, group in groups.items()
            for order, array in enumerate(group, 1)
        }

    @classmethod
    def from_arrays(
        cls, vocabulary: Vocabulary, unit: str, options: NGramOptions, arrays: dict[str, np.ndarray]
    ) -> Self:
        def by_order(name: str, highest: int = options.order) -> list[np.ndarray]:
            return [arrays[f"{name}.{k}"] for k in range(1, highest + 1)]

        trie = Trie(by_order("keys"))
        if trie.vocabulary_size != len(vocabulary):
            raise ValueError("its n-grams do not fit its vocabulary")
        if "counts.1" in arrays:
            counts = Counts(trie, by_order("counts"), arrays["predictable.1"])
            return cls(vocabulary, unit, options, counts)
        backoff = Backoff(trie, by_order("log_p"), by_order("log_gamma", options.order - 1))
        return cls(vocabulary, unit, options, backoff)

    def blocks(self) -> dict[str, tuple[int, ...]]:
        return {f"{k}-grams": keys.shape for k, keys in enumerate(self.backoff.trie.keys, 1)}

    def describe(self) -> dict[str, Any]:
        if self.smoothing is None:
            return {"smoothing": "as in its ARPA file"}
        estimates = self.smoothing.estimates().items()
        return {name: [round(float(x), 4) for x in values] for name, values in estimates}


def read_counted(path: FilePath, **keywords: Any) -> NGram:
    """The model in a text file: ARPA if it has that format's header, or else a table of counts."""
    opening = islice(read_lines(path, keywords.get("encoding", "utf-8")), 1000)
    if ".arpa" in Path(path).suffixes or any(line.strip() == "\\data\\" for line in opening):
        return NGram.from_arpa(path, **keywords)
    return NGram.from_table(path, **keywords)
