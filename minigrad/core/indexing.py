"""Indices, and the gradients of indexing, which are zero nearly everywhere."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core.acceleration import accelerated


class Sparse:
    """A gradient of this shape that holds `values` at `index` (a tuple) and zeros elsewhere.

    A sum of these is kept as a list of its terms. So the gradients of x[0], ..., x[T - 1] take
    the memory of one x, not of T.
    """

    __array_ufunc__ = None  # so that `array + sparse` comes to __radd__

    def __init__(self, values: Array, index: tuple, shape: tuple[int, ...]) -> None:
        self.values, self.shape, self.dtype = values, shape, values.dtype
        self.terms = [(index, values)]  # these, and any that have been added to them

    def __add__(self, other: Any) -> Sparse:
        total = other if isinstance(other, Sparse) else Sparse(other, (), self.shape)
        total.terms += self.terms
        return total

    def __radd__(self, other: Array) -> Sparse:
        self.terms.append(((), other))
        return self


def dense(gradient: Any) -> Array:
    """A gradient as an ordinary array."""
    if not isinstance(gradient, Sparse):
        return gradient
    values = [values for _, values in gradient.terms]
    return accelerated(_add_up, values)(gradient.terms, gradient.shape)


def _add_up(terms: list[tuple[tuple, Array]], shape: tuple[int, ...]) -> Array:
    total = np.zeros_like(terms[0][1], shape=shape, order="C")
    for index, values in terms:
        if any(backend.is_array(part) and part.dtype.kind != "b" for part in index):
            # Unlike +=, this adds twice where an index comes twice.
            backend.xp(total).add.at(total, index, values)
        else:
            total[index] += values
    return total


def prepare_index(index: Any, array: Array) -> tuple:
    """Any NumPy index as a tuple, with private copies of its arrays on the device of `array`."""
    parts = tuple(map(_on_host, index if type(index) is tuple else (index,)))
    if backend.device_of(array) == "cpu" or not any(map(backend.is_array, parts)):
        return parts
    _check_bounds(parts, array.shape)
    return tuple(backend.copy_to(p, "cuda") if backend.is_array(p) else p for p in parts)


def _on_host(part: Any) -> Any:
    part = backend.raw(part)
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
    # It is made like the index's arrays, so that the compiler records the check along with them.
    zero = sum(np.zeros_like(part, shape=()) for part in index if backend.is_array(part))
    np.broadcast_to(np.not_equal(zero, 0), shape)[index]


def checked_ids(ids: Any, size: int, what: str) -> Array:
    """Token ids as an integer array, each known to lie in range(size)."""
    ids = backend.raw(ids)
    ids = ids if backend.is_array(ids) else np.asarray(ids)
    if not ids.size:
        return ids.astype(np.intp)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {ids.dtype}")
    host = backend.to_host(ids)
    if (outside := (host < 0) | (host >= size)).any():
        raise IndexError(f"{what} must lie between 0 and {size - 1}, but one is {host[outside][0]}")
    return ids.astype(np.intp) if ids.dtype == np.uint64 else ids  # uint64 + int64 is a float
