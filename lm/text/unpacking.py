"""From a folder, an archive or a compressed file to the bytes of each document in it."""

import bz2
import gzip
import io
import lzma
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lm.errors import UserError

FilePath = str | os.PathLike[str]
Document = tuple[str, Callable[[int], bytes]]  # a name, and a function that reads so many bytes

MAX_BYTES = 4 * 10**9  # of one text, once it is unpacked
FREE_BYTES, MAX_RATIO = 10**7, 100  # a file unpacks to at most 10 MB and 100 times its size

# Files are told by their first bytes, since a pipe has no name and a name may be wrong.
ZIP = rb"PK\x03\x04|PK\x05\x06"
COMPRESSED: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
SAVE, UNPACK = "Save it as plain text", "Unpack it, and name what it holds"
NOT_TEXT = {
    rb"%PDF-": ("a PDF file", "Export its text, with pdftotext for example"),
    rb"\{\\rtf": ("an RTF document", SAVE),
    rb"\xd0\xcf\x11\xe0": ("a Word or Excel file", f"{SAVE}, or as CSV"),
    rb"PAR1\x15": ("a Parquet file", "Convert it to JSON Lines or CSV"),
    rb"(?s).{257}ustar[\0 ][0 ]": ("a tar archive", UNPACK),
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": ("a 7z, RAR or Zstandard archive", UNPACK),
}
ZIPPED_DOCUMENTS = {  # each is a zip archive with this member
    "word/document.xml": ("a Word document", SAVE),
    "xl/workbook.xml": ("an Excel workbook", "Save it as CSV"),
    "ppt/presentation.xml": ("a PowerPoint presentation", SAVE),
    "mimetype": ("an OpenDocument or EPUB file", SAVE),
}
# What a failed disk or a damaged file raises. The last two come from a garbled zip archive.
FAILURES = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    UnicodeError,
    NotImplementedError,
)
# What systems and editors leave in a folder, and our own models.
LITTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini|Icon\r|~\$.*|.*~|.*\.safetensors", re.I)


def files_in(path: FilePath, above: tuple[str, ...] = ()) -> list[str]:
    """A file itself, or those in a folder and its subfolders, in the same order on any system."""
    if not os.path.isdir(path):
        return [os.fspath(path)]
    if (real := os.path.realpath(path)) in above:  # a link back to a folder that is being read
        return []
    with naming_errors(path):
        names = sorted((n for n in os.listdir(path) if not LITTER.fullmatch(n)), key=_order)
    return [file for name in names for file in files_in(os.path.join(path, name), (*above, real))]


def _order(name: str) -> tuple[list[str | int], str]:
    """As a file manager sorts: chapter2 comes before Chapter10."""
    parts = re.split("([0-9]+)", unicodedata.normalize("NFC", name).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def check_size(name: FilePath, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{name} is too large: a text may have {MAX_BYTES / 1e9:g} GB at most")


def documents(path: FilePath, any_size: bool = False) -> Iterator[Document]:
    """The file, unpacked, or each file in a zip archive. Read one before taking the next."""
    with naming_errors(path), open(path, "rb") as file:
        if not any_size:  # which is for a reader that keeps little of what it reads
            check_size(path, os.fstat(file.fileno()).st_size)
        yield from unpack(path, file, any_size)


def unpack(path: FilePath, file: Any, any_size: bool = False) -> Iterator[Document]:
    """The same for a file that is open."""
    with naming_errors(path):
        if not file.seekable() and is_packed(file):
            file = io.BufferedReader(io.BytesIO(file.read(MAX_BYTES)))  # type: ignore
        meter = _Meter(path, file, any_size)
        members = _members(path, file, meter) if _starts(file, ZIP) else [(os.fspath(path), file)]
        for name, stream in members:
            with naming_errors(name):
                stream = _decompressed(name, stream)
            yield name, meter.reader(name, stream)


def is_packed(stream: Any) -> bool:
    return _starts(stream, b"|".join([ZIP, *COMPRESSED]))


class _Meter:
    """Counts what comes out of a file, so that a compression bomb is stopped as it starts."""

    def __init__(self, path: FilePath, file: Any, any_size: bool) -> None:
        self.path, self.file, self.any_size = path, file, any_size
        self.packed = self.unpacked = 0

    def check(self, unpacked: int) -> None:
        self.packed = max(self.packed, self.file.tell() if self.file.seekable() else unpacked)
        if unpacked > FREE_BYTES + MAX_RATIO * self.packed:
            raise UserError(
                f"{self.path} unpacks to over {MAX_RATIO} times its size, as a compression bomb "
                "does. If it is what you meant to read, unpack it first"
            )
        if not self.any_size:
            check_size(self.path, unpacked)

    def reader(self, name: str, stream: Any) -> Callable[[int], bytes]:
        def read(size: int) -> bytes:
            with naming_errors(name):
                data = stream.read(size)
            self.unpacked += len(data)
            self.check(self.unpacked)
            return data

        return read


def _members(path: FilePath, file: Any, meter: _Meter) -> Iterator[tuple[str, Any]]:
    with zipfile.ZipFile(file) as archive:
        for member in ZIPPED_DOCUMENTS.keys() & set(archive.namelist()):
            raise _not_text(path, *ZIPPED_DOCUMENTS[member])
        members = [m for m in archive.infolist() if not m.is_dir() and not _is_litter(m.filename)]
        meter.check(sum(member.file_size for member in members))
        for info in sorted(members, key=lambda m: [*map(_order, m.filename.split("/"))]):
            if info.flag_bits & 1 or info.compress_type > zipfile.ZIP_DEFLATED:
                raise UserError(f"{path} has a password, or an unusual compression. {UNPACK}")
            with archive.open(info) as stream:
                yield os.path.join(path, info.filename), stream


def _is_litter(member: str) -> bool:
    return any(LITTER.fullmatch(part) for part in member.split("/") if part not in (".", ".."))


def _decompressed(name: str, stream: Any) -> Any:
    if opener := next((o for magic, o in COMPRESSED.items() if _starts(stream, magic)), None):
        stream = io.BufferedReader(opener(stream))
    if is_packed(stream):
        raise _not_text(name, "an archive or a document, packed inside another", UNPACK)
    for magic, (what, remedy) in NOT_TEXT.items():
        if _starts(stream, magic):
            raise _not_text(name, what, remedy)
    return stream


def _starts(stream: Any, magic: bytes) -> bool:
    return re.match(magic, stream.peek(512)) is not None


def _not_text(name: FilePath, what: str, remedy: str) -> UserError:
    return UserError(f"{name} is {what}, not plain text. {remedy}")


@contextmanager
def naming_errors(name: FilePath) -> Iterator[None]:
    """Report a failure of the disk, or damage to an archive, with the name of the file."""
    try:
        yield
    except FAILURES as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {name}: {reason}") from error
