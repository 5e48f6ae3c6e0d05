"""Counted models. Read trie.py, counts.py, smoothing.py and estimation.py, in that order."""

from lm.models.ngram.model import NGram, read_counted
from lm.models.ngram.options import NGramOptions
