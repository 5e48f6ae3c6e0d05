"""From what a user names to a model: a class, or a file of any version."""

from lm.loading.classes import Family, class_file, find_model, is_class_path
from lm.loading.files import load
from lm.loading.vocabularies import Vocab, find_vocabulary, vocab
