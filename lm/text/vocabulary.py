"""The tokens that a model knows, and their ids."""

import codecs
import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from lm.errors import UserError
from lm.text import bpe
from lm.text.tokens import (
    BOUNDARY,
    BYTE_VALUES,
    END_TOKEN,
    LINE_BREAK,
    UNKNOWN,
    UNKNOWN_TOKEN,
    AsciiSpaceTokeniser,
    Tokeniser,
)

REPLACEMENT = "\ufffd"  # how an unknown character or byte is written


class Vocabulary:
    """What can be predicted: the end (id 0), the unknown token (id 1), then the kept types.

    `Vocabulary(["a", "b"]).tokens` is `["</s>", "<unk>", "a", "b"]`. Subwords have no unknown
    token, so their types start at id 1.
    """

    def __init__(self, types: Iterable[str], tokeniser: Tokeniser | None = None) -> None:
        self.tokeniser = tokeniser or Tokeniser()
        markers = self.tokeniser.markers
        kept = dict.fromkeys(token for token in types if token not in markers)
        if self.kind == "byte" and (strays := kept.keys() - BYTE_VALUES.keys()):
            raise UserError(f"{min(strays)!r} is not a byte, in a vocabulary of bytes")
        if self.kind == "bpe" and (lacking := _subwords_of(self.tokeniser) - {*kept, *markers}):
            raise UserError(f"the vocabulary lacks {min(lacking)!r}, which its merges can make")
        if self.kind == "word" and re.search(r"[^\S \t-\r]", "".join(kept)):  # made by KenLM, say
            self.tokeniser = AsciiSpaceTokeniser(**self.tokeniser.to_dict())
        self.unknown_ids = [] if self.kind == "bpe" else [UNKNOWN]  # for use as an index
        self.tokens = [END_TOKEN, *[UNKNOWN_TOKEN] * len(self.unknown_ids), *kept]
        self._ids = {token: i for i, token in enumerate(self.tokens)} | markers

    @classmethod
    def of_merges(cls, tokeniser: Tokeniser) -> "Vocabulary":
        """The subwords of a tokeniser: what its merges make, in order, and then the bytes."""
        symbols = sorted(bpe.symbols_of(tokeniser.merges), key=lambda symbol: len(symbol) == 1)
        return cls(map(bpe.readable, symbols), tokeniser)

    @classmethod
    def from_tokenizer_json(
        cls, source: str, boundary: str = "<|endoftext|>"
    ) -> tuple["Vocabulary", np.ndarray]:
        """The vocabulary of a tokenizer.json like GPT-2's, and that file's id for each of ours.

        The order is kept, except that the `boundary`, which starts and ends a text, comes first.
        So `table[ids]` is an embedding table in our order. A line break is an ordinary token.
        """
        try:
            tokens, merges, special = bpe.read_tokenizer_json(source)
            if boundary not in special:
                raise ValueError(f"it has no token {boundary}")
            special.sort(key=lambda token: token != boundary)
            vocabulary = cls(tokens, Tokeniser("bpe", merges=(*merges,), special=(*special,)))
            if len(vocabulary) != len(tokens):
                raise ValueError("two of its tokens are spelt alike")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"cannot use this tokenizer: {error}") from error
        return vocabulary, vocabulary.ids_of(tokens).argsort()

    @property
    def kind(self) -> str:
        """What a token is: "word", "char", "byte" or "bpe"."""
        return self.tokeniser.kind

    @property
    def noun(self) -> str:
        """The same, for a sentence such as "nats a subword"."""
        return "subword" if self.kind == "bpe" else self.kind

    @property
    def wordlike(self) -> bool:
        """Whether the tokens are words or subwords: thousands of types, most of them rare."""
        return self.kind in ("word", "bpe")

    @cached_property
    def unwritable_ids(self) -> list[int]:
        """What a sample never holds: an unknown character, or a subword that is a control code."""
        if self.kind == "bpe":
            controls = map(chr, [*range(9), *range(11, 32), 127])
            return self.ids_of(controls).tolist()
        return [] if self.kind == "word" else [UNKNOWN]

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: str) -> bool:
        return token in self._ids

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Vocabulary):
            return NotImplemented
        return self.tokeniser == other.tokeniser and self.tokens == other.tokens

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} {self.kind} tokens>"

    def id_of(self, token: str) -> int:
        """The id of one token, or UNKNOWN."""
        if not self.unknown_ids and token not in self._ids:
            raise UserError(f"{token!r} is not one of the subwords in the vocabulary")
        return self._ids.get(token, UNKNOWN)

    def ids_of(self, tokens: Iterable[str]) -> np.ndarray:
        """The int32 id of each token."""
        return np.array([*map(self.id_of, tokens)], np.int32)

    def split(self, text: str) -> list[str]:
        """The tokens of `text` as written, known or not: one for each id that `encode` gives."""
        tokens = self.tokeniser.split(text)
        if self.tokeniser.line_tokens:
            return tokens
        return [token for token in tokens if token != LINE_BREAK]

    def encode(self, text: str) -> np.ndarray:
        """The int32 ids of `text`. No boundary is added; a line break in the text is one."""
        return self.ids_of(self.split(text))

    def unseen(self, text: str) -> list[str]:
        """The distinct tokens of `text` that the vocabulary lacks."""
        return [token for token in dict.fromkeys(self.split(text)) if token not in self]

    def decode(self, ids: Iterable[int]) -> str:
        """The text that `ids` spell, with a line break for each boundary."""
        return "".join(map(self.decoder(), ids))

    def decoder(self, after: str = "") -> Callable[[int], str]:
        """A function from each next id to the text that it adds to `after`, for streaming.

        It puts spaces between words, and holds bytes back until they make a whole character.
        Among subwords, bytes that never do are left out.
        """
        utf8 = codecs.getincrementaldecoder("utf-8")("ignore" if self.kind == "bpe" else "replace")
        needs_space = bool(after) and not after[-1].isspace()

        def word(i: int) -> str:
            nonlocal needs_space
            space = " " if needs_space else ""
            needs_space = i != BOUNDARY
            return LINE_BREAK if i == BOUNDARY else space + self.tokens[i]

        def char(i: int) -> str:
            return {BOUNDARY: LINE_BREAK, UNKNOWN: REPLACEMENT}.get(i, self.tokens[i])

        def byte(i: int) -> str:
            if i == BOUNDARY:
                return utf8.decode(self.tokeniser.boundary.encode())
            token = REPLACEMENT if i in self.unknown_ids else self.tokens[i]
            return utf8.decode(self.tokeniser.bytes_of(token))

        return {"word": word, "char": char}.get(self.kind, byte)

    def to_json(self) -> str:
        """The tokens and the rules of splitting, as JSON text."""
        return json.dumps(self.tokeniser.to_dict() | {"tokens": self.tokens})

    @classmethod
    def from_json(cls, source: str) -> "Vocabulary":
        """Rebuild what `to_json` wrote."""
        try:
            fields = dict(json.loads(source))
            tokens = fields.pop("tokens")
            vocabulary = cls(map(str, tokens), Tokeniser(**fields))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"the vocabulary is damaged ({error})") from error
        if vocabulary.tokens != tokens:
            raise UserError("the vocabulary is damaged")
        return vocabulary


def _subwords_of(tokeniser: Tokeniser) -> set[str]:
    return {*map(bpe.readable, bpe.symbols_of(tokeniser.merges)), *tokeniser.special}
