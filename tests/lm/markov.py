"""A bigram model given as a table, so that tests know every probability in advance."""

import numpy as np

import lm
from lm.text import Tokeniser, Vocabulary


class Markov(lm.LanguageModel):
    """`table[i, j]` is log p(j | i); ids 0 and 1 are the boundary and the unknown token."""

    def __init__(self, vocabulary, unit, table):
        super().__init__(vocabulary, unit)
        self.table = table

    def log_probs(self, text):
        return self.table[np.concatenate([[0], text.ids[:-1]]), text.ids]

    def start(self):
        return None

    def advance(self, state, ids):
        return self.table[ids], None

    def select(self, state, rows):
        return None

    def arrays(self):
        return {"table": self.table}

    @classmethod
    def from_arrays(cls, vocabulary, unit, options, arrays):
        return cls(vocabulary, unit, arrays["table"])


def markov(probabilities, types="abc", unit="stream", kind="word"):
    """From a table (V, V), or from one row that holds after every token."""
    vocabulary = Vocabulary(types, Tokeniser(kind))
    table = np.broadcast_to(probabilities, (len(vocabulary),) * 2)
    with np.errstate(divide="ignore"):
        return Markov(vocabulary, unit, np.log(table))


def random_markov(seed, **keywords):
    return markov(np.random.default_rng(seed).dirichlet(np.ones(5), size=5), **keywords)
