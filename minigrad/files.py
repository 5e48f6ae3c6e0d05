"""Named arrays on disk, in the safetensors format. Such a file holds no code."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.creation import tensor
from minigrad.core.tensors import Tensor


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
    """Yield a scratch name to write to, which becomes `path` only if the block succeeds."""
    target = Path(path).resolve()
    scratch = target.with_name(f".partial-{os.urandom(8).hex()}{Path(path).suffix}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())  # on the disk before it takes the name
        scratch.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def load(path: str | os.PathLike, device: str | None = None) -> dict[str, Tensor]:
    """Read what `save` wrote, on whichever device that was."""
    import safetensors.numpy

    try:
        arrays = safetensors.numpy.load(Path(path).read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file ({error})") from None
    return {name: tensor(array, device=device) for name, array in arrays.items()}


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
