"""Indices, and the gradients of indexing, which are zero nearly everywhere."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array

_BASIC = {int, slice, type(None), type(...)}  # parts of an index that give a view


class Sparse:
    """A gradient of this shape that holds `values` at `index` (a tuple) and zeros elsewhere.

    Kept like this, a loop that takes x[t] for every t costs the size of x, not that times t.
    """

    __slots__ = ("dtype", "index", "shape", "values")

    def __init__(self, values: Array, index: tuple, shape: tuple[int, ...]) -> None:
        self.values, self.index, self.shape, self.dtype = values, index, shape, values.dtype

    def dense(self) -> Array:
        total = backend.routines(self.values).empty(self.shape, self.dtype)
        total.fill(0)
        self.add_to(total)
        return total

    def add_to(self, total: Array) -> None:
        """total[index] += values, but a place that the index names twice gets both values."""
        index, values = self.index, self.values
        if _BASIC.issuperset(map(type, index)) or not any(map(_holds_positions, index)):
            total[index] += values
        elif len(index) == 1 and total.flags.c_contiguous and values.size:
            ids = index[0].reshape(-1)
            device, table = backend.routines(total), total.reshape(len(total), -1)
            device.add_rows(table, ids, device.packed(values).reshape(len(ids), -1))
        else:
            backend.xp(total).add.at(total, index, values)


def _holds_positions(part: Any) -> bool:
    return backend.is_array(part) and part.dtype.kind != "b"


def dense(gradient: Any) -> Array:
    """A rule's result as an ordinary array."""
    return gradient.dense() if type(gradient) is Sparse else gradient


def prepare_index(index: Any, array: Array) -> tuple:
    """Any NumPy index as a tuple, with private copies of its arrays on the device of `array`."""
    parts = index if type(index) is tuple else (index,)
    if _BASIC.issuperset(map(type, parts)):
        return parts
    parts = tuple(_on_host(backend.raw(part)) for part in parts)
    if backend.device_of(array) == "cpu":
        return parts
    _check_bounds(parts, array.shape)
    return tuple(backend.copy_to(p, "cuda") if backend.is_array(p) else p for p in parts)


def _on_host(part: Any) -> Any:
    if not (backend.is_array(part) or isinstance(part, list | tuple | range)):
        return part
    copy = backend.copy_to(part, "cpu")
    return copy.astype(np.intp) if copy.size == 0 and copy.dtype.kind == "f" else copy


def _check_bounds(index: tuple, shape: tuple[int, ...]) -> None:
    """A GPU wraps a bad index round silently, so NumPy tries it on an array that takes no room."""
    width = [p.ndim if getattr(p, "dtype", None) == np.bool_ else 1 for p in index]
    named = sum(n for p, n in zip(index, width, strict=True) if p is not None and p is not ...)
    if not any(part is ... for part in index):
        shape = shape[:named]  # the axes after these are taken whole
    np.broadcast_to(False, shape)[index]


def checked_ids(ids: Any, size: int, what: str) -> Array:
    """Token ids as an integer array, each known to lie in range(size)."""
    ids = backend.raw(ids)
    ids = ids if backend.is_array(ids) else np.asarray(ids)
    if not ids.size:
        return ids.astype(np.intp)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {ids.dtype}")
    host = backend.to_host(ids)
    if host.astype(np.uint64).max() >= size:  # a negative id becomes a huge one
        bad = host[(host < 0) | (host >= size)][0]
        raise IndexError(f"{what} must lie between 0 and {size - 1}, but one is {bad}")
    return ids.astype(np.intp) if ids.dtype == np.uint64 else ids  # uint64 + int64 is a float
