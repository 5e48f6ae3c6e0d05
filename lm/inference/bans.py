"""What decoding may not write next: the end of a banned phrase, or of an n-gram it has written."""

import copy
from collections.abc import Iterable, Sequence

from lm.errors import UserError
from lm.text import Vocabulary

Ngram = tuple[int, ...]


def banned_phrases(texts: Sequence[str], vocabulary: Vocabulary) -> set[Ngram]:
    """The token ids of each text. One with an unknown token is never written, so needs no ban."""
    phrases: set[Ngram] = set()
    for text in texts:
        if vocabulary.kind == "bpe" and text[:1].isalnum():  # in mid-line, a word has a space
            phrases.add(tuple(vocabulary.encode(f" {text}").tolist()))
        if text in vocabulary:
            phrases.add((vocabulary.id_of(text),))
        elif not vocabulary.split(text):
            raise UserError(f"--ban {text!r} holds no token")
        elif not vocabulary.unseen(text):
            phrases.add(tuple(vocabulary.encode(text).tolist()))
    return phrases


class Bans:
    """The banned n-grams of one text as it grows. With `n`, each n-gram is banned once written."""

    def __init__(self, phrases: Iterable[Ngram], n: int | None, prefix: Iterable[int]) -> None:
        self.n = n
        self.after: dict[Ngram, frozenset[int]] = {}  # the tokens that may not follow a context
        self.lengths: set[int] = set()  # of those contexts
        self.written: list[int] = []
        for phrase in phrases:
            self._ban(phrase)
        for token in prefix:
            self.add(int(token))

    def _ban(self, ngram: Ngram) -> None:
        context = ngram[:-1]
        self.after[context] = self.after.get(context, frozenset()) | {ngram[-1]}
        self.lengths.add(len(context))

    def _last(self, count: int) -> Ngram:
        return tuple(self.written[-count:]) if count else ()

    def add(self, token: int) -> None:
        self.written.append(token)
        if self.n and len(self.written) >= self.n:
            self._ban(self._last(self.n))

    def branch(self, token: int) -> "Bans":
        """A copy that has written one more token, for beam search."""
        twin = copy.copy(self)
        twin.after, twin.lengths = dict(self.after), set(self.lengths)
        twin.written = self.written[-max([self.n or 1, *self.lengths]) :]
        twin.add(token)
        return twin

    def next(self) -> list[int]:
        """The tokens that may not come next."""
        return [token for k in self.lengths for token in self.after.get(self._last(k), ())]
