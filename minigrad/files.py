"""Named arrays on disk, in the safetensors format. Such a file holds no code."""

import json
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.creation import tensor
from minigrad.core.tensors import Tensor

# The element types of the format that NumPy has, all little-endian.
DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}
LONGEST_HEADER = 100_000_000  # bytes: readers refuse a longer one


def save(
    arrays: Mapping[str, Any], path: str | os.PathLike, metadata: dict[str, str] | None = None
) -> None:
    """Write tensors or arrays by name. If this fails halfway, the previous file is untouched."""
    if not isinstance(arrays, Mapping):
        raise TypeError("save takes a dict of tensors, such as module.state_dict()")
    host = {k: backend.to_host(backend.raw(v)) for k, v in arrays.items()}
    # The widest elements come first, so that every array is aligned.
    host = dict(sorted(host.items(), key=lambda item: (-item[1].itemsize, item[0])))
    header = _header(host, metadata)
    # The library's writers either copy all the data twice, or use a scratch file of their own.
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for array in host.values():
            file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def _header(arrays: dict[str, np.ndarray], metadata: dict[str, str] | None) -> bytes:
    """JSON that gives each array's type, its shape, and its place among the bytes that follow."""
    header: dict[str, Any] = {"__metadata__": dict(metadata)} if metadata else {}
    texts = [*arrays, *(text for pair in (metadata or {}).items() for text in pair)]
    if "__metadata__" in arrays or not all(isinstance(text, str) for text in texts):
        raise TypeError('names and metadata must be strings, and no array may be "__metadata__"')
    kinds, start = {np.dtype(code): kind for kind, code in DTYPES.items()}, 0
    for name, array in arrays.items():
        if not (kind := kinds.get(array.dtype.newbyteorder("<"))):
            raise TypeError(f"{name} is {array.dtype}, which a tensor cannot hold")
        end = start + array.nbytes
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    if len(text) > LONGEST_HEADER:
        raise ValueError(f"the names and metadata are too large to save: {len(text):,} bytes")
    return text + b" " * (-len(text) % 8)


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a scratch name to write to, which becomes `path` only if the block succeeds.

    A file that is replaced keeps its permissions.
    """
    target = Path(path).resolve()
    scratch = target.with_name(f"{_scratch_prefix(target)}{os.urandom(8).hex()}{Path(path).suffix}")
    try:
        old = target.stat() if target.is_file() else None
        if old:  # private from the start, so that nobody reads it while it is written
            scratch.touch(0o600)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())  # on the disk before it takes the name
        if old:
            _copy_permissions(old, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def scratch_files(path: str | os.PathLike) -> list[Path]:
    """Those of `replacing(path)`: being written now, or left by a process that was killed."""
    target = Path(path).resolve()
    return sorted(target.parent.glob(f"{_scratch_prefix(target)}*"))


def _scratch_prefix(target: Path) -> str:
    """It has a checksum of the name, as the name itself may be as long as a name can be."""
    return f".partial-{zlib.crc32(os.fsencode(target.name)):08x}-"


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """As far as is allowed: not every user may choose a group, nor has every disk modes."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))


def load(path: str | os.PathLike, device: str | None = None) -> dict[str, Tensor]:
    """Read a safetensors file, saved on whichever device. Values in bfloat16 become float32."""
    import safetensors

    try:
        entries = safetensors.deserialize(Path(path).read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file ({error})") from None
    tensors = {}
    for name, entry in entries:
        if entry["dtype"] == "BF16":  # the upper two bytes of a float32
            flat = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif entry["dtype"] in DTYPES:
            flat = np.frombuffer(entry["data"], DTYPES[entry["dtype"]])
        else:
            raise ValueError(f"{name} in {path} is {entry['dtype']}, which a tensor cannot hold")
        tensors[name] = tensor(flat.reshape(entry["shape"]), device=device)
    return tensors


def check_state(state: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse a saved state unless it has exactly these names and shapes."""
    faults = [f"{name} is missing" for name in shapes if name not in state]
    for name, value in state.items():
        found = value.shape if hasattr(value, "shape") else np.shape(value)
        if name not in shapes:
            faults.append(f"{name} is unexpected")
        elif found != shapes[name]:
            faults.append(f"{name} has shape {found}, not {shapes[name]}")
    if faults:
        raise ValueError(f"the state doesn't fit: {'; '.join(faults)}")
