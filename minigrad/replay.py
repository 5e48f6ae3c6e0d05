"""Run a training step on a GPU without Python: note its launches once, then send them as one."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.core.graph import Mode, mode, observe
from minigrad.core.indexing import checked_ids
from minigrad.core.tensors import Tensor

WARM_UP = 2  # plain calls before a recording: they compile the kernels, and show that shapes recur
MOST_RECORDINGS = 8


class Replay:
    """`function`, made faster on a GPU by replaying the launches of an earlier call like this one.

    The function runs a forward and a backward pass, leaves the parameters' gradients in `grad`,
    and returns tensors. Its arguments are NumPy arrays of ids below `size`, tensors that need no
    gradient, and plain values; these and its results may be in lists and tuples. What it does must
    depend only on their shapes and the plain values, since a replay runs none of its Python.
    """

    def __init__(self, function: Callable, parameters: Iterable[Tensor], size: int) -> None:
        self.function, self.parameters, self.size = function, list(parameters), size
        self.calls: Counter[Any] = Counter()
        self.recordings: dict[Any, _Recording] = {}

    def __call__(self, *args: Any) -> Any:
        if self.parameters[0].device == "cpu" or mode.get() != Mode():
            return self.function(*args)
        key = (_form(args), *[id(p.array) for p in self.parameters])
        self.calls[key] += 1
        if self.calls[key] == WARM_UP + 1 and len(self.recordings) < MOST_RECORDINGS:
            self.recordings[key] = _Recording(self.function, args, self.parameters)
        recording = self.recordings.get(key)
        if recording is None or recording.capture.graph is None:
            return self.function(*args)
        for ids in _leaves(args, np.ndarray):
            checked_ids(ids, self.size, "replay: the ids")
        return recording.replay(args)


class _Recording:
    def __init__(self, function: Callable, args: tuple, parameters: list[Tensor]) -> None:
        # The graph reads and writes fixed addresses, so all that an op was given must stay alive.
        self.args, self.kept = _with_copies(args), [[p.array for p in parameters]]
        self.capture = backend.routines_on("cuda").Capture(list(_leaves(args, np.ndarray)))
        with observe(lambda event: self.kept.append(list(event.args))):
            self.result = self.capture.record(lambda: function(*self.args))
        self.grads = {p: p.grad for p in parameters}

    def replay(self, args: tuple) -> Any:
        for fixed, new in zip(_leaves(self.args, Tensor), _leaves(args, Tensor), strict=True):
            fixed.array[...] = new.array
        self.capture.launch(list(_leaves(args, np.ndarray)))
        for p, grad in self.grads.items():
            p.grad = grad
        return _with_copies(self.result)


def _leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _leaves(part, kind)


def _form(value: Any) -> Any:
    """All about a value but the numbers in its arrays."""
    if isinstance(value, list | tuple):
        return tuple(map(_form, value))
    return (type(value), value.shape, value.dtype) if hasattr(value, "shape") else value


def _with_copies(value: Any) -> Any:
    """The same value, with a copy of each tensor."""
    if isinstance(value, list | tuple):
        return type(value)(map(_with_copies, value))
    return Tensor(value.array.copy()) if isinstance(value, Tensor) else value
