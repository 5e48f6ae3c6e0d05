"""From a file, however it was saved, to clean text: decoded, composed (NFC), with LF line ends."""

import codecs
import io
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from lm.errors import UserError
from lm.text.unpacking import FilePath, documents

BLOCK_BYTES = 1 << 18  # a file is read a block at a time, so memory does not grow with its size


def as_string(text: object) -> str:
    """Refuse anything but a string. Other toolkits take a list of tokens, so one is often given."""
    if not isinstance(text, str):
        raise UserError(
            f"a sentence is one string, not a {type(text).__name__}: join its words with spaces"
        )
    return text


def as_lines(lines: Iterable[str]) -> str:
    """One string from lines that may or may not keep their line ends."""
    return "".join(as_string(line).rstrip("\r\n") + "\n" for line in lines)


def clean(text: str) -> str:
    """Normalise line ends to LF, and accented letters to NFC."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def decode_blocks(name: str, read: Callable[[int], bytes], encoding: str) -> Iterator[str]:
    """A document's clean text in blocks. No block ends inside a word, and the last ends a line."""
    return _whole_words(_decode(name, read, encoding))


def read_lines(path: FilePath, encoding: str = "utf-8") -> Iterator[str]:
    """The file's clean lines, without their line ends."""
    for name, read in documents(path, any_size=True):  # an ARPA file has limits of its own
        yield from lines_of(decode_blocks(name, read, encoding))


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    unfinished: list[str] = []
    for block in blocks:
        *lines, rest = block.split("\n")
        if lines:
            lines[0] = "".join(unfinished) + lines[0]
            unfinished = []
        unfinished.append(rest)
        yield from lines


def string_blocks(text: str) -> Iterator[str]:
    """A string in the blocks that `decode_blocks` would give for a file that held it."""
    text = clean(text.removeprefix("\ufeff"))
    return _whole_words(text[i : i + BLOCK_BYTES] for i in range(0, len(text), BLOCK_BYTES))


def gathered(blocks: Iterable[str]) -> Iterator[str]:
    """Join the blocks of small files and records, since each block has a cost."""
    waiting: list[str] = []
    size = 0
    for block in blocks:
        waiting.append(block)
        size += len(block)
        if size >= BLOCK_BYTES // 8:
            yield "".join(waiting)
            waiting, size = [], 0
    yield "".join(waiting)


def _whole_words(pieces: Iterable[str]) -> Iterator[str]:
    """Cut text afresh after line breaks or, inside an enormous line, after spaces."""
    unfinished: list[str] = []
    last = "\n"
    for piece in filter(None, pieces):
        last = piece[-1]
        cut = piece.rfind("\n") + 1 or piece.rfind(" ") + 1
        if cut:
            yield clean("".join(unfinished) + piece[:cut])
            unfinished = []
        unfinished.append(piece[cut:])
    if last != "\n":
        yield clean("".join(unfinished)) + "\n"


def _decode(path: str, read: Callable[[int], bytes], encoding: str) -> Iterator[str]:
    """Decode the file piece by piece. A byte-order mark overrides `encoding`."""
    import webencodings

    fallback = webencodings.Encoding(encoding, _codec(encoding))
    decoder = webencodings.IncrementalDecoder(fallback, errors="strict")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    line, bytes_read = 1, 0
    while True:
        data = read(BLOCK_BYTES)
        bytes_read += len(data)
        try:
            text = line_ends.decode(decoder.decode(data, final=not data), final=not data)
        except UnicodeError as error:
            raise _undecodable(path, error, line, bytes_read) from error
        if "\0" in text:
            raise _binary(path)
        line += text.count("\n")
        yield text
        if not data:
            return


def _codec(encoding: str) -> codecs.CodecInfo:
    try:
        "".encode(encoding)  # also refuses the codecs that are not for text, such as zip
    except (LookupError, ValueError):
        raise UserError(
            f"--encoding {encoding!r} is not an encoding; try utf-8, cp1252 or latin-1"
        ) from None
    return codecs.lookup(encoding)


def _binary(path: FilePath) -> UserError:
    return UserError(
        f"{path} is a binary file, not text: it holds zero bytes. Save it as plain text "
        "(or, for UTF-16 with no byte-order mark, give --encoding utf-16-le)"
    )


def _undecodable(path: FilePath, error: UnicodeError, line: int, bytes_read: int) -> UserError:
    """Say where decoding failed, given the line at which the failing block starts."""
    if not isinstance(error, UnicodeDecodeError):
        return UserError(f"cannot decode {path}: {error}. Check --encoding")
    block = error.object
    if b"\0" in block and not error.encoding.startswith("utf-16"):
        return _binary(path)
    line += clean(block[: error.start].decode(error.encoding, "replace")).count("\n")
    offset = bytes_read - len(block) + error.start
    return UserError(
        f"{path} is not {error.encoding} text: line {line} has the byte 0x{block[error.start]:02X} "
        f"(at position {offset} of the file). Name its encoding, as in --encoding cp1252, "
        "or save it as UTF-8"
    )
