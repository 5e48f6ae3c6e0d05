"""Named arrays on disk, in the safetensors format. Such a file holds no code."""

import os
import stat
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


def save(
    arrays: Mapping[str, Any], path: str | os.PathLike, metadata: dict[str, str] | None = None
) -> None:
    """Write tensors or arrays by name. If this fails halfway, the previous file is untouched."""
    import safetensors.numpy

    if not isinstance(arrays, Mapping):
        raise TypeError("save takes a dict of tensors, such as module.state_dict()")
    host = {k: backend.to_host(backend.raw(v)) for k, v in arrays.items()}
    data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in host.items()}, metadata)
    with replacing(path) as scratch:
        scratch.write_bytes(data)


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a scratch name to write to, which becomes `path` only if the block succeeds.

    A file that is replaced keeps its permissions.
    """
    target = Path(path).resolve()
    scratch = target.with_name(f".partial-{os.urandom(8).hex()}{Path(path).suffix}")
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
