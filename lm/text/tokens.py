"""How text splits into tokens: words, characters or bytes."""

import re
import unicodedata
from dataclasses import dataclass

from lm.errors import UserError
from lm.text.reading import as_string, clean

KINDS = ("word", "char", "byte")

BOUNDARY = 0  # one id serves as <s> when it is read and as </s> when it is predicted
UNKNOWN = 1
START_TOKEN, END_TOKEN, UNKNOWN_TOKEN = "<s>", "</s>", "<unk>"
LINE_BREAK = "\n"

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

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UserError(f"--tokens is one of {', '.join(KINDS)}, not {self.kind!r}")
        if self.split_punctuation and self.kind != "word":
            raise UserError(f"--split-punctuation is for --tokens word, not {self.kind}")

    def split(self, text: str) -> list[str]:
        """The tokens of `text`, with LINE_BREAK for each line break."""
        text = as_string(text)
        text = clean(text.lower() if self.lower else text)
        if self.kind == "char":
            return list(text)
        if self.kind == "byte":
            return [BYTE_TOKENS[byte] for byte in text.encode("utf-8", "replace")]
        words_of = _punctuation_pattern(text).findall if self.split_punctuation else self.words
        tokens: list[str] = []
        for line in text.split(LINE_BREAK):
            tokens += words_of(line)
            tokens.append(LINE_BREAK)
        return tokens[:-1]

    def words(self, line: str) -> list[str]:
        return line.split()


class AsciiSpaceTokeniser(Tokeniser):
    """Splits at ASCII white space alone, as KenLM does, so a word may hold a no-break space."""

    def words(self, line: str) -> list[str]:
        return re.findall(r"\S+", line, re.ASCII)


def _punctuation_pattern(text: str) -> re.Pattern[str]:
    """Match a marker, a word (don't, well-kept and 3.14 stay whole) or one punctuation mark."""
    # Punctuation is listed from Unicode's categories, since \W would also cut words at the
    # vowel signs of scripts such as Devanagari.
    marks = "".join(sorted(c for c in set(text) if unicodedata.category(c)[0] in "PS"))
    letters = rf"[^\s{re.escape(marks)}]+"
    joiner = r"(?:['’-]|(?<=\d)[.,](?=\d))"
    return re.compile(rf"</?s>|<unk>|<UNK>|{letters}(?:{joiner}{letters})*|\S")
