"""How text splits into tokens: words, characters, bytes or subwords."""

import codecs
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from lm.errors import UserError
from lm.text import bpe
from lm.text.reading import as_string, clean

KINDS = ("word", "char", "byte", "bpe")

BOUNDARY = 0  # one id serves as <s> when it is read and as </s> when it is predicted
UNKNOWN = 1  # except among subwords, of which none is unknown
START_TOKEN, END_TOKEN, UNKNOWN_TOKEN = "<s>", "</s>", "<unk>"
LINE_BREAK = "\n"
SPLITTING = "# lm splits text with "  # how a list of tokens or an ARPA file gives its rules

# Every spelling that stands for a marker rather than for an ordinary token.
MARKERS = {
    LINE_BREAK: BOUNDARY,
    START_TOKEN: BOUNDARY,
    END_TOKEN: BOUNDARY,
    UNKNOWN_TOKEN: UNKNOWN,
    "<UNK>": UNKNOWN,
}

BYTE_TOKENS = [chr(byte) if byte < 128 else f"<0x{byte:02X}>" for byte in range(256)]
BYTE_VALUES = {token: byte for byte, token in enumerate(BYTE_TOKENS)}


@dataclass(frozen=True)
class Tokeniser:
    """The rules that split a text. A model keeps them, to split every later text alike."""

    kind: str = "word"
    lower: bool = False
    split_punctuation: bool = False
    line_tokens: bool = True  # False where a line break is mere white space, as in Brown
    blank_lines: bool = False  # whether the end of a blank line is predicted, as in WikiText
    merges: tuple[str, ...] = field(default=(), repr=False)  # of byte-pair encoding, in order
    special: tuple[str, ...] = ()  # subwords that stand alone; the first is the boundary

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UserError(f"--tokens is one of {', '.join(KINDS)}, not {self.kind!r}")
        if self.split_punctuation and self.kind != "word":
            raise UserError(f"--split-punctuation is for --tokens word, not {self.kind}")
        object.__setattr__(self, "merges", tuple(self.merges))  # JSON gives lists
        object.__setattr__(self, "special", tuple(self.special))

    def to_dict(self) -> dict[str, Any]:
        """The rules, for JSON. The last three are left out unless they are used."""
        rules = {name: list(v) if isinstance(v, tuple) else v for name, v in vars(self).items()}
        optional = ("blank_lines", "merges", "special")
        return {name: value for name, value in rules.items() if value or name not in optional}

    def comment(self) -> list[str]:
        """The line that gives these rules in a text file. Plain words need none."""
        rules = self.to_dict()
        return [] if rules == Tokeniser().to_dict() else [SPLITTING + json.dumps(rules) + "\n"]

    @classmethod
    def from_comment(cls, line: str, place: str) -> "Tokeniser":
        try:
            return cls(**json.loads(line.removeprefix(SPLITTING)))
        except (TypeError, ValueError) as error:
            raise UserError(f"{place}: {error}") from None

    @property
    def boundary(self) -> str:
        """How a text writes the boundary: as a line break, or for GPT-2 as <|endoftext|>."""
        return self.special[0] if self.special else LINE_BREAK

    @property
    def markers(self) -> dict[str, int]:
        """The id of each spelling that is no ordinary token."""
        return {self.boundary: BOUNDARY, END_TOKEN: BOUNDARY} if self.kind == "bpe" else MARKERS

    def split(self, text: str) -> list[str]:
        """The tokens of `text`, with LINE_BREAK for each line break."""
        text = as_string(text)
        text = clean(text.lower() if self.lower else text)
        if self.kind == "char":
            return list(text)
        if self.kind == "byte":
            return [BYTE_TOKENS[byte] for byte in text.encode("utf-8", "replace")]
        if self.kind == "bpe":
            return _subwords(self.merges, self.special or (LINE_BREAK,))(text)
        words_of = _punctuation_pattern(text).findall if self.split_punctuation else self.words
        tokens: list[str] = []
        for line in text.split(LINE_BREAK):
            tokens += words_of(line)
            tokens.append(LINE_BREAK)
        return tokens[:-1]

    def words(self, line: str) -> list[str]:
        return line.split()

    def bytes_of(self, token: str) -> bytes:
        """The bytes of text that an ordinary token stands for."""
        data = token.encode("utf-8", "replace")
        if self.kind in ("byte", "bpe") and token not in self.special:
            return re.sub(rb"<0x([89A-F][0-9A-F])>", lambda m: bytes([int(m[1], 16)]), data)
        return data

    def legible(self, tokens: Iterable[str]) -> list[str]:
        """Tokens to show. A character of several bytes goes with its last; the rest are dots."""
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        return [utf8.decode(self.bytes_of(token)) or "·" for token in tokens]


class AsciiSpaceTokeniser(Tokeniser):
    """Splits at ASCII white space alone, as KenLM does, so a word may hold a no-break space."""

    def words(self, line: str) -> list[str]:
        return re.findall(r"\S+", line, re.ASCII)


def is_mark(character: str) -> bool:
    """Whether a character is punctuation or a symbol."""
    return unicodedata.category(character)[0] in "PS"


def escape(token: str) -> str:
    """A token that is no word, for a file in which white space separates: " a" is <U+0020>a."""
    return re.sub(r"[\s\0]", lambda m: f"<U+{ord(m[0]):04X}>", token)


def unescape(token: str) -> str:
    return re.sub(r"<U\+([0-9A-F]{4})>", lambda m: chr(int(m[1], 16)), token)


@lru_cache(maxsize=4)
def _subwords(merges: tuple[str, ...], special: tuple[str, ...]) -> Callable[[str], list[str]]:
    return bpe.splitter(merges, special)


def _punctuation_pattern(text: str) -> re.Pattern[str]:
    """Match a marker, a word (don't, well-kept and 3.14 stay whole) or one punctuation mark."""
    # Punctuation is listed from Unicode's categories, since \W would also cut words at the
    # vowel signs of scripts such as Devanagari.
    marks = "".join(sorted(c for c in set(text) if is_mark(c)))
    letters = rf"[^\s{re.escape(marks)}]+"
    joiner = r"(?:['’-]|(?<=\d)[.,](?=\d))"
    return re.compile(rf"</?s>|<unk>|<UNK>|{letters}(?:{joiner}{letters})*|\S")
