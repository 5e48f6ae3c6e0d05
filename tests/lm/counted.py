"""What the tests of texts and counted models share."""

import os
import random

import pytest
from hypothesis import settings

from lm.models.ngram import NGram, NGramOptions
from lm.options import split_options
from lm.text import TextOptions, load_dataset

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
needs_corpora = pytest.mark.skipif(not os.environ.get("LM_DATA"), reason="LM_DATA is not set")

SMOOTHED = [
    {"smoothing": "add-k", "k": 0.5},
    {"smoothing": "interpolation"},
    {"smoothing": "kneser-ney", "discount": 0.6},
    {"smoothing": "modified-kneser-ney"},
    {"smoothing": "witten-bell"},
    {"smoothing": "katz"},
]
EVERY_SMOOTHING = [{"smoothing": "none"}, *SMOOTHED]


def fit(source, valid=None, **keywords):
    text_options, options = split_options(keywords, TextOptions, NGramOptions, owner="ngram")
    return NGram.fit(load_dataset(source, text_options, valid, counted=True), options)


def zipf_lines(count, seed=0, types=60):
    """Lines of 1 to 8 words, a few of them common and most of them rare."""
    rng = random.Random(seed)
    words, weights = [f"w{i}" for i in range(types)], [1 / i for i in range(1, types + 1)]
    return [" ".join(rng.choices(words, weights, k=rng.randint(1, 8))) for _ in range(count)]
