"""The version counter: when each block of memory was last changed in place.

A VJP reads the values of the forward pass. If one has changed since, the gradient would be wrong,
so the backward pass compares these times with that of each node.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core.graph import clock

changed_at: dict[int, int] = {}  # by block
last_change = -1


def block(array: Array) -> int:
    """An id for the memory that holds an array. A view has the id of its base."""
    # An id may pass to a new array, but that is harmless: the array is newer than the change.
    while (base := getattr(array, "base", None)) is not None:
        array = base
    is_on_gpu = type(array) is not np.ndarray and backend.device_of(array) == "cuda"
    return id(array.data.mem if is_on_gpu else array)  # not all of CuPy's views name their base


def note_change(blocks: Iterable[int]) -> None:
    global last_change
    last_change = next(clock)
    changed_at.update(dict.fromkeys(blocks, last_change))


def changed_since(time: int, value: Any) -> bool:
    return (
        last_change > time and backend.is_array(value) and changed_at.get(block(value), -1) > time
    )
