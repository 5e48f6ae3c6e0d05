"""The model file: arrays in safetensors, and all else as JSON in its metadata (docs/files.md).

Reading one builds only dictionaries, lists, numbers, text and arrays. It never imports a name
that it finds in the file.
"""

import json
import os
import zlib
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.text import UNITS, FilePath

FORMAT = "minigrad-lm"
VERSION = 3

Arrays = dict[str, np.ndarray]


@dataclass
class ModelFile:
    """What a file holds, before it becomes a model."""

    model: str  # the family's name
    user_class: str | None  # the name of a class that isn't one of ours
    unit: str
    options: dict[str, Any]
    vocabulary: Any
    record: dict[str, Any]
    history: list[dict[str, Any]]
    arrays: Arrays
    extras: dict[str, Any] = field(default_factory=dict)  # any more JSON that a family needs
    fingerprint: Arrays = field(default_factory=dict)  # of the training text
    resume: dict[str, Any] | None = None  # the trainer's state: its JSON part, and its arrays
    resume_arrays: Arrays = field(default_factory=dict)
    parts: list["ModelFile"] = field(default_factory=list)  # a mixture's components
    version: int = VERSION  # lm/loading/migration.py brings an earlier one up to date

    def write(self, path: FilePath) -> None:
        """Write atomically: whatever happens, `path` holds the old file or the whole new one."""
        header, arrays = self._flatten()
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        text = json.dumps(header)
        metadata = {
            "format": FORMAT,
            "version": str(self.version),
            "header": text,
            "checksum": checksum(text, arrays),
        }
        mg.save(arrays, path, metadata)

    @classmethod
    def read(cls, path: FilePath) -> Self:
        from safetensors import SafetensorError, safe_open

        if not is_safetensors(path):
            raise UserError(f"{path} is not a model file")
        try:
            with safe_open(path, framework="numpy") as file:
                metadata = file.metadata() or {}
                _check_format(path, metadata)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if metadata["checksum"] != checksum(metadata["header"], arrays):
                raise damaged(path, "its contents don't match their checksum")
            return cls._unflatten(json.loads(metadata["header"]), arrays, int(metadata["version"]))
        except UserError:
            raise
        except SafetensorError as error:
            raise damaged(path, f"it is cut short or garbled ({error})") from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(path, f"its header is not as expected ({error})") from None

    def _flatten(self) -> tuple[dict[str, Any], Arrays]:
        """The JSON header, and all arrays in one dictionary. Only weights have no "/" in a name."""
        header: dict[str, Any] = {name: getattr(self, name) for name in _HEADER} | {"parts": []}
        if any("/" in name for name in self.arrays):
            raise ValueError(f"the names of a model's arrays may not hold '/': {list(self.arrays)}")
        arrays = self.arrays | with_prefix("resume/", self.resume_arrays)
        arrays |= with_prefix("text/", self.fingerprint)
        for index, part in enumerate(self.parts):
            part_header, part_arrays = part._flatten()
            header["parts"].append(part_header)
            arrays |= with_prefix(f"part{index}/", part_arrays)
        return header, arrays

    @classmethod
    def _unflatten(cls, header: dict[str, Any], arrays: Arrays, version: int) -> Self:
        well_formed = isinstance(header["history"], list) and isinstance(header["record"], dict)
        if header["unit"] not in UNITS or not well_formed:
            raise ValueError("its unit, record or history")
        return cls(
            **{name: header[name] for name in _HEADER},
            arrays={name: array for name, array in arrays.items() if "/" not in name},
            fingerprint=under("text/", arrays),
            resume_arrays=under("resume/", arrays),
            parts=[
                cls._unflatten(part, under(f"part{index}/", arrays), version)
                for index, part in enumerate(header["parts"])
            ],
            version=version,
        )


_NOT_JSON = ("arrays", "fingerprint", "resume_arrays", "parts", "version")
_HEADER = [each.name for each in fields(ModelFile) if each.name not in _NOT_JSON]


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names have this prefix, without it."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def checksum(header: str, arrays: Arrays) -> str:
    """CRC-32 of the header and the arrays. Without it, a changed weight would load in silence."""
    crc = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), crc)
        crc = zlib.crc32(array.ravel().view(np.uint8).data, crc)
    return f"{crc:08x}"


def _check_format(path: FilePath, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise UserError(f"{path} is a safetensors file, but not a model saved by lm")
    if int(metadata["version"]) > VERSION:
        raise UserError(
            f"{path} has format version {metadata['version']}, and this lm reads up to version "
            f"{VERSION}; install a newer minigrad-lm"
        )


def damaged(path: FilePath, reason: str) -> UserError:
    return UserError(f"{path} is damaged: {reason}")


def is_safetensors(path: FilePath) -> bool:
    """Whether the file starts as one does: a small length in eight bytes, then a JSON object."""
    if not os.path.isfile(path):
        reason = "it is not a file" if os.path.exists(path) else "there is no such file"
        raise UserError(f"cannot read the model {path}: {reason}")
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def is_model_file(path: FilePath) -> bool:
    """Whether lm saved this file, going by its metadata alone."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            return (file.metadata() or {}).get("format") == FORMAT
    except (OSError, SafetensorError):
        return False
