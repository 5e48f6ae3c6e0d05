"""Texts: reading files, tokens, vocabularies and the named corpora."""

from lm.text.corpora import BUILT_IN, CORPORA, SPLITS
from lm.text.datasets import (
    Dataset,
    Source,
    TextOptions,
    corpus_name,
    load_dataset,
    load_text,
    load_texts,
)
from lm.text.encoded import UNITS, Text
from lm.text.reading import FilePath, read_lines
from lm.text.splitting import hold_out, split, split_dataset
from lm.text.tokens import BOUNDARY, END_TOKEN, START_TOKEN, UNKNOWN, UNKNOWN_TOKEN, Tokeniser
from lm.text.vocabulary import Vocabulary
