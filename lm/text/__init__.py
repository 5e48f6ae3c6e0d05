"""Texts: reading files, tokens, vocabularies and the named corpora."""

from lm.text.choosing import TextOptions, VocabularyOptions
from lm.text.corpora import BUILT_IN, CORPORA, SPLITS
from lm.text.datasets import Dataset, build_vocabulary, load_dataset, load_text, load_texts
from lm.text.encoded import UNITS, Text
from lm.text.reading import read_lines
from lm.text.sources import Files, Reading, Source, as_source, corpus_name, files_of, split_of
from lm.text.splitting import split
from lm.text.tokens import BOUNDARY, END_TOKEN, START_TOKEN, UNKNOWN, UNKNOWN_TOKEN, Tokeniser
from lm.text.unpacking import FilePath
from lm.text.validation import hold_out, split_dataset
from lm.text.vocabulary import Vocabulary
